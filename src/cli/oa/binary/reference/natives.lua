-- The types that neither the op table nor a comment gives. The manual says what these functions do.

local natives = {}

---@alias oa.Dtype "f32"|"f64"|"f16"|"bf16"|"i32"|"i64"|"u8"|"bool"

---Weights in blocks of a few bits. Of the methods of a matrix they have `shape`, `size`, `dtype`, `device`, `to`,
---`keep` and `free`.
---@class oa.Quantized: oa.Matrix

---The C functions that are no ops. `m` stands for a matrix.
natives.functions = {
  ["oa.cli.interrupted"] = "fun(): boolean",
  ["oa.cli.printable"] = "fun(text: string, keepsLines?: boolean): string",
  ["oa.cli.trapInterrupt"] = "fun()",
  ["oa.clock"] = "fun(): number",
  ["oa.deserialize"] = "fun(bytes: string): any, table",
  ["oa.detectAnomaly"] = "fun(fn: function|table, ...): ...",
  ["oa.device"] = "fun(): string",
  ["oa.devices"] = "fun(): {name: string, description: string}[]",
  ["oa.isMatrix"] = "fun(value: any): boolean",
  ["oa.load"] = "fun(path: string, options?: table): any, table",
  ["oa.map"] = "fun(f: function, a: oa.Matrix, ...: oa.Matrix): oa.Matrix",
  ["oa.matrix"] = "fun(nested: table, dtype?: oa.Dtype): oa.Matrix",
  ["oa.memory"] = "fun(): {live: integer, cached: integer, peak: integer}",
  ["oa.noGrad"] = "fun(fn: function|table, ...): ...",
  ["oa.save"] = "fun(path: string, matrices: table<string, oa.Matrix>|oa.Matrix, metadata?: table)",
  ["oa.scope"] = "fun(fn: function|table, ...): ...",
  ["oa.serialize"] = "fun(matrices: table<string, oa.Matrix>, metadata?: table): string",
  ["oa.setDevice"] = "fun(name: string)",
  ["oa.setMatmulPrecision"] = 'fun(name: "f32"|"f16")',
  ["oa.setThreads"] = "fun(n: integer)",
  ["oa.sync"] = "fun()",
  ["oa.threads"] = "fun(): integer",
  ["m:at"] = "fun(...: integer): number",
  ["m:backward"] = "fun()",
  ["m:device"] = "fun(): string",
  ["m:dtype"] = "fun(): oa.Dtype",
  ["m:free"] = "fun()",
  ["m:grad"] = "fun(): oa.Matrix",
  ["m:keep"] = "fun(): oa.Matrix",
  ["m:read"] = "fun(flatArray: number[]): number[]",
  ["m:requiresGrad"] = "fun(flag?: boolean): oa.Matrix",
  ["m:shape"] = "fun(): integer[]",
  ["m:size"] = "fun(dim?: integer): integer",
  ["m:to"] = "fun(device: string): oa.Matrix",
  ["m:toTable"] = "fun(): table",
  ["m:write"] = "fun(flatArray: number[])",
  ["m:zeroGrad"] = "fun()",
}

local NOTHING, GRADIENTS = "", "table<string, oa.Matrix>"
local RESULTS = {
  argmax = "integer",
  assign = NOTHING,
  castInto = NOTHING,
  copyToHost = "string",
  empyrealmSisoBwd = GRADIENTS,
  fillDiagonal = NOTHING,
  mamba3MimoBwd = GRADIENTS,
  mamba3SisoBwd = GRADIENTS,
  moeRoutingBiasUpdate = NOTHING,
  quantize = "oa.Quantized",
  scalar = "number",
  setRngSeed = NOTHING,
  split = "oa.Matrix[]",
  unstack = "oa.Matrix[]",
  vqEmaUpdate = NOTHING,
  weightDtype = "oa.Dtype",
}

---What an op returns: a matrix, unless its line of help lists fields, as in `{values, indices}`.
---@param name string
---@param help string
---@return string type empty for nothing
function natives.resultOf(name, help)
  local fields = help:match("{[%w, ]+}")
  return RESULTS[name]
    or name:match("InPlace$") and NOTHING
    or fields and fields:gsub("%w+", "%0: oa.Matrix")
    or "oa.Matrix"
end

return natives
