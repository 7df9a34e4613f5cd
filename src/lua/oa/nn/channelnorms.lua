-- Normalisation with one weight for each channel, which is dim 1.

local oa = require "oa"
local LayerNorm = require("oa.nn.norms").LayerNorm
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"

local raise, matrixRule = native.raise, options.matrix()

---@class oa.nn.RunningNormOptions
---@field eps? number
---@field momentum? number the share of each batch in the running statistics
---@field affine? boolean whether it has a weight and a bias
---@field trackRunningStats? boolean whether it keeps running statistics, and uses them in evaluation

---@class oa.nn.RunningNorm: oa.nn.Module
---@field channels integer
---@field package eps number
---@field package momentum? number
---@field weight? oa.Matrix `[channels]`, like the next three
---@field bias? oa.Matrix
---@field running_mean? oa.Matrix
---@field running_var? oa.Matrix
---@field num_batches_tracked? oa.Matrix "i32" `[1]`

---@param layer oa.nn.Module|table
---@param channels integer
local function addWeightAndBias(layer, channels)
  layer.weight = base.parameter(oa.ones { channels })
  layer.bias = base.parameter(oa.zeros { channels })
end

---The shape of an input. The op would blame its weights for other channels, or without weights not notice.
---@param caller string
---@param x oa.Matrix
---@param channels integer
---@return integer[]
local function shapeWithChannels(caller, x, channels)
  local shape = options.argument(caller, "the input", x, matrixRule):shape()
  if shape[2] ~= channels then
    raise(("%s: the input must have shape [N, %d, ...], got %s"):format(caller, channels, options.showShape(shape)))
  end
  return shape
end

