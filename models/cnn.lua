-- A plain convolutional classifier.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn

---@class oa.models.CNNConfig
---@field channels? integer of the images
---@field size? integer|integer[] their height and width
---@field classes? integer
---@field widths? integer[] the channels after each stage
---@field hidden? integer[] the widths of the head's hidden layers
---@field batchNorm? boolean whether a batch norm follows each convolution
---@field dropout? number after each of the head's hidden layers

---Images `[N, channels, height, width]` to logits `[N, classes]`: stages that each halve the image, then an MLP.
---@class oa.models.CNN: oa.models.Model
local CNN = models.Model:extend "CNN"

CNN.schema = {
  channels = check.count(1),
  size = check.pair(28),
  classes = check.count(10),
  widths = check.counts(1, { 32, 64 }),
  hidden = check.counts(0, { 128 }),
  batchNorm = check.boolean(false),
  dropout = check.fraction(0),
}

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
  local config = self:configure(given)
  local height, width, shrink = config.size[1], config.size[2], 2 ^ #config.widths
  local positions = math.floor(height / shrink) * math.floor(width / shrink)
  if positions == 0 then
    self:fail("images of size [%d, %d] cannot be halved for each of %d widths", height, width, #config.widths)
  end
  local layers, channels = {}, config.channels
  for index, outputs in ipairs(config.widths) do
    layers[index], channels = newStage(channels, outputs, config.batchNorm), outputs
  end
  table.insert(layers, nn.Flatten())
  self.features = nn.Sequential(layers)
  self.head = models.MLP {
    inputs = channels * positions,
    outputs = config.classes,
    hidden = config.hidden,
    dropout = config.dropout,
  }
end

---@param images oa.Matrix `[N, channels, height, width]`
---@return oa.Matrix logits `[N, classes]`
function CNN:forward(images)
  local channels, height, width = self.config.channels, self.config.size[1], self.config.size[2]
  local shape = oa.isMatrix(images) and images:shape() or {}
  if #shape ~= 4 or shape[2] ~= channels or shape[3] ~= height or shape[4] ~= width then
    self:fail("the images must be [batch, %d, %d, %d], got %s", channels, height, width, check.show(images))
  end
  return self.head(self.features(images))
end

models.register("cnn", CNN)

return CNN
