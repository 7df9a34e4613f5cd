-- Activation functions as modules, with PyTorch's defaults.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"

local Module = base.Module

---@type table<string, any>
local activations = {}

---Defines the module `name` that computes `op(x, argument)`, where the argument is the constructor's only one.
---@param name string
---@param op fun(x: oa.Matrix, argument: any): oa.Matrix
---@param field string
---@param rule oa.options.Rule
local function defineWithArgument(name, op, field, rule)
  local class, schema = Module:extend(name), options.declare("nn." .. name, { [field] = rule })
  fields.declare(class, schema)
  ---@param argument? any the value of its one option, or a table of that
  function class:init(argument)
    if type(argument) == "table" then
      argument = options.check("nn." .. name, argument, schema)[field]
    end
    self[field] = options.argument("nn." .. name, field, argument, rule)
  end
  ---@param x oa.Matrix
  ---@return oa.Matrix
  function class:forward(x)
    return op(x, self[field])
  end
  activations[name] = class
end

---`max(x, 0)`.
---@class oa.nn.ReLU: oa.nn.Module

---`1 / (1 + exp(-x))`.
---@class oa.nn.Sigmoid: oa.nn.Module

---The hyperbolic tangent.
---@class oa.nn.Tanh: oa.nn.Module

---`x * sigmoid(x)`.
---@class oa.nn.SiLU: oa.nn.Module

---`x * tanh(softplus(x))`.
---@class oa.nn.Mish: oa.nn.Module

---`log(1 + exp(x))`.
---@class oa.nn.Softplus: oa.nn.Module

for name, op in pairs {
  ReLU = oa.relu,
  Sigmoid = oa.sigmoid,
  Tanh = oa.tanh,
  SiLU = oa.silu,
  Mish = oa.mish,
  Softplus = oa.softplus,
} do
  local class = Module:extend(name)
  fields.declare(class, {}, name == "Softplus" and "beta threshold" or nil)
  ---@param given? table which must be empty
  function class.init(_, given)
    options.check("nn." .. name, given, {})
  end
  ---@param x oa.Matrix
  ---@return oa.Matrix
  function class.forward(_, x)
    return op(x)
  end
  activations[name] = class
end

local geluForms = { none = native.geluErf, tanh = oa.gelu }

local function gelu(x, approximate)
  return geluForms[approximate](x)
end

-- `oa.leakyRelu` is max(slope·x, x), which is PyTorch's function only up to a slope of 1.
local slopeRule = options.kind("a number of at most 1", function(x) return type(x) == "number" and x <= 1 end)(0.01)

---GELU in its erf form, or with "tanh" in that of `oa.gelu`.
---@class oa.nn.GELU: oa.nn.Module
defineWithArgument("GELU", gelu, "approximate", options.oneOf({ "none", "tanh" }, "none"))

---`x` above 0, and `negativeSlope * x` below.
---@class oa.nn.LeakyReLU: oa.nn.Module
defineWithArgument("LeakyReLU", oa.leakyRelu, "negativeSlope", slopeRule)

---`x` above 0, and `alpha * (exp(x) - 1)` below.
---@class oa.nn.ELU: oa.nn.Module
defineWithArgument("ELU", oa.elu, "alpha", options.number(1))

---Probabilities along `dim`.
---@class oa.nn.Softmax: oa.nn.Module
defineWithArgument("Softmax", oa.softmax, "dim", options.integer(-1))

---The logarithms of the probabilities along `dim`.
---@class oa.nn.LogSoftmax: oa.nn.Module
defineWithArgument("LogSoftmax", oa.logSoftmax, "dim", options.integer(-1))

---`x` above 0, and `weight * x` below, with one learned slope, or one for each channel of `[batch, channels, ...]`.
---@class oa.nn.PReLU: oa.nn.Module
---@field weight oa.Matrix `[channels]`
local PReLU = Module:extend "PReLU"
activations.PReLU = PReLU

local preluSchema = options.declare("nn.PReLU", { init = options.number(0.25) })
fields.declare(PReLU, {}, "channels init num_parameters")

---@param channels? integer 1 by default
---@param given? {init?: number} the slope to start from
function PReLU:init(channels, given)
  if options.isPlainTable(channels) and given == nil then
    channels, given = nil, channels --[[@as table]]
  end
  channels = options.argument("nn.PReLU", "channels", channels, options.count(1))
  self.weight = base.parameter(oa.full({ channels }, options.check("nn.PReLU", given, preluSchema).init, "f32"))
end

---@param x oa.Matrix
---@return oa.Matrix
function PReLU:forward(x)
  local shape, slopes = options.argument("nn.PReLU", "the input", x, options.matrix()):shape(), self.weight
  if slopes:size() > 1 then
    if shape[2] ~= slopes:size() then
      native.raise(("nn.PReLU: the input must be [batch, %d, ...], got %s"):format(slopes:size(), options.show(x)))
    end
    for axis = 1, #shape do
      shape[axis] = axis == 2 and shape[2] or 1
    end
    slopes = slopes:reshape(shape)
  end
  return x * oa.where(x:gt(0), 1, slopes)
end

return activations
