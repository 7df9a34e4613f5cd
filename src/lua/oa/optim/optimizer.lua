-- What all optimizers share: groups, state and checkpoints. Private to the library.
--
-- A step reads nothing back to the host and counts nothing in Lua, and the state exists before the first step, so the
-- kernel launches of one step are those of every step.

local oa = require "oa"
local native = require "oa.native"
local newGroup = require "oa.optim.group"
local options = require "oa.options"
local state = require "oa.state"

local hasGradient, isComputed, raise = native.hasGradient, native.isComputed, native.raise

---The matrices that an optimizer carries for one parameter, by name.
---@alias oa.optim.Slots table<string, oa.Matrix>

---What sets one optimizer apart. It has either `update` or `updateGroup`.
---@class oa.optim.Method
---@field name string
---@field schema table<string, oa.options.Rule>
---@field slots fun(settings: table): table<string, "values"|"count"> shaped as the parameter, or an "i32" `[1]`
---@field objection? fun(settings: table, parameter: oa.Matrix): string? why it cannot train that parameter
---@field update? fun(value: oa.Matrix, gradient: oa.Matrix, slots: oa.optim.Slots, lr: oa.Matrix, settings: table)
---@field updateGroup? fun(group: oa.optim.Group, parameters: oa.Matrix[], slots: oa.optim.Slots[])

---@class oa.optim.Optimizer
---@field groups oa.optim.Group[]
---@field package method oa.optim.Method
---@field package slots table<oa.Matrix, oa.optim.Slots>
local Optimizer = {}
Optimizer.__index = Optimizer

---@param receiver any
---@param method string
local function checkReceiver(receiver, method)
  if getmetatable(receiver) ~= Optimizer then
    raise(("%s: call it with a colon, as in optimizer:%s()"):format(method, method))
  end
end

---@param parameter oa.Matrix
---@return string
local function computeDtype(parameter)
  return parameter:dtype() == "f64" and "f64" or "f32"
end

---Gives a parameter the slots that the settings call for, reusing those it has.
---@param optimizer oa.optim.Optimizer
---@param parameter oa.Matrix
---@param settings table
---@return oa.optim.Slots
local function provideSlots(optimizer, parameter, settings)
  local old, slots = optimizer.slots[parameter] or {}, {}
  for name, kind in pairs(optimizer.method.slots(settings)) do
    if old[name] then
      slots[name] = old[name]
    elseif kind == "count" then
      slots[name] = state.zerosBeside(parameter, { 1 }, "i32")
    else
      slots[name] = state.zerosBeside(parameter, parameter:shape(), computeDtype(parameter))
    end
  end
  optimizer.slots[parameter] = slots
  return slots
end

---Runs `method.update` on one parameter, through an "f32" copy if it has half precision.
---@param method oa.optim.Method
---@param group oa.optim.Group
---@param parameter oa.Matrix
---@param slots oa.optim.Slots
local function updateParameter(method, group, parameter, slots)
  local dtype = computeDtype(parameter)
  local lr = dtype == "f32" and group.rate or group.rate:cast(dtype)
  local gradient = parameter:grad() --[[@as oa.Matrix]]
  if parameter:dtype() == dtype then
    method.update(parameter, gradient, slots, lr, group.settings)
  else
    local value = parameter:cast(dtype)
    method.update(value, gradient:cast(dtype), slots, lr, group.settings)
    oa.castInto(value, parameter)
  end
  gradient:free() -- its handle outlives scopes, and would hold the memory until a collection
end

---@param optimizer oa.optim.Optimizer
local function updateAll(optimizer)
  local method = optimizer.method
  for _, group in ipairs(optimizer.groups) do
    local parameters, slots, count = {}, {}, 0
    for _, parameter in ipairs(group.params) do
      if hasGradient(parameter) then
        count = count + 1
        parameters[count] = parameter
        slots[count] = optimizer.slots[parameter] or provideSlots(optimizer, parameter, group.settings)
      end
    end
    if method.update then
      for index = 1, count do
        oa.scope(updateParameter, method, group, parameters[index], slots[index])
      end
    elseif count > 0 then
      method.updateGroup(group, parameters, slots)
    end
  end
end

---Updates every parameter that has a gradient.
function Optimizer:step()
  checkReceiver(self, "step")
  oa.noGrad(oa.scope, updateAll, self)
end

---Drops the gradients.
function Optimizer:zeroGrad()
  checkReceiver(self, "zeroGrad")
  for _, group in ipairs(self.groups) do
    for _, parameter in ipairs(group.params) do
      parameter:zeroGrad()
    end
  end
end

---Sets the learning rate of every group.
---@param lr number
function Optimizer:setLr(lr)
  checkReceiver(self, "setLr")
  for _, group in ipairs(self.groups) do
    group.lr = lr
  end
end

---@class oa.optim.SavedGroup
---@field settings table<string, any>
---@field size integer how many parameters it has
---@field state table<integer, oa.optim.Slots> by the parameter's position; one that was always frozen has none

---@class oa.optim.SavedState
---@field method string
---@field groups oa.optim.SavedGroup[]

