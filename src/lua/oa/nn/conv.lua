-- Convolutions.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local sizes = require "oa.nn.sizes"
local uniformParameter = require "oa.nn.uniform"

---@class oa.nn.ConvOptions
---@field stride? integer|integer[]
---@field padding? integer|integer[]|"same"|"valid" a transposed convolution takes only numbers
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

---@param widths oa.options.Rule
---@return oa.options.Rule
local function orNamedPadding(widths)
  local function accepts(value) return value == "same" or value == "valid" or widths.accepts(value) end
  local function convert(value) return type(value) == "string" and value or widths.convert(value) end
  return options.kind(widths.expected .. ', "same" or "valid"', accepts, convert)(widths.default)
end

---@param name string
---@param convolve function the op
---@param perAxis fun(rule: oa.options.Rule): oa.options.Rule
---@param transposed boolean
---@return any class
local function defineConvolution(name, convolve, perAxis, transposed)
  local class, caller = base.Module:extend(name), "nn." .. name
  local widths = perAxis(options.natural(0))
  local schema = options.declare(caller, {
    stride = perAxis(options.count(1)),
    padding = transposed and widths or orNamedPadding(widths),
    dilation = perAxis(options.count(1)),
    outputPadding = transposed and widths or nil,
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
    local taps = options.argument(caller, "the kernel", kernel, perAxis(options.count()))
    local settings = options.check(caller, given, schema)
    local groups = settings.groups
    if inputs % groups ~= 0 or outputs % groups ~= 0 then
      local message = "%s: %d groups do not divide both %d inputs and %d outputs"
      native.raise(message:format(caller, groups, inputs, outputs))
    end
    local stride = type(settings.stride) == "table" and math.max(table.unpack(settings.stride)) or settings.stride
    if settings.padding == "same" and stride > 1 then
      native.raise(('%s: the padding "same" needs a stride of 1, got %d'):format(caller, stride))
    end
    self.stride, self.padding, self.dilation = settings.stride, settings.padding, settings.dilation
    self.groups, self.outputPadding = groups, settings.outputPadding
    local rows, columns = transposed and inputs or outputs, math.floor((transposed and outputs or inputs) / groups)
    local shape = { rows, columns, table.unpack(type(taps) == "table" and taps or { taps }) }
    addParameters(self, shape, settings.bias and outputs or nil)
  end

  ---@param x oa.Matrix
  ---@return oa.Matrix
  function class:forward(x)
    local weight, bias, stride, padding = self.weight, self.bias, self.stride, self.padding
    if transposed then
      return convolve(x, weight, bias, stride, padding, self.outputPadding, self.groups, self.dilation)
    elseif perAxis == sizes.pair then
      return convolve(x, weight, bias, stride, padding, self.groups, self.dilation)
    end
    return convolve(x, weight, bias, stride, padding, self.dilation, self.groups)
  end

  return class
end

---A convolution of sequences, `[N, inputs, L]` to `[N, outputs, L']`.
---@class oa.nn.Conv1d: oa.nn.Conv

---A convolution of images, `[N, inputs, H, W]` to `[N, outputs, H', W']`. A size is one integer or `{down, across}`.
---@class oa.nn.Conv2d: oa.nn.Conv

---The transposed convolution of sequences `[N, inputs, L]`, which lengthens them by the stride.
---@class oa.nn.ConvTranspose1d: oa.nn.Conv

---The transposed convolution of images, which enlarges them by the stride. A size is one integer or `{down, across}`.
---@class oa.nn.ConvTranspose2d: oa.nn.Conv

return {
  Conv1d = defineConvolution("Conv1d", oa.conv1d, sizes.single, false),
  Conv2d = defineConvolution("Conv2d", oa.conv2d, sizes.pair, false),
  ConvTranspose1d = defineConvolution("ConvTranspose1d", oa.convTranspose1d, sizes.single, true),
  ConvTranspose2d = defineConvolution("ConvTranspose2d", oa.convTranspose2d, sizes.pair, true),
}
