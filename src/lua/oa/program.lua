-- What the calls of <oa/oa_program.h> do; src/lua/host/program.c runs them. Private to the library.
-- An action gets the scripts' globals and a name, and returns an array of results, or nothing while a call goes on.

local oa = require "oa"
local native = require "oa.native"
local options = require "oa.options"

local actions = {}

---Whatever has been started and not finished, by name: a function that works for some milliseconds.
---@type table<string, fun(milliseconds: number): boolean, ...>
local underWay = {}

---Those of them that are captured steps.
---@type table<string, true?>
local isStep = {}

---@param format string
local function refuse(format, ...) error(format:format(...), 0) end

---@param caller string
---@param globals table
---@param name string
---@return any
local function find(caller, globals, name)
  local value = globals[name]
  if value == nil then refuse("%s: no script has defined a global %s", caller, options.show(name)) end
  return value
end

---@param value any
---@param method string
---@return boolean
local function has(value, method) return type(value) == "table" and type(value[method]) == "function" end

---@param globals table
---@param name string what errors call a script without a path
---@param path string?
---@param source string
function actions.loadScript(globals, name, path, source)
  -- As in a file that Lua opens itself, a byte order mark and a first line with # are skipped.
  source = source:gsub("^\239\187\191", ""):gsub("^#[^\n]*", "")
  local chunk, problem = load(source, "@" .. (path or name), "t", globals)
  local exports = (chunk or error(problem, 0))()
  if has(exports, "stateDict") or has(exports, "resume") or type(exports) == "function" then
    refuse("oa_program_load_script: what a script returns needs names, as in `return { model = model }`")
  end
  for key, value in pairs(type(exports) == "table" and exports or {}) do globals[key] = value end
end

---@param globals table
---@param name string
---@param path string?
---@param bytes string?
function actions.loadOnnx(globals, name, path, bytes)
  globals[name] = oa.onnx.load(bytes and { bytes = bytes } or path --[[@as string]])
end

---@param caller string
---@param globals table
---@param name string
---@return any
local function findCallable(caller, globals, name)
  local callee = find(caller, globals, name)
  if not native.isCallable(callee) then
    refuse("%s: %s is %s; to call a method of it, wrap that in a global function", caller, name, options.show(callee))
  end
  return callee
end

---A host calls a module for its answer, so it runs in eval mode, whatever a script trains it in.
---@param module oa.nn.Module
---@return any[]
local function infer(module, ...)
  local tree = require "oa.nn.tree"
  for _, part in ipairs(tree.modules(module)) do
    if part.training then return { tree.inEvalMode(module, oa.noGrad, module, ...) } end
  end
  return { oa.noGrad(module, ...) }
end

---@param globals table
---@param name string
---@return any[]
function actions.call(globals, name, ...)
  local callee = findCallable("oa_program_call", globals, name)
  return has(callee, "parameters") and infer(callee, ...) or { callee(...) }
end

---Runs a captured step that is under way to its end, and keeps the outcome for the next `resume`.
---@param name string
local function settle(name)
  if not (isStep[name] and underWay[name]) then return end
  local outcome = table.pack(pcall(underWay[name], math.huge))
  underWay[name] = function()
    if not outcome[1] then error(outcome[2], 0) end
    return table.unpack(outcome, 2, outcome.n)
  end
end

---Runs a function as a coroutine, which goes on past its yields while there is time.
---@param callee function
---@return fun(milliseconds: number): boolean, ...
local function inSlices(callee, ...)
  local inputs, results = table.pack(...), nil
  local continue = coroutine.wrap(function() results = table.pack(callee(table.unpack(inputs, 1, inputs.n))) end)
  return function(milliseconds)
    local deadline = oa.clock() + milliseconds / 1000
    repeat continue() until results or not (oa.clock() < deadline) -- luacheck: ignore 581 (a NaN ends it too)
    if not results then return false end
    return true, table.unpack(results, 1, results.n)
  end
end