---The settings, and views of the state.
---@return oa.optim.SavedState
function Optimizer:stateDict()
  checkReceiver(self, "stateDict")
  local groups = {}
  for index, group in ipairs(self.groups) do
    local saved = {}
    for position, parameter in ipairs(group.params) do
      if self.slots[parameter] then
        saved[position] = {}
        for name, slot in pairs(self.slots[parameter]) do
          saved[position][name] = slot:detach()
        end
      end
    end
    local settings = options.check("stateDict", group.settings, self.method.schema)
    groups[index] = { settings = settings, size = #group.params, state = saved }
  end
  return { method = self.method.name, groups = groups }
end

---Raises unless `saved` fits `group`, and returns its settings.
---@param method oa.optim.Method
---@param group oa.optim.Group
---@param saved oa.optim.SavedGroup
---@param where string
---@return table<string, any>
local function checkSavedGroup(method, group, saved, where)
  options.argument(where, "the state", options.argument(where, "it", saved, options.table()).state, options.table())
  if saved.size ~= #group.params then
    raise(("%s has %d parameters, but the state is for %s"):format(where, #group.params, options.show(saved.size)))
  end
  local settings = options.check(where, saved.settings, method.schema)
  for position, parameter in ipairs(group.params) do
    local slots = saved.state[position]
    for name, kind in pairs(slots and method.slots(settings) or {}) do
      local slot = options.argument(where, "the state of parameter " .. position, slots, options.table())[name]
      local shape = kind == "count" and { 1 } or parameter:shape()
      if not options.hasShape(slot, shape) then
        local expected = options.showShape(shape)
        raise(("%s, parameter %d: %s must be %s, got %s"):format(where, position, name, expected, options.show(slot)))
      end
    end
  end
  return settings
end

---Takes over the settings and state that `stateDict` gave, or raises having changed nothing.
---@param dict oa.optim.SavedState
function Optimizer:loadStateDict(dict)
  checkReceiver(self, "loadStateDict")
  options.argument("loadStateDict", "the state", dict, options.table())
  if dict.method ~= self.method.name then
    raise(("loadStateDict: the optimizer is %s, but the state is for %s"):format(self.method.name, dict.method))
  elseif #options.argument("loadStateDict", "its groups", dict.groups, options.array()) ~= #self.groups then
    raise(("loadStateDict: the optimizer has %d groups, but the state has %d"):format(#self.groups, #dict.groups))
  end
  local settings = {}
  for index, group in ipairs(self.groups) do
    settings[index] = checkSavedGroup(self.method, group, dict.groups[index], "loadStateDict: group " .. index)
  end

  for index, group in ipairs(self.groups) do
    group.settings = settings[index]
    native.outdateRecordings(group.rate) -- They hold the earlier settings.
    group.lr = settings[index].lr
    for position, parameter in ipairs(group.params) do
      local saved = dict.groups[index].state[position]
      if saved or self.slots[parameter] then
        for name, slot in pairs(provideSlots(self, parameter, group.settings)) do
          if saved then
            state.restore(slot, saved[name])
          else
            slot:fillInPlace(0)
          end
        end
      end
    end
  end
end

---Adds the group `{params = ..., setting = ...}`, unless it is empty.
---@param optimizer oa.optim.Optimizer
---@param description table
---@param defaults table<string, any>
---@param seen table<oa.Matrix, true>
local function addGroup(optimizer, description, defaults, seen)
  local method = optimizer.method
  local caller = "optim." .. method.name
  local given = {}
  for _, source in ipairs { defaults, options.argument(caller, "a group", description, options.table()) } do
    for name, value in pairs(source) do
      given[name] = value
    end
  end
  options.argument(caller, "a group's params", given.params, options.array())
  given.params = nil
  local settings = options.check(caller, given, method.schema)

  local params = {}
  for position, parameter in ipairs(description.params) do
    params[position] = options.argument(caller, "parameter " .. position, parameter, options.matrix())
    local objection = seen[parameter] and "it is listed twice"
      or isComputed(parameter) and "it was computed from another matrix and so gets no gradient; pass that one"
      or method.objection and method.objection(settings, parameter)
    if objection then
      raise(("%s: parameter %d: %s"):format(caller, position, objection))
    end
    seen[parameter] = true
    if parameter:requiresGrad() then
      provideSlots(optimizer, parameter, settings)
    end
  end
  if #params > 0 then
    table.insert(optimizer.groups, newGroup(params, settings))
  end
end

---Returns the constructor of an optimizer.
---@param method oa.optim.Method
---@return fun(parameters: oa.Matrix[]|table[], options?: table): oa.optim.Optimizer
return function(method)
  local caller = "optim." .. method.name
  return function(parameters, given)
    options.argument(caller, "the parameters", parameters, options.array())
    local defaults = options.check(caller, given, method.schema)
    local optimizer = setmetatable({ method = method, groups = {}, slots = {} }, Optimizer)
    local seen = {}
    for _, description in ipairs(type(parameters[1]) == "table" and parameters or { { params = parameters } }) do
      addGroup(optimizer, description, defaults, seen)
    end
    if #optimizer.groups == 0 then
      raise(caller .. ": there are no parameters")
    end
    return optimizer
  end
end
