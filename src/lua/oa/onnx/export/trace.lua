-- Lists the ops by which a model gets from its inputs and its weights to its outputs.

local oa = require "oa"
local files = require "oa.native.onnx"
local native = require "oa.native"
local options = require "oa.options"

---A matrix as one op has seen it.
---@class oa.onnx.Value
---@field matrix oa.Matrix
---@field call? oa.onnx.Call the one that made it
---@field position? integer among the inputs
---@field path? string of a parameter or a buffer
---@field varies? boolean whether it depends on the inputs

---@class oa.onnx.Call
---@field op string
---@field arguments table<string, any> by their names, with values in the place of matrices
---@field result any likewise

local Value = {}

---These look at an operand's shape alone.
local IGNORES_ELEMENTS = { zerosLike = true, onesLike = true }

---The methods that are no ops, and would let Lua see elements.
local READERS = { "at", "read", "toTable", "write" }

---@param item any
---@return boolean
local function isValue(item) return getmetatable(item) == Value end

---A copy of nested tables with `replace(m)` in the place of each matrix.
---@param item any
---@param replace fun(m: oa.Matrix): any
---@return any
local function mapped(item, replace)
  if oa.isMatrix(item) then return replace(item) end
  if not options.isPlainTable(item) then return item end
  local copy, keys = {}, {}
  for key in pairs(item) do table.insert(keys, key) end
  table.sort(keys, function(a, b) -- Positions come before names.
    if type(a) ~= type(b) then return type(a) < type(b) end
    return type(a) == "number" and a < b or type(a) == "string" and a < b
  end)
  for _, key in ipairs(keys) do copy[key] = mapped(item[key], replace) end
  return copy
end

---@param what string
local function refuseUse(what)
  native.raise(("onnx.export: the model uses %s on its inputs or weights, or on what they give"):format(what))
end

---Calls `fn` with the methods of matrices that are no ops under watch.
---@param follow fun(m: oa.Matrix): oa.onnx.Value?
---@param alias fun(m: oa.Matrix, value: oa.onnx.Value)
---@param fn function
---@return boolean ok
---@return any outcome
local function watchingMethods(follow, alias, fn)
  local methods, originals = native.methods, { to = native.methods.to }
  for _, name in ipairs(READERS) do
    originals[name] = methods[name]
    methods[name] = function(m, ...)
      if (follow(m) or {}).varies then refuseUse("m:" .. name) end
      return originals[name](m, ...)
    end
  end
  function methods.to(m, ...)
    local moved = originals.to(m, ...)
    if follow(m) then alias(moved, follow(m) --[[@as oa.onnx.Value]]) end
    return moved
  end
  local ok, outcome = pcall(fn)
  for name, original in pairs(originals) do methods[name] = original end
  return ok, outcome
end

---@param model function|table
---@param arguments any[] with `n`
---@param paths table<oa.Matrix, string> of its parameters and buffers
---@return oa.onnx.Value[] inputs the matrices among the arguments, in order
---@return oa.onnx.Value[] outputs and those among the results
local function trace(model, arguments, paths)
  local traced, inputs, outputs, isBusy = {}, {}, {}, false
  local function follow(m) return traced[files.identityOf(m)] end
  local function alias(m, value)
    local identity, handle = files.identityOf(m)
    traced[identity], traced[handle] = value, true -- The handle keeps another matrix from taking that identity.
    return handle
  end
  local function new(m, value)
    value.matrix = alias(m, value)
    return setmetatable(value, Value)
  end
  -- The model may still write into a matrix that it has made, so a constant is copied as it is now.
  local function valueOf(m) return follow(m) or setmetatable({ matrix = m:detach():copy():keep() }, Value) end

  for m, path in pairs(paths) do new(m, { path = path }) end
  arguments = mapped(arguments, function(m)
    local input = m:detach()
    inputs[#inputs + 1] = new(input, { position = #inputs + 1, varies = true })
    return input
  end)

  local function note(op, result, ...)
    local given, isTraced, varies = files.argumentsOf(op, ...), false, false
    mapped(given, function(m) isTraced, varies = isTraced or follow(m) ~= nil, varies or (follow(m) or {}).varies end)
    if varies and (op == "dropout" or given.training and given.runningMean) then -- before it updates its statistics
      native.raise(("onnx.export: a layer is in training mode, and uses %s; call its eval() first"):format(op))
    end
    if not isTraced or IGNORES_ELEMENTS[op] then return end
    if (varies or result == nil) and not (oa.isMatrix(result) or type(result) == "table") then refuseUse(op) end
    local call = { op = op, arguments = mapped(given, valueOf) }
    call.result = mapped(result, function(m) return new(m, { call = call, varies = varies }) end)
  end
  files.setTracer(function(...)
    if isBusy then return end
    isBusy = true
    note(...)
    isBusy = false
  end)
  local ok, results = watchingMethods(follow, alias, function()
    return table.pack(oa.noGrad(model, table.unpack(arguments, 1, arguments.n)))
  end)
  files.setTracer(nil)
  if not ok then error(results, 0) end
  mapped(results, function(m) table.insert(outputs, valueOf(m)) end)
  return inputs, outputs
end

return { run = trace, mapped = mapped, isValue = isValue }
