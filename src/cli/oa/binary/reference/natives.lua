-- Declares what C defines and the op table leaves out: the functions that are no ops, and some types of the ops.

local natives = {}

---@alias oa.Dtype "f32"|"f64"|"f16"|"bf16"|"i32"|"i64"|"u8"|"bool"

---Weights in blocks of a few bits. Of the methods of a matrix they have `shape`, `size`, `dtype`, `device`, `to`,
---`keep` and `free`.
---@class oa.Quantized: oa.Matrix

---The C functions that are no ops: the type of each, and then its words. `m` stands for a matrix.
natives.functions = {
  ["oa.cli.interrupted"] = { "fun(): boolean", "Whether a request to stop has come since `cli.trapInterrupt()`." },
  ["oa.cli.printable"] = {
    "fun(text: string, keepsLines?: boolean): string",
    "The text with its control characters and stray bytes spelled out, as in `\\u{1B}`.",
    "With `keepsLines`, line breaks and tabs stay.",
  },
  ["oa.cli.trapInterrupt"] = {
    "fun()",
    "From now on a request to stop only makes `cli.interrupted()` true, so that the script can save first.",
    "Ctrl-C, SIGTERM, SIGHUP and a closed or full output are such requests. A second Ctrl-C acts as usual.",
  },
  ["oa.clock"] = { "fun(): number", "Seconds of monotonic wall time." },
  ["oa.deserialize"] = { "fun(bytes: string): any, table", "`oa.load` for a string in any of its formats." },
  ["oa.detectAnomaly"] = {
    "fun(fn: function|table, ...): ...",
    "Calls `fn`, and raises at the first op whose result, written operand or gradient holds a NaN.",
    "It waits for the device after every op.",
  },
  ["oa.device"] = { "fun(): string", "The device that new matrices go to." },
  ["oa.devices"] = {
    "fun(): {name: string, description: string}[]",
    'The devices that can compute, named "cpu", "vulkan:0" and so on.',
  },
  ["oa.grad"] = {
    "fun(output: oa.Matrix|oa.Matrix[], inputs: oa.Matrix[], options?: { createGraph?: boolean, "
      .. "allowUnused?: boolean, retainGraph?: boolean, gradient?: oa.Matrix|oa.Matrix[] }): oa.Matrix[]",
    "The gradient of `output` to each input. It leaves every `m:grad()` alone.",
    "With `createGraph` they can be differentiated again. `allowUnused` gives zeros for an input without effect.",
  },
  ["oa.isMatrix"] = { "fun(value: any): boolean", "Whether a value is a matrix. Quantized weights are not." },
  ["oa.load"] = {
    "fun(path: string, options?: {mmap?: boolean}): any, table",
    "Reads the matrices and the metadata of a safetensors, .npy, .npz or GGUF file onto the CPU.",
    "The file's first bytes choose the format. `mmap`, false by default, maps the file instead of copying it.",
  },
  ["oa.map"] = {
    "fun(f: function, a: oa.Matrix, ...: oa.Matrix): oa.Matrix",
    "Calls `f` on the host for each element, in row-major order, with one number from each matrix.",
    "The matrices broadcast and share a dtype, which the result takes. It passes no gradient, and `f` may not yield.",
  },
  ["oa.matrix"] = {
    "fun(nested: table, dtype?: oa.Dtype): oa.Matrix",
    'A matrix from nested Lua arrays. The dtype is "f32" by default, and "bool" for arrays of true and false.',
  },
  ["oa.memory"] = { "fun(): {live: integer, cached: integer, peak: integer}", "The bytes used on the current device." },
  ["oa.noGrad"] = {
    "fun(fn: function|table, ...): ...",
    "Calls `fn` without tracking gradients, and returns its results. The mode is restored after an error too.",
  },
  ["oa.save"] = {
    "fun(path: string, matrices: table<string, oa.Matrix>|oa.Matrix, metadata?: table)",
    "Writes matrices from any device. The path's extension chooses .npy or .npz, and any other means safetensors.",
  },
  ["oa.scope"] = {
    "fun(fn: function|table, ...): ...",
    "Calls `fn`, then releases every matrix made inside except those that it returns, also inside plain tables.",
  },
  ["oa.serialize"] = {
    "fun(matrices: table<string, oa.Matrix>, metadata?: table): string",
    "The bytes of a safetensors file, or of an .npy file for one matrix.",
  },
  ["oa.setDevice"] = {
    "fun(name: string)",
    'Chooses where new matrices go: "cpu" at first, and "vulkan" is the best GPU.',
    "Ops run where their operands are, and refuse a mix of devices.",
  },
  ["oa.setMatmulPrecision"] = { 'fun(name: "f32"|"f16")', 'With "f16", products may use tensor cores.' },
  ["oa.setThreads"] = { "fun(n: integer)", "Sets the number of CPU threads. Results do not depend on it." },
  ["oa.sync"] = { "fun()", "Waits for queued work, and raises a pending error of the device, once." },
  ["oa.threads"] = { "fun(): integer", "The number of CPU threads: at first `OA_THREADS`, or one per core up to 16." },
  ["m:at"] = {
    "fun(...: integer): number",
    "One element, as a Lua number. Indices count from 0, and negative ones from the end.",
  },
  ["m:backward"] = {
    "fun(options?: { gradient?: oa.Matrix, retainGraph?: boolean })",
    "Adds the gradient of this loss to each leaf's `grad()`.",
    "A loss of several elements needs the weights `gradient`, or `m:backward(g)`. `retainGraph` allows another pass.",
  },
  ["m:device"] = { "fun(): string", "The name of its device." },
  ["m:dtype"] = { "fun(): oa.Dtype", "The type of its elements." },
  ["m:free"] = { "fun()", "Releases it now, as the end of `local m <close>` does." },
  ["m:grad"] = { "fun(): oa.Matrix", "A view of a leaf's gradient, or nil if it has none." },
  ["m:keep"] = {
    "fun(): oa.Matrix",
    "Exempts it from the scopes that are open. Parameters, gradients, optimizer state and caches keep themselves.",
  },
  ["m:read"] = {
    "fun(flatArray: number[]): number[]",
    "Copies the elements, row-major, into an existing array, which it cuts to length and returns.",
  },
  ["m:requiresGrad"] = {
    "fun(flag?: boolean): oa.Matrix",
    "With true, makes it a leaf that collects a gradient; false cuts it off the graph. Both return it.",
    "With no argument, says whether it needs a gradient.",
  },
  ["m:shape"] = { "fun(): integer[]", "Its sizes, in a new array." },
  ["m:size"] = { "fun(dim?: integer): integer", "The size of one dim, or the number of elements. `#m` is the first." },
  ["m:to"] = { "fun(device: string): oa.Matrix", "The same values on that device. The gradient passes back." },
  ["m:toTable"] = { "fun(): table", "Its elements, in nested arrays. Integers and masks give Lua integers." },
  ["m:write"] = { "fun(flatArray: number[])", "Overwrites the elements from an array, row-major." },
  ["m:zeroGrad"] = { "fun()", "Drops a leaf's gradient." },
}

