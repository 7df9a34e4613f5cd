-- Classifies images with a ResNet-18 written from nn layers, and reads the scores into a Lua array.
local oa = require "oa"
local nn = oa.nn
local inferenceStep = require "bench.inference"

local STAGES = 4 -- each has two blocks, and all but the first halve the side and double the channels

---A convolution and a batch norm whose statistics, scales and shifts are like those that training leaves.
local function normalizedConvolution(inputs, outputs, kernel, stride)
  local convolution = nn.Conv2d(inputs, outputs, kernel, { stride = stride, padding = kernel // 2, bias = false })
  local norm = nn.BatchNorm2d(outputs)
  oa.noGrad(function()
    norm.running_mean:assign(0.1 * oa.randN { outputs })
    norm.running_var:assign(0.1 + 0.4 * oa.rand { outputs })
    norm.weight:assign(0.5 + oa.rand { outputs })
    norm.bias:assign(0.1 * oa.randN { outputs })
  end)
  return nn.Sequential { convolution, norm }
end

local Block = nn.Module:extend("Block")

function Block:init(inputs, outputs, stride)
  self.first = normalizedConvolution(inputs, outputs, 3, stride)
  self.second = normalizedConvolution(outputs, outputs, 3, 1)
  self.shortcut = stride == 1 and nn.Identity() or normalizedConvolution(inputs, outputs, 1, stride)
end

function Block:forward(x)
  return (self.second(self.first(x):relu()) + self.shortcut(x)):relu()
end

local ResNet = nn.Module:extend("ResNet")

function ResNet:init(shape)
  local width = shape.width
  self.stem = nn.Sequential {
    normalizedConvolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, { stride = 2, padding = 1 }),
  }
  self.blocks = { Block(width, width, 1), Block(width, width, 1) }
  for _ = 2, STAGES do
    table.insert(self.blocks, Block(width, 2 * width, 2))
    width = 2 * width
    table.insert(self.blocks, Block(width, width, 1))
  end
  self.head = nn.Linear(width, shape.classes)
end

function ResNet:forward(images)
  local x = self.stem(images)
  for _, block in ipairs(self.blocks) do x = block(x) end
  return self.head(x:reshape({ x:size(0), x:size(1), -1 }):reduceMean(-1))
end

---The multiply-adds for one image, by direct convolution.
local function work(shape)
  local function halved(side) return (side + 1) // 2 end
  local side, width = halved(halved(shape.side)), shape.width
  local total = 7 * 7 * 3 * width * halved(shape.side) ^ 2 + 4 * 9 * (width * side) ^ 2
  for _ = 2, STAGES do
    side, width = halved(side), 2 * width
    total = total + (3 * 9 + (9 + 1) / 2) * (width * side) ^ 2 -- the first and the shortcut read half the channels
  end
  return total + width * shape.classes
end

return function(shape, prepare)
  local images = oa.randN { shape.batch, 3, shape.side, shape.side }
  return inferenceStep(ResNet(shape), prepare, images), shape.batch * work(shape)
end
