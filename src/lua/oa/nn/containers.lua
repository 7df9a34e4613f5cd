-- Modules that only route or reshape their input.

local oa = require "oa"
local Linear = require("oa.nn.linear").Linear
local MaxPool2d = require("oa.nn.pools").MaxPool2d
local Module = require("oa.nn.module").Module
local ReLU = require("oa.nn.activations").ReLU
local fields = require "oa.nn.fields"
local options = require "oa.options"
local raise = require("oa.native").raise
local shortcuts = require("oa.nn.exact").shortcuts
local tree = require "oa.nn.tree"

local linear, linearRelu, rawget, roles = oa.linear, oa.linearRelu, rawget, tree.roles
local linearForward, reluForward, maxPoolForward = Linear.forward, ReLU.forward, MaxPool2d.forward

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

---@param x any
---@param extra? nil no layer would see a mask or a state
---@return any
function Sequential:forward(x, extra)
  local index, count = 1, #self
  if extra ~= nil then
    raise(("nn.Sequential: it takes one input, but also got %s"):format(options.show(extra)))
  elseif rawget(self, count + 2) then
    raise(("nn.Sequential: layer %d is nil; take one out with table.remove"):format(count + 1))
  end
  while index <= count do
    local layer = self[index]
    local forward = layer.forward
    ---@cast layer oa.nn.Linear
    local weight = forward == linearForward and layer.weight
    if weight and roles[weight] == "parameter" then
      if index < count and self[index + 1].forward == reluForward then
        x, index = linearRelu(x, weight, layer.bias), index + 2
      else
        x, index = linear(x, weight, layer.bias), index + 1
      end
    elseif forward == reluForward and index < count and self[index + 1].forward == maxPoolForward then
      x, index = oa.relu(self[index + 1](x)), index + 2 -- They commute, and the pool shrinks x.
    else
      x, index = (shortcuts[forward] or forward)(layer, x), index + 1
    end
  end
  return x
end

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
  for _ = first + 1, last do
    shape[first + 1] = shape[first + 1] * table.remove(shape, first + 2)
  end
  return x:reshape(shape)
end

return { Sequential = Sequential, Identity = Identity, Flatten = Flatten }
