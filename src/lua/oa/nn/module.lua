-- The base class of all layers and models, and the marks that make a matrix part of one.

local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"
local stateDict = require "oa.nn.statedict"
local summary = require "oa.nn.summary"
local tree = require "oa.nn.tree"

local roles, records = tree.roles, tree.records

---@class oa.nn.Module
---@field training boolean true until `eval()`
---@overload fun(...): any
local Module = { training = true }

local function callForward(module, ...)
  return module:forward(...)
end

---Makes the table `class` callable, to construct its instances.
---@param class table
---@param name string
---@param parent? table
---@return any
local function defineClass(class, name, parent)
  local instanceMetatable = {
    __name = name,
    __index = class,
    __newindex = tree.assignField,
    __call = callForward,
    __tostring = summary.describe,
  }
  local function construct(_, ...)
    local module = setmetatable({}, instanceMetatable)
    records[module] = { class = class, label = summary.label(name, ...), ranks = {}, assigned = 0 }
    module:init(...)
    return module
  end
  return setmetatable(class, { __name = name .. " class", __index = parent, __call = construct })
end

defineClass(Module --[[@as table]], "Module")

---Makes a subclass. Give it `init(self, ...)` and `forward(self, ...)`; call it to make an instance.
---@param name string
---@return any class
function Module:extend(name)
  return defineClass({}, options.argument("nn.Module:extend", "the name", name, options.string()), self)
end

---Receives the constructor's arguments.
---@type fun(self: oa.nn.Module, ...: any)
Module.init = function() end

---Runs when the module is called.
---@type fun(self: oa.nn.Module, ...: any): any
Module.forward = function(self)
  raise(records[self].label .. " has no forward method")
end

---@param module oa.nn.Module
---@return oa.Matrix[] parameters
---@return string[] paths the first path of each
local function findParameters(module)
  local parameters, paths, seen = {}, {}, {}
  tree.walk(module, function(path, value)
    if roles[value] == "parameter" and not seen[value] then
      seen[value] = true
      parameters[#parameters + 1] = value
      paths[#paths + 1] = path
    end
  end)
  return parameters, paths
end

---Every parameter, a tied one once.
---@return oa.Matrix[]
function Module:parameters()
  return (findParameters(self))
end

---The parameters by path. The table is its own iterator, in the order of `parameters()`, and `pairs` follows that too.
---@return table<string, oa.Matrix>
function Module:namedParameters()
  local parameters, paths = findParameters(self)
  local named, positions = {}, {}
  for position, path in ipairs(paths) do
    named[path], positions[path] = parameters[position], position
  end
  local function following(_, path)
    local position = path and positions[path] + 1 or 1
    return paths[position], parameters[position]
  end
  return setmetatable(named, {
    __pairs = function() return following end,
    __call = function(_, _, path) return following(named, path) end,
  })
end

---The number of elements in all parameters and quantized weights.
---@return integer
function Module:parameterCount()
  tree.checkInstance(self)
  local count, seen = 0, {}
  tree.walk(self, function(_, value)
    if (roles[value] == "parameter" or roles[value] == "quantized") and not seen[value] then
      count, seen[value] = count + value:size(), true
    end
  end)
  return count
end

---Drops the gradient of every parameter.
function Module:zeroGrad()
  tree.checkInstance(self)
  for _, parameter in ipairs(self:parameters()) do
    parameter:zeroGrad()
  end
end

---The parameters and buffers by path, as views that need no gradient.
---@return table<string, oa.Matrix>
function Module:stateDict()
  return stateDict.of(self)
end

local loadSchema = { strict = options.boolean(true) }

---Copies values in, across devices and dtypes. A refusal lists the faulty keys and changes nothing.
---@param dict table<string, oa.Matrix>
---@param given? {strict?: boolean} with `strict = false`, missing and unused keys are returned instead of refused
---@return string[] missing
---@return string[] unused
function Module:loadStateDict(dict, given)
  options.argument("loadStateDict", "the state", dict, options.table())
  return stateDict.load(self, dict, options.check("loadStateDict", given, loadSchema).strict)
end

---Switches this module and all below it to training, or with `false` to evaluation.
---@param training? boolean
---@return self
function Module:train(training)
  tree.checkInstance(self)
  training = options.argument("train", "the mode", training, options.boolean(true))
  tree.setTraining(self, training)
  tree.walk(self, function(_, value)
    if records[value] then
      tree.setTraining(value, training)
    end
  end)
  return self
end

---@return self
function Module:eval()
  tree.checkInstance(self)
  return self:train(false)
end

---Moves the parameters and buffers in place, with their gradients and optimizer state. A failure moves none.
---@param device string
---@return self
function Module:to(device)
  options.argument("to", "the device", device, options.string())
  local matrices, copies = {}, {}
  tree.walk(self, function(_, value)
    if roles[value] == "quantized" then
      copies[value] = copies[value] or value:to(device)
    elseif roles[value] then
      matrices[#matrices + 1] = value
    end
  end)
  state.move(matrices, device)
  tree.replace(self, "quantized", function(_, weights)
    local moved = copies[weights]:keep()
    roles[moved] = "quantized"
    return moved
  end)
  return self
end

---@param caller string
---@param values oa.Matrix
---@param role oa.nn.Role
---@return oa.Matrix
local function mark(caller, values, role)
  options.argument(caller, "the value", values, options.matrix())
  if roles[values] == role then
    return values
  end
  local matrix = values:detach():contiguous()
  if role == "parameter" then
    matrix:requiresGrad(true)
  end
  matrix:keep()
  roles[matrix] = role
  return matrix
end

---A matrix with these values that a module trains, saves and moves once it is stored in a field.
---@param values oa.Matrix
---@return oa.Matrix
local function parameter(values)
  return mark("nn.parameter", values, "parameter")
end

local bufferSchema = { persistent = options.boolean(true) }

---Like `nn.parameter`, but not trained: running statistics, for example.
---@param values oa.Matrix
---@param given? {persistent?: boolean} with `persistent = false` it is moved but not saved
---@return oa.Matrix
local function buffer(values, given)
  local persistent = options.check("nn.buffer", given, bufferSchema).persistent
  return mark("nn.buffer", values, persistent and "buffer" or "constant")
end

return { Module = Module, parameter = parameter, buffer = buffer }
