-- Convolutions.

local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local pair = require("oa.nn.sizes").pair
local uniformParameter = require "oa.nn.uniform"

---@class oa.nn.ConvOptions
---@field stride? integer|integer[]
---@field padding? integer|integer[]
---@field dilation? integer|integer[]
---@field outputPadding? integer|integer[] extra rows and columns of a transposed one, below stride or dilation
---@field groups? integer
---@field bias? boolean

---@class oa.nn.Conv: oa.nn.Module
---@field weight oa.Matrix `[outputs, inputs / groups, ...]`, or transposed `[inputs, outputs / groups, ...]`
---@field bias? oa.Matrix `[outputs]`

---As in PyTorch, the fan-in is the size of one row of the weight, of a transposed convolution too.
---@param layer oa.nn.Conv
---@param shape integer[]
---@param biases? integer
local function addParameters(layer, shape, biases)
  local fanIn = 1.0
  for dim = 2, #shape do
    fanIn = fanIn * shape[dim]
  end
  layer.weight = uniformParameter(shape, fanIn)
  if biases then
    layer.bias = uniformParameter({ biases }, fanIn)
  end
end

---@param name string
---@param perAxis fun(rule: oa.options.Rule): oa.options.Rule
---@param transposed boolean
---@return any class
local function defineConvolution(name, perAxis, transposed)
  local class, caller = base.Module:extend(name), "nn." .. name
  local convolve = native[caller]
  local schema = options.declare(caller, {
    stride = perAxis(options.count(1)),
    padding = perAxis(options.natural(0)),
    dilation = perAxis(options.count(1)),
    outputPadding = transposed and perAxis(options.natural(0)) or nil,
    groups = options.count(1),
    bias = options.boolean(true),
  })
  fields.declare(class, {
    stride = schema.stride,
    padding = schema.padding,
    dilation = schema.dilation,
    outputPadding = schema.outputPadding,
    bias = fields.parameter,
  }, "inputs outputs kernel groups outputPadding")

  ---@param inputs integer
  ---@param outputs integer
  ---@param kernel integer|integer[]
  ---@param given? oa.nn.ConvOptions
  function class:init(inputs, outputs, kernel, given)
    inputs = options.argument(caller, "inputs", inputs, options.count())
    outputs = options.argument(caller, "outputs", outputs, options.count())
    local sizes = options.argument(caller, "the kernel", kernel, perAxis(options.count()))
    local settings = options.check(caller, given, schema)
    local groups = settings.groups
    if inputs % groups ~= 0 or outputs % groups ~= 0 then
      local message = "%s: %d groups do not divide both %d inputs and %d outputs"
      native.raise(message:format(caller, groups, inputs, outputs))
    end
    self.stride, self.padding, self.dilation = settings.stride, settings.padding, settings.dilation
    self.groups, self.outputPadding = groups, settings.outputPadding
    local rows, columns = transposed and inputs or outputs, math.floor((transposed and outputs or inputs) / groups)
    local shape = { rows, columns, table.unpack(type(sizes) == "table" and sizes or { sizes }) }
    addParameters(self, shape, settings.bias and outputs or nil)
  end

  ---@param x oa.Matrix
  ---@return oa.Matrix
  function class:forward(x)
    local weight, bias = self.weight, self.bias
    return convolve(x, weight, bias, self.stride, self.padding, self.dilation, self.groups, self.outputPadding)
  end

  return class
end

---A convolution of sequences, `[N, inputs, L]` to `[N, outputs, L']`.
---@class oa.nn.Conv1d: oa.nn.Conv

---A convolution of images, `[N, inputs, H, W]` to `[N, outputs, H', W']`. A size is one integer or `{down, across}`.
---@class oa.nn.Conv2d: oa.nn.Conv

---The transposed convolution of images, which enlarges them by the stride. A size is one integer or `{down, across}`.
---@class oa.nn.ConvTranspose2d: oa.nn.Conv

return {
  Conv1d = defineConvolution("Conv1d", function(rule) return rule end, false),
  Conv2d = defineConvolution("Conv2d", pair, false),
  ConvTranspose2d = defineConvolution("ConvTranspose2d", pair, true),
}