---@param globals table
---@param name string
function actions.start(globals, name, ...)
  local callee = findCallable("oa_program_start", globals, name)
  local unfinished = isStep[name] and underWay[name]
  underWay[name], isStep[name] = nil, has(callee, "resume") or nil
  if unfinished then unfinished(math.huge) end
  if has(callee, "parameters") then callee = function(...) return table.unpack(actions.call(globals, name, ...)) end end
  if has(callee, "resume") then
    callee:start(...)
    underWay[name] = function(milliseconds) return callee:resume(milliseconds) end
  else
    underWay[name] = inSlices(callee, ...)
  end
end

---@param name string
---@param milliseconds number
---@return any[]?
function actions.resume(_, name, milliseconds)
  local work = underWay[name] or refuse("oa_program_resume: %s has not been started", name)
  if milliseconds ~= milliseconds or milliseconds < 0 then
    refuse("oa_program_resume: the milliseconds must be at least 0, got %s", milliseconds)
  end
  underWay[name] = nil -- so that an error ends it
  local outcome = table.pack(work(milliseconds))
  if outcome[1] then return { table.unpack(outcome, 2, outcome.n) } end
  underWay[name] = work
end

---@param caller string
---@param globals table
---@param name string
---@return table<string, any>
local function entriesOf(caller, globals, name)
  local state = find(caller, globals, name)
  if not rawget(_G, "io") then refuse("%s: checkpoints are not available in restricted mode", caller) end
  if not (options.isPlainTable(state) or has(state, "stateDict")) then
    refuse("%s: %s must be a table or a model, got %s", caller, name, options.show(state))
  end
  return has(state, "stateDict") and { [name] = state } or state
end

---@param globals table
---@param name string
---@param path string?
---@return string[]?
function actions.save(globals, name, path)
  local entries = entriesOf("oa_program_save", globals, name)
  if not path then return { oa.serializeCheckpoint(entries) } end
  oa.saveCheckpoint(path, entries)
end

---@param globals table
---@param name string
---@param path string?
---@param bytes string?
function actions.restore(globals, name, path, bytes)
  local entries, objects = entriesOf("oa_program_restore", globals, name), {}
  local source = bytes and { bytes = bytes } or path --[[@as string]]
  if has(globals[name], "stateDict") then -- It takes a file's only object, whatever that is called there.
    local held = require("oa.checkpoint.file").open("oa_program_restore", source, function(contents)
      return options.sortedKeys(contents.objects)
    end)
    entries = { [#held == 1 and held[1] or name] = globals[name] }
  end
  for key, entry in pairs(entries) do objects[key] = has(entry, "stateDict") and entry or nil end
  for started in pairs(underWay) do settle(started) end
  local values = oa.loadCheckpoint(source, objects)
  for key, value in pairs(values) do
    if not objects[key] then entries[key] = value end
  end
end

---A result as the host takes it.
---@param caller string
---@param value any
---@param index integer
---@param dtype string? the host's; nil keeps the result's own
---@return string|oa.Matrix converted a matrix is a packed copy on the CPU
---@return boolean? isScalar
function actions.convert(caller, value, index, dtype)
  local kind = oa.isMatrix(value) and "matrix" or math.type(value) or type(value)
  local isScalar = kind == "integer" or kind == "float" or kind == "boolean"
  if kind == "string" and (dtype or "text") == "text" then return value end
  if dtype == "text" or not (isScalar or kind == "matrix" or kind == "table") then
    refuse("%s: result %d is %s, which is no %s", caller, index, options.show(value), dtype or "array")
  end
  if kind ~= "matrix" then
    local device = oa.device()
    oa.setDevice "cpu" -- a GPU has no 64-bit dtypes
    local own = kind == "integer" and "i64" or kind == "boolean" and "bool" or "f64"
    local ok, matrix = pcall(oa.matrix, isScalar and { value } or value, own)
    oa.setDevice(device)
    value = ok and matrix or refuse("%s: result %d: %s", caller, index, matrix)
  end
  return value:detach():to("cpu"):cast(dtype or value:dtype()):contiguous(), isScalar
end

-- The process is the host's.
if rawget(_G, "os") then
  rawset(os, "exit", function() error("os.exit cannot end a host; return instead, or raise an error", 2) end)
end

return actions
