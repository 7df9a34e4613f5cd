-- Lowers an optimizer's learning rates when a metric stops improving, as PyTorch's ReduceLROnPlateau does.

local oa = require "oa"
local groups = require "oa.optim.group"
local native = require "oa.native"
local options = require "oa.options"

local NAME = "optim.plateauSchedule"

---@class oa.optim.PlateauOptions
---@field mode? "min"|"max" whether a lower or a higher metric is better
---@field factor? number
---@field patience? integer how many steps in a row may bring no improvement before the rates fall
---@field threshold? number the least change that counts as one
---@field thresholdMode? "rel"|"abs" whether that is a share of the best metric, or an amount
---@field cooldown? integer how many steps are not counted after a fall
---@field minLr? number
---@field eps? number a rate that would fall by no more than this stays

local schema = options.declare(NAME, {
  mode = options.oneOf({ "min", "max" }, "min"),
  factor = options.fraction(0.1),
  patience = options.natural(10),
  threshold = options.nonNegative(1e-4),
  thresholdMode = options.oneOf({ "rel", "abs" }, "rel"),
  cooldown = options.natural(0),
  minLr = options.nonNegative(0),
  eps = options.nonNegative(1e-8),
})

local function isNumber(value) return type(value) == "number" end

local stateSchema = {
  settings = options.required(options.table()),
  best = options.required(options.kind("a number", isNumber)()),
  badSteps = options.required(options.natural()),
  cooling = options.required(options.natural()),
}

local metricRule = options.kind("a number, or a matrix of one element", function(value)
  return isNumber(value) or oa.isMatrix(value) and value:size() == 1
end)()

local optimizerRule = options.kind("an optimizer", function(value)
  return type(value) == "table" and type(value.groups) == "table" and groups.isGroup(value.groups[1])
end)()

---@class oa.optim.PlateauState
---@field settings table<string, any>
---@field best number the best metric so far
---@field badSteps integer the counted steps since then, or since the last fall
---@field cooling integer the steps that are left of the cooldown

---@class oa.optim.Plateau
---@field package optimizer oa.optim.Optimizer
---@field package state oa.optim.PlateauState
local Plateau = {}

local metatable = { __name = "plateau schedule", __index = Plateau }

function metatable.__newindex(_, name)
  native.raise(("%s: %s cannot be assigned; the constructor takes the settings"):format(NAME, options.show(name)))
end

---@param receiver any
---@param method string
---@param taken integer how many arguments the method takes
---@param ... any those that came after them
local function checkCall(receiver, method, taken, ...)
  if getmetatable(receiver) ~= metatable then
    native.raise(("%s: call it with a colon, as in schedule:%s()"):format(method, method))
  end
  options.noMore(method, taken, ...)
  native.forbidRepeat "it uses a plateau schedule, which counts in Lua"
end

---A NaN is never an improvement.
---@param metric number
---@param best number
---@param settings table<string, any>
---@return boolean
local function improves(metric, best, settings)
  local margin = settings.mode == "min" and -settings.threshold or settings.threshold
  local bar = settings.thresholdMode == "rel" and best * (1 + margin) or best + margin
  return settings.mode == "min" and metric < bar or settings.mode == "max" and metric > bar
end

---Notes a metric, such as an epoch's validation loss, and lowers the rates if it is time to.
---@param metric number|oa.Matrix
function Plateau:step(metric, ...)
  checkCall(self, "step", 1, ...)
  local value = options.argument("step", "the metric", metric, metricRule)
  local state, settings = self.state, self.state.settings
  value = isNumber(value) and value or value:scalar()
  if improves(value, state.best, settings) then
    state.best, state.badSteps = value, 0
  else
    state.badSteps = state.badSteps + 1
  end
  if state.cooling > 0 then
    state.cooling, state.badSteps = state.cooling - 1, 0
  elseif state.badSteps > settings.patience then
    state.cooling, state.badSteps = settings.cooldown, 0
    for _, group in ipairs(self.optimizer.groups) do
      local lowered = math.max(group.lr * settings.factor, settings.minLr)
      if group.lr - lowered > settings.eps then
        group.lr = lowered
      end
    end
  end
end

---@param caller string
---@param state oa.optim.PlateauState
---@return oa.optim.PlateauState
local function checkedCopy(caller, state)
  local copy = options.check(caller, state, stateSchema)
  copy.settings = options.check(caller, copy.settings, schema)
  return copy
end

---The settings and the counts. The rates are part of the optimizer's state.
---@return oa.optim.PlateauState
function Plateau:stateDict(...)
  checkCall(self, "stateDict", 0, ...)
  return checkedCopy("stateDict", self.state)
end

---Takes over what `stateDict` gave, or raises having changed nothing.
---@param dict oa.optim.PlateauState
function Plateau:loadStateDict(dict, ...)
  checkCall(self, "loadStateDict", 1, ...)
  self.state = checkedCopy("loadStateDict", dict)
end

---Multiplies the optimizer's rates by `factor` whenever a metric has not improved for more than `patience` steps.
---Give it the metric with `schedule:step(metric)`.
---@param optimizer oa.optim.Optimizer
---@param given? oa.optim.PlateauOptions
---@return oa.optim.Plateau
return function(optimizer, given, ...)
  options.noMore(NAME, 2, ...)
  options.argument(NAME, "the optimizer", optimizer, optimizerRule)
  local settings = options.check(NAME, given, schema)
  local worst = settings.mode == "min" and math.huge or -math.huge
  local state = { settings = settings, best = worst, badSteps = 0, cooling = 0 }
  return setmetatable({ optimizer = optimizer, state = state }, metatable)
end