---Sizes that the operands give anyway, and which are only checked against them.
---@class oa.ScanConfig
---@field batch? integer
---@field seqLen? integer
---@field nHeads? integer
---@field nGroups? integer 0 means one for each head
---@field mimoRank? integer
---@field headDim? integer
---@field stateSize? integer
---@field numRopeAngles? integer
---@field hasZ? boolean|integer false or 0 ignores `z`
---@field hasD? boolean|integer false or 0 ignores `d`
---@field hasOutNorm? boolean|integer false or 0 ignores `normWeight`

---@class oa.PreprocessConfig
---@field dInner integer
---@field dState integer
---@field nGroups? integer 1 by default
---@field mimoRank? integer 1 by default
---@field nHeads? integer the length of `dtBias` by default
---@field numRopeAngles? integer the columns that remain, by default
---@field eps? number 1e-5 by default
---@field dtMin? number 0.001 by default
---@field dtMax? number 0.1 by default
---@field aFloor? number 1e-4 by default

---The type of the `options` or the `config` of an op.
---@param name string
---@return string
function natives.optionsOf(name)
  return name == "attention" and "oa.AttentionOptions" or name:find("Preprocess") and "oa.PreprocessConfig"
    or "oa.ScanConfig"
end

local NOTHING, GRADIENTS = "", "table<string, oa.Matrix>"
local RESULTS = {
  allClose = "boolean",
  argmax = "integer",
  assign = NOTHING,
  castInto = NOTHING,
  copyToHost = "string",
  empyrealmSisoBwd = GRADIENTS,
  fillDiagonal = NOTHING,
  mamba3MimoBwd = GRADIENTS,
  mamba3SisoBwd = GRADIENTS,
  median = "oa.Matrix|{values: oa.Matrix, indices: oa.Matrix}",
  meshgrid = "oa.Matrix[]",
  moeRoutingBiasUpdate = NOTHING,
  quantize = "oa.Quantized",
  scalar = "number",
  setRngSeed = NOTHING,
  split = "oa.Matrix[]",
  unique = "oa.Matrix|{values: oa.Matrix, inverse: oa.Matrix?, counts: oa.Matrix?}",
  unstack = "oa.Matrix[]",
  vqEmaUpdate = NOTHING,
  weightDtype = "oa.Dtype",
}

---What an op returns: a matrix, unless the first sentence of its help lists fields, as in `{values, indices}`.
---@param name string
---@param help string
---@return string type empty for nothing
function natives.resultOf(name, help)
  local fields = help:match("^[^.]-({[%w, ]+})")
  return RESULTS[name]
    or name:match("InPlace$") and NOTHING
    or fields and fields:gsub("%w+", "%0: oa.Matrix")
    or "oa.Matrix"
end

return natives