---@param name string
---@param isFull boolean the default of `affine` and `trackRunningStats`
---@param normalise fun(layer: oa.nn.RunningNorm, x: oa.Matrix): oa.Matrix
---@return any class
local function defineRunningNorm(name, isFull, normalise)
  local class, caller = base.Module:extend(name), "nn." .. name
  local schema = options.declare(caller, {
    eps = options.nonNegative(1e-5),
    momentum = options.probability(0.1),
    affine = options.boolean(isFull),
    trackRunningStats = options.boolean(isFull),
  })
  fields.declare(class, { eps = schema.eps, momentum = schema.momentum }, "channels affine trackRunningStats")

  ---@param channels integer
  ---@param given? oa.nn.RunningNormOptions
  function class:init(channels, given)
    self.channels = options.argument(caller, "channels", channels, options.count())
    local settings = options.check(caller, given, schema)
    self.eps = settings.eps
    if settings.affine then addWeightAndBias(self, self.channels) end
    if settings.trackRunningStats then
      self.momentum = settings.momentum
      self.running_mean = base.buffer(oa.zeros { self.channels })
      self.running_var = base.buffer(oa.ones { self.channels })
      self.num_batches_tracked = base.buffer(oa.zeros({ 1 }, "i32"))
    elseif given and given.momentum then
      raise(caller .. ": momentum would have no effect without trackRunningStats = true")
    end
  end

  ---@param x oa.Matrix
  ---@return oa.Matrix
  function class:forward(x)
    shapeWithChannels(caller, x, self.weight and #self.weight or self.channels)
    return normalise(self, x)
  end

  return class
end

---Whether this call moves the running statistics. If it is recomputed, the forward pass has done that already.
---@param layer oa.nn.RunningNorm
---@return boolean
local function learnsStatistics(layer)
  return layer.training and layer.running_mean ~= nil and not native.isRecomputing()
end

---@param op function
---@return fun(layer: oa.nn.RunningNorm, x: oa.Matrix): oa.Matrix
local function overBatch(op)
  return function(layer, x)
    local mean, variance = layer.running_mean, layer.running_var
    local measures = layer.training or not mean
    local result = op(x, layer.weight, layer.bias, mean, variance, measures, layer.eps, layer.momentum)
    if learnsStatistics(layer) then
      oa.assign(mean, result.runningMean)
      oa.assign(variance, result.runningVar)
      oa.assign(layer.num_batches_tracked, layer.num_batches_tracked + 1)
    end
    return result.out
  end
end

---The running statistics follow the mean over the batch of each plane's own. As in PyTorch, no batch is counted.
---@param layer oa.nn.RunningNorm
---@param x oa.Matrix
---@return oa.Matrix
local function overPlanes(layer, x)
  local mean, variance = layer.running_mean, layer.running_var
  if mean and not layer.training then
    return oa.batchNorm2d(x, layer.weight, layer.bias, mean, variance, false, layer.eps).out
  end
  local shape = x:shape()
  local count = #shape == 4 and shape[3] * shape[4] or 0
  if count < 2 then
    raise("nn.InstanceNorm2d: the input must have shape [N, C, H, W] with H * W > 1, got " .. options.showShape(shape))
  end
  if learnsStatistics(layer) and shape[1] > 0 then
    local planes = x:detach():cast(x:dtype() == "f64" and "f64" or "f32")
    local means = planes:reduceMean({ 2, 3 }, true)
    local unbiased = ((planes - means) ^ 2):reduceMean { 0, 2, 3 } * (count / (count - 1))
    oa.assign(mean, mean + (means:reduceMean { 0, 2, 3 } - mean) * layer.momentum)
    oa.assign(variance, variance + (unbiased - variance) * layer.momentum)
  end
  return oa.groupNorm(x, layer.channels, layer.weight, layer.bias, layer.eps)
end

---Standardises each channel of `[N, C]` or `[N, C, L]`, as BatchNorm2d does for images.
---@class oa.nn.BatchNorm1d: oa.nn.RunningNorm

---Standardises each channel of `[N, C, H, W]`: by the batch's statistics in training, else by their running averages.
---@class oa.nn.BatchNorm2d: oa.nn.RunningNorm

---Standardises each channel of each image of `[N, C, H, W]`. By default it has no weights and no running statistics.
---@class oa.nn.InstanceNorm2d: oa.nn.RunningNorm

---Standardises each group of channels in each sample of `[N, C, ...]`, then scales and shifts each channel.
---@class oa.nn.GroupNorm: oa.nn.Module
---@field weight? oa.Matrix `[channels]`
---@field bias? oa.Matrix `[channels]`
local GroupNorm = base.Module:extend "GroupNorm"

local groupNormSchema = options.declare("nn.GroupNorm", {
  eps = options.nonNegative(1e-5),
  affine = options.boolean(true),
})
fields.declare(GroupNorm, { eps = groupNormSchema.eps, groups = options.count() }, "channels affine")

---@param groups integer which divide the channels
---@param channels integer
---@param given? {eps?: number, affine?: boolean}
function GroupNorm:init(groups, channels, given)
  groups = options.argument("nn.GroupNorm", "groups", groups, options.count())
  channels = options.argument("nn.GroupNorm", "channels", channels, options.count())
  local settings = options.check("nn.GroupNorm", given, groupNormSchema)
  if channels % groups ~= 0 then
    raise(("nn.GroupNorm: %d groups do not divide %d channels"):format(groups, channels))
  end
  self.groups, self.channels, self.eps = groups, channels, settings.eps
  if settings.affine then addWeightAndBias(self, channels) end
end

---@param x oa.Matrix
---@return oa.Matrix
function GroupNorm:forward(x)
  shapeWithChannels("nn.GroupNorm", x, self.channels)
  return oa.groupNorm(x, self.groups, self.weight, self.bias, self.eps)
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
  local channels = #self.weight
  local shape = shapeWithChannels("nn.ChannelNorm", x, channels)
  local positions = 1
  for dim = 3, #shape do
    positions = positions * shape[dim]
  end
  return oa.channelNorm(x, self.weight, self.bias, shape[1], channels, positions, self.eps)
end

return {
  BatchNorm1d = defineRunningNorm("BatchNorm1d", true, overBatch(native["nn.BatchNorm1d"])),
  BatchNorm2d = defineRunningNorm("BatchNorm2d", true, overBatch(oa.batchNorm2d)),
  InstanceNorm2d = defineRunningNorm("InstanceNorm2d", false, overPlanes),
  GroupNorm = GroupNorm,
  ChannelNorm = ChannelNorm,
}
