-- Modules that only route or reshape their input.

local oa = require "oa"
local Linear = require("oa.nn.linear").Linear
local MaxPool2d = require("oa.nn.pools").MaxPool2d
local Module = require("oa.nn.module").Module
local ReLU = require("oa.nn.activations").ReLU
local fields = require "oa.nn.fields"
local hooks = require "oa.nn.hooks"
local options = require "oa.options"
local raise = require("oa.native").raise
local shortcuts = require("oa.nn.exact").shortcuts
local tree = require "oa.nn.tree"

local linearForward, reluForward, maxPoolForward = Linear.forward, ReLU.forward, MaxPool2d.forward

---What `planOf` last gave for each Sequential. It holds until a layer changes, or `tree.rewirings` does.
local plans = setmetatable({}, { __mode = "k" })

---Feeds each layer's result to the next. The layers are its array elements: `model[1]` to `model[#model]`.
---@class oa.nn.Sequential: oa.nn.Module
---@field [integer] oa.nn.Module
local Sequential = Module:extend "Sequential"

---A layer that is stored anywhere but next in the array would never run.
fields.checks[Sequential] = function(model, key, value)
  if (tree.records[value] or type(key) == "number" and value ~= nil) and key ~= #model + 1 then
    local message = "nn.Sequential: a layer at %s would never run; its layers are model[1] to model[%d]"
    raise(message:format(options.show(key), #model))
  end
end

---@param ... oa.nn.Module[]|oa.nn.Module an array of layers, or the layers themselves
function Sequential:init(...)
  local layers, count = { ... }, select("#", ...)
  if count == 1 and options.isPlainTable(layers[1]) then
    layers = options.argument("nn.Sequential", "the layers", layers[1], options.array())
    count = #layers
  end
  for index = 1, count do
    self[index] = options.argument("nn.Sequential", "layer " .. index, layers[index], tree.moduleRule)
  end
end

---@param layer? table
---@return function|false|nil forward a module's, unless it has hooks, or its own, which can be replaced unnoticed
local function classForward(layer)
  return layer and tree.records[layer] and not hooks.of(layer) and rawget(layer, "forward") == nil and layer.forward
end

---A step goes straight to a layer's `forward`, but only a call of the layer runs its hooks.
---@param layer table
---@return table
local function withItsHooks(layer)
  return tree.records[layer] and hooks.of(layer) and { forward = function(_, x) return layer(x) end } or layer
end

---The layers of a model, and the steps that run them: `{ op, a Linear's held fields }` or `{ false, layer }`.
---@param model oa.nn.Sequential
---@return table
local function planOf(model)
  local plan, index = { steps = {}, rewirings = tree.rewirings }, 1
  for key in next, model do
    for position = #plan + 1, type(key) == "number" and key or 0 do
      if type(model[position]) ~= "table" then
        local message = "nn.Sequential: layer %d is %s; take one out with table.remove, or assign a module"
        raise(message:format(position, options.show(model[position])))
      end
      plan[position] = model[position]
    end
  end
  while plan[index] do
    local layer, steps, taken = plan[index], plan.steps, 1
    local forward, following = classForward(layer), classForward(plan[index + 1])
    local held = forward == linearForward and tree.records[layer].held
    if held and tree.roles[held.weight] == "parameter" and rawget(layer, "bias") == nil then
      taken = following == reluForward and 2 or 1
      steps[#steps + 1] = { taken == 2 and oa.linearRelu or oa.linear, held }
    else
      if forward == reluForward and following == maxPoolForward then -- They commute, and the pool shrinks x.
        steps[#steps + 1], taken = { false, plan[index + 1] }, 2
      end
      steps[#steps + 1] = { false, withItsHooks(layer) }
    end
    index = index + taken
  end
  plans[model] = plan
  return plan
end

---@param x any
---@param extra? nil no layer would see a mask or a state
---@return any
function Sequential:forward(x, extra)
  if extra ~= nil then
    raise(("nn.Sequential: it takes one input, but also got %s"):format(options.show(extra)))
  end
  local plan, count = plans[self], #self
  if not (plan and plan.rewirings == tree.rewirings and #plan == count and Linear.forward == linearForward
    and ReLU.forward == reluForward and MaxPool2d.forward == maxPoolForward) then
    plan = planOf(self)
  end
  for index = 1, count do
    if self[index] ~= plan[index] then plan = planOf(self) end
  end
  local steps = plan.steps
  for index = 1, #steps do
    local step = steps[index]
    local op, layer = step[1], step[2]
    if op then
      x = op(x, layer.weight, layer.bias)
    else
      local forward = layer.forward
      x = (shortcuts[forward] or forward)(layer, x)
    end
  end
  return x
end

---Returns its input.
---@class oa.nn.Identity: oa.nn.Module
local Identity = Module:extend "Identity"

---@generic T
---@param x T
---@return T
function Identity.forward(_, x)
  return x
end

---Merges the dims from `first` to `last`, both included.
---@class oa.nn.Flatten: oa.nn.Module
local Flatten = Module:extend "Flatten"
fields.declare(Flatten, { first = options.integer(), last = options.integer() }, "start_dim end_dim")

---@param first? integer 1 by default, which keeps the batch
---@param last? integer -1 by default
function Flatten:init(first, last)
  self.first = options.argument("nn.Flatten", "the first dim", first, options.integer(1))
  self.last = options.argument("nn.Flatten", "the last dim", last, options.integer(-1))
end

---@param x oa.Matrix
---@return oa.Matrix
function Flatten:forward(x)
  local shape = options.argument("nn.Flatten", "the input", x, options.matrix()):shape()
  local first = self.first < 0 and self.first + #shape or self.first
  local last = self.last < 0 and self.last + #shape or self.last
  if first < 0 or first > last or last >= #shape then
    raise(("nn.Flatten: %s has no dims from %d to %d"):format(options.show(x), self.first, self.last))
  end
  return x:flatten(first, last)
end

return { Sequential = Sequential, Identity = Identity, Flatten = Flatten }
