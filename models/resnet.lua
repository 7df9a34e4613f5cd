-- A residual network for small images, after He and others' for CIFAR-10.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn

---@param inputs integer
---@param outputs integer
---@param kernel integer 1 or 3
---@param stride integer
---@return oa.nn.Conv
local function convolution(inputs, outputs, kernel, stride)
  return nn.Conv2d(inputs, outputs, kernel, { stride = stride, padding = math.floor(kernel / 2), bias = false })
end

---Two convolutions beside a shortcut, with the field names of torchvision's block.
---@class oa.models.BasicBlock: oa.nn.Module
local BasicBlock = nn.Module:extend "BasicBlock"

---@param inputs integer
---@param outputs integer
---@param stride integer
function BasicBlock:init(inputs, outputs, stride)
  self.conv1 = convolution(inputs, outputs, 3, stride)
  self.bn1 = nn.BatchNorm2d(outputs)
  self.conv2 = convolution(outputs, outputs, 3, 1)
  self.bn2 = nn.BatchNorm2d(outputs)
  if stride > 1 then
    self.downsample = nn.Sequential { convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs) }
  end
end

---@param x oa.Matrix
---@return oa.Matrix
function BasicBlock:forward(x)
  local residual = self.bn2(self.conv2(self.bn1(self.conv1(x)):relu()))
  return (residual + (self.downsample and self.downsample(x) or x)):relu()
end

---@class oa.models.ResNetConfig
---@field channels? integer of the images
---@field classes? integer
---@field widths? integer[] the channels of each stage; every stage but the first halves the image
---@field blocks? integer per stage

---Images `[N, channels, height, width]` of any size to logits `[N, classes]`.
---@class oa.models.ResNet: oa.models.Model
local ResNet = models.Model:extend "ResNet"

ResNet.schema = {
  channels = check.count(1),
  classes = check.count(10),
  widths = check.counts(1, { 16, 32, 64 }),
  blocks = check.count(1),
}

---@param given? oa.models.ResNetConfig
function ResNet:init(given)
  local config = self:configure(given)
  local blocks, channels = {}, config.widths[1]
  self.conv1 = convolution(config.channels, channels, 3, 1)
  self.bn1 = nn.BatchNorm2d(channels)
  for stage, width in ipairs(config.widths) do
    for block = 1, config.blocks do
      table.insert(blocks, BasicBlock(channels, width, stage > 1 and block == 1 and 2 or 1))
      channels = width
    end
  end
  self.blocks = nn.Sequential(blocks)
  self.pool = nn.Sequential { nn.AdaptiveAvgPool2d(1), nn.Flatten() }
  self.fc = nn.Linear(channels, config.classes)
end

---@param images oa.Matrix `[N, channels, height, width]`
---@return oa.Matrix logits `[N, classes]`
function ResNet:forward(images)
  return self.fc(self.pool(self.blocks(self.bn1(self.conv1(images)):relu())))
end

models.register("resnet", ResNet)

return ResNet
