-- The base class of all layers and models, and the marks that make a matrix part of one.

local clone = require "oa.nn.clone"
local exact = require "oa.nn.exact"
local fields = require "oa.nn.fields"
local hooks = require "oa.nn.hooks"
local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"
local stateDict = require "oa.nn.statedict"
local summary = require "oa.nn.summary"
local tree = require "oa.nn.tree"

local roles, records, shortcuts, select = tree.roles, tree.records, exact.shortcuts, select

---The base of all layers and models. `nn.Module:extend(name)` makes a class, as does `extend` of any other class.
---Calling the class runs `init`, and calling an instance runs `forward`. Both refuse more arguments than they declare.
---A subclass reaches its parent's methods by name, as in `nn.Linear.init(self, 2, 3)`.
---@class oa.nn.Module
---@field training boolean true until `eval()`
---@overload fun(...): any
local Module = { training = true }

local function callForward(module, ...)
  local forward = module.forward
  return (select("#", ...) == 1 and shortcuts[forward] or forward)(module, ...)
end

---The `__newindex` of classes. It guards every `init` and `forward`, and all functions that the library defines.
---@param class table
---@param key any
---@param value any
local function defineMember(class, key, value)
  if type(value) == "function" and (key == "init" or key == "forward" or exact.isBuiltIn(value)) then
    value = exact.guard(tostring(key), value, key)
  end
  tree.rewirings = tree.rewirings + 1
  rawset(class, key, value)
end

---For each class, the metatable of its instances' held fields.
---@type table<table, table>
local inheriting = setmetatable({}, { __mode = "kv" })

---An instance that has no fields yet.
---@param class table
---@param name string
---@param label string
---@return any module
local function newInstance(class, name, label)
  local metatable = inheriting[class] or { __index = class }
  inheriting[class] = metatable
  local held, rules = setmetatable({ training = class.training }, metatable), fields.rulesOf(class)
  local module = setmetatable({}, {
    __name = name,
    __index = fields.indexOf(held, rules),
    inherited = held, -- for completion and help
    __newindex = fields.assign,
    __pairs = tree.fieldsOf,
    __call = callForward,
    __tostring = summary.describe,
  })
  local record = { class = class, label = label, ranks = {}, assigned = 0, held = held, rules = rules }
  records[module], record.builtIn = record, exact.isBuiltIn(class.init) and exact.isBuiltIn(class.forward)
  return module
end

---Makes the table `class` callable, to construct its instances.
---@param class table
---@param name string
---@param parent? table
---@return any
local function defineClass(class, name, parent)
  local function construct(_, ...)
    local module, hasBuiltInInit = newInstance(class, name, summary.label(name, ...)), exact.isBuiltIn(class.init)
    local record = records[module]
    record.building = true
    module:init(...)
    record.building = nil
    if hasBuiltInInit and rawget(module, "config") and not rawequal(module.config, (...)) then
      fields.fixConfig(module) -- A part of a model, which is handed the model's own table, leaves that to the model.
    elseif not hasBuiltInInit then
      tree.walk(module, function() end) -- It notes what the plain tables hold.
    end
    return module
  end
  local metatable = { __name = name .. " class", __index = parent, __newindex = defineMember, __call = construct }
  return setmetatable(class, metatable)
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
  end, true)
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

local classRule = options.kind("a class, such as nn.Linear", function(value)
  return type(value) == "table" and not records[value] and value.extend == Module.extend
end)(Module)

---@param modules oa.nn.Module[]
---@param class table
---@return oa.nn.Module[] those of that class, or of one that extends it
local function instancesAmong(modules, class)
  local instances = {}
  for _, module in ipairs(modules) do
    local ancestor = records[module].class
    while ancestor and ancestor ~= class do
      ancestor = getmetatable(ancestor).__index
    end
    instances[#instances + 1] = ancestor and module
  end
  return instances
end

---This module and all below it, parents first. One that is held in several places appears once.
---@param class? table keeps only the instances of this class and of those that extend it
---@return oa.nn.Module[]
function Module:modules(class)
  return instancesAmong(tree.modules(self), options.argument("modules", "the class", class, classRule))
end

---Calls `fn(module)` for each of `modules(class)`, but children first.
---@param fn fun(module: any)
---@param class? table
---@return self
function Module:apply(fn, class)
  local modules = instancesAmong(tree.modules(self, true), options.argument("apply", "the class", class, classRule))
  options.argument("apply", "fn", fn, options.callable())
  for _, module in ipairs(modules) do
    fn(module)
  end
  return self
end

---An independent copy, with the same ties, frozen parameters, mode and device, and without gradients.
---@return self
function Module:clone()
  return clone(self, newInstance)
end

---Has `fn(module, inputs, output, ...)` run after each call of this module, where `inputs` is an array of the call's
---arguments. If `fn` returns anything but nil, its results replace the call's.
---@param fn fun(module: any, inputs: any[], ...: any): any
---@return oa.nn.HookHandle handle whose method `remove` takes the hook away
function Module:onForward(fn)
  tree.checkInstance(self)
  return hooks.add(self, options.argument("onForward", "the hook", fn, options.callable()))
end

---The parameters and buffers by path, as views that need no gradient.
---@return table<string, oa.Matrix>
function Module:stateDict()
  return stateDict.of(self)
end

local loadSchema = options.declare("nn.Module:loadStateDict", { strict = options.boolean(true) })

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
  tree.train(self, options.argument("train", "the mode", training, options.boolean(true)))
  return self
end

---Switches this module and all below it to evaluation.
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

---A matrix with these values that a module trains, saves and moves once it is stored in a field.
---@param values oa.Matrix
---@return oa.Matrix
local function parameter(values)
  return tree.mark("nn.parameter", values, "parameter")
end

local bufferSchema = options.declare("nn.buffer", { persistent = options.boolean(true) })

---Like `nn.parameter`, but not trained: running statistics, for example.
---@param values oa.Matrix
---@param given? {persistent?: boolean} with `persistent = false` it is moved but not saved
---@return oa.Matrix
local function buffer(values, given)
  local persistent = options.check("nn.buffer", given, bufferSchema).persistent
  return tree.mark("nn.buffer", values, persistent and "buffer" or "constant")
end

return {
  Module = Module,
  parameter = exact.guard("nn.parameter", parameter),
  buffer = exact.guard("nn.buffer", buffer),
}
