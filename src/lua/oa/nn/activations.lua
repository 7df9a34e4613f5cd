-- Activation functions as modules, with PyTorch's defaults.

local oa = require "oa"
local Module = require("oa.nn.module").Module
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"

---@type table<string, any>
local activations = {}

---Defines the module `name` that computes `op(x, argument)`, where the argument is the constructor's only one.
---@param name string
---@param op fun(x: oa.Matrix, argument: any): oa.Matrix
---@param field string
---@param rule oa.options.Rule
local function defineWithArgument(name, op, field, rule)
  local class = Module:extend(name)
  fields.declare(class, { [field] = rule })
  function class:init(argument)
    if type(argument) == "table" then
      argument = options.check("nn." .. name, argument, { [field] = rule })[field]
    end
    self[field] = options.argument("nn." .. name, field, argument, rule)
  end
  function class:forward(x)
    return op(x, self[field])
  end
  activations[name] = class
end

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
  function class.init(_, given)
    options.check("nn." .. name, given, {})
  end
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

defineWithArgument("GELU", gelu, "approximate", options.oneOf({ "none", "tanh" }, "none"))
defineWithArgument("LeakyReLU", oa.leakyRelu, "negativeSlope", slopeRule)
defineWithArgument("ELU", oa.elu, "alpha", options.number(1))
defineWithArgument("Softmax", oa.softmax, "dim", options.integer(-1))
defineWithArgument("LogSoftmax", oa.logSoftmax, "dim", options.integer(-1))

return activations
