-- Normalisation with one weight for each channel, which is dim 1.

local oa = require "oa"
local LayerNorm = require("oa.nn.norms").LayerNorm
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"

local raise = native.raise

---Standardises each channel of `[N, C, H, W]`: by the batch's statistics in training, else by their running averages.
---@class oa.nn.BatchNorm2d: oa.nn.Module
---@field weight oa.Matrix `[channels]`, like the next three
---@field bias oa.Matrix
---@field running_mean oa.Matrix
---@field running_var oa.Matrix
---@field num_batches_tracked oa.Matrix "i32" `[1]`
local BatchNorm2d = base.Module:extend "BatchNorm2d"

local batchNormSchema = options.declare("nn.BatchNorm2d", {
  eps = options.nonNegative(1e-5),
  momentum = options.probability(0.1),
})
fields.declare(BatchNorm2d, batchNormSchema, "channels")

---@param channels integer
---@param given? {eps?: number, momentum?: number}
function BatchNorm2d:init(channels, given)
  local shape = { options.argument("nn.BatchNorm2d", "channels", channels, options.count()) }
  local settings = options.check("nn.BatchNorm2d", given, batchNormSchema)
  self.eps, self.momentum = settings.eps, settings.momentum
  self.weight = base.parameter(oa.ones(shape))
  self.bias = base.parameter(oa.zeros(shape))
  self.running_mean = base.buffer(oa.zeros(shape))
  self.running_var = base.buffer(oa.ones(shape))
  self.num_batches_tracked = base.buffer(oa.zeros({ 1 }, "i32"))
end

---@param x oa.Matrix
---@return oa.Matrix
function BatchNorm2d:forward(x)
  local mean, variance = self.running_mean, self.running_var
  local result = oa.batchNorm2d(x, self.weight, self.bias, mean, variance, self.training, self.eps, self.momentum)
  if self.training and not native.isRecomputing() then -- Else the forward pass has counted this batch already.
    mean:assign(result.runningMean)
    variance:assign(result.runningVar)
    self.num_batches_tracked:assign(self.num_batches_tracked + 1)
  end
  return result.out
end

---A layer norm over the channels at each position of `[N, C, ...]`.
---@class oa.nn.ChannelNorm: oa.nn.LayerNorm
local ChannelNorm = LayerNorm:extend "ChannelNorm"

local channelNormSchema = options.declare("nn.ChannelNorm", {
  bias = options.boolean(true),
  eps = options.nonNegative(1e-5),
})
fields.declare(ChannelNorm, { eps = channelNormSchema.eps, bias = fields.parameter }, "channels width")

---@param channels integer
---@param given? {eps?: number, bias?: boolean}
function ChannelNorm:init(channels, given)
  channels = options.argument("nn.ChannelNorm", "channels", channels, options.count())
  LayerNorm.init(self, channels, options.check("nn.ChannelNorm", given, channelNormSchema))
end

---@param x oa.Matrix
---@return oa.Matrix
function ChannelNorm:forward(x)
  local shape, channels = options.argument("nn.ChannelNorm", "the input", x, options.matrix()):shape(), #self.weight
  if shape[2] ~= channels then
    raise(("nn.ChannelNorm: the input must have shape [N, %d, ...], got %s"):format(channels, options.showShape(shape)))
  end
  local positions = 1
  for dim = 3, #shape do
    positions = positions * shape[dim]
  end
  return oa.channelNorm(x, self.weight, self.bias, shape[1], channels, positions, self.eps)
end

return { BatchNorm2d = BatchNorm2d, ChannelNorm = ChannelNorm }
