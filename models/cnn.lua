-- A plain convolutional classifier.

local oa = require "oa"
local MLP = require "oa.models.mlp"
local nn = require "oa.nn"
local options = require "oa.options"
local raise = require("oa.native").raise
local sizes = require "oa.nn.sizes"

---@class oa.models.CNNConfig
---@field channels? integer of the images
---@field size? integer|integer[] their height and width
---@field classes? integer
---@field widths? integer[] the channels after each stage
---@field hidden? integer[] the widths of the head's hidden layers
---@field batchNorm? boolean whether a batch norm follows each convolution
---@field dropout? number after each of the head's hidden layers

local schema = {
  channels = options.count(1),
  size = sizes.pair(options.count(28)),
  classes = options.count(10),
  widths = sizes.list(1, { 32, 64 }),
  hidden = sizes.list(0, { 128 }),
  batchNorm = options.boolean(false),
  dropout = options.fraction(0),
}

---Images `[N, channels, height, width]` to logits `[N, classes]`: stages that each halve the image, then an MLP.
---@class oa.models.CNN: oa.nn.Module
local CNN = nn.Module:extend "CNN"

---@param inputs integer
---@param outputs integer
---@param batchNorm boolean
---@return oa.nn.Sequential
local function newStage(inputs, outputs, batchNorm)
  return nn.Sequential {
    nn.Conv2d(inputs, outputs, 3, { padding = 1, bias = not batchNorm }),
    batchNorm and nn.BatchNorm2d(outputs) or nn.Identity(),
    nn.ReLU(),
    nn.MaxPool2d(2),
  }
end

---@param given? oa.models.CNNConfig
function CNN:init(given)
  local config = options.check("models.CNN", given, schema)
  local shrink = 2 ^ #config.widths
  local positions = math.floor(config.size[1] / shrink) * math.floor(config.size[2] / shrink)
  if positions == 0 then
    local message = "models.CNN: images of size %s cannot be halved for each of %d widths"
    raise(message:format(options.showShape(config.size), #config.widths))
  end
  local layers, channels = {}, config.channels
  for index, width in ipairs(config.widths) do
    layers[index], channels = newStage(channels, width, config.batchNorm), width
  end
  table.insert(layers, nn.Flatten())
  self.config, self.features = config, nn.Sequential(layers)
  self.head = MLP {
    inputs = channels * positions,
    outputs = config.classes,
    hidden = config.hidden,
    dropout = config.dropout,
  }
end

---@param images oa.Matrix
---@return oa.Matrix
function CNN:forward(images)
  local channels, height, width = self.config.channels, table.unpack(self.config.size)
  if not (oa.isMatrix(images) and options.hasShape(images, { #images, channels, height, width })) then
    local message = "models.CNN: the images must be [batch, %d, %d, %d], got %s"
    raise(message:format(channels, height, width, options.show(images)))
  end
  return self.head(self.features(images))
end

return CNN
