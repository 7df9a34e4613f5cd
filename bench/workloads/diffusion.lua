-- Trains the U-Net of examples/train_diffusion.lua, and averages its weights.
local oa = require "oa"
local minimize = require "bench.minimize"
local nn = oa.nn

local GROUPS, FREQUENCIES = 8, 16

local Block = nn.Module:extend "Block"

function Block:init(width, embedding)
  self.first = nn.Sequential { nn.GroupNorm(GROUPS, width), nn.SiLU(), nn.Conv2d(width, width, 3, { padding = 1 }) }
  self.shift = nn.Linear(embedding, width)
  self.second = nn.Sequential { nn.GroupNorm(GROUPS, width), nn.SiLU(), nn.Conv2d(width, width, 3, { padding = 1 }) }
end

function Block:forward(x, embedding)
  return x + self.second(self.first(x) + self.shift(embedding):reshape { #x, -1, 1, 1 })
end

local UNet = nn.Module:extend "UNet"

function UNet:init(width, embedding, classes)
  local twofold, wide = { stride = 2, padding = 1 }, 2 * width
  self.time, self.class = nn.Linear(FREQUENCIES, embedding), nn.Embedding(classes, embedding)
  self.embed = nn.Sequential { nn.SiLU(), nn.Linear(embedding, embedding), nn.SiLU() }
  self.enter, self.down = nn.Conv2d(1, width, 4, twofold), nn.Conv2d(width, wide, 4, twofold)
  self.blocks = { Block(width, embedding), Block(wide, embedding), Block(wide, embedding), Block(width, embedding) }
  self.up, self.leave = nn.ConvTranspose2d(wide, width, 4, twofold), nn.ConvTranspose2d(width, 1, 4, twofold)
end

function UNet:forward(noisy, angles, labels)
  local waves = (angles:reshape { -1, 1 } * oa.arange(FREQUENCIES)):cos()
  local embedding = self.embed(self.time(waves) + self.class(labels))
  local half = self.blocks[1](self.enter(noisy), embedding)
  local quarter = self.blocks[3](self.blocks[2](self.down(half), embedding), embedding)
  return self.leave(self.blocks[4](half + self.up(quarter), embedding))
end

return function(shape, prepare)
  local model = UNet(shape.width, shape.embedding, shape.classes)
  local average = oa.optim.EMA(model, { decay = 0.98 })
  local function randomBatch()
    return { 2 * oa.rand { shape.batch, 1, shape.side, shape.side } - 1, oa.randInt(0, shape.classes, { shape.batch }) }
  end

  return minimize(oa.optim.Adam(model:parameters()), prepare, randomBatch, function(images, labels)
    local angles, noise = oa.rand { #images, 1, 1, 1 } * math.pi / 2, oa.randN(images:shape())
    local cos, sin = angles:cos(), angles:sin()
    return oa.mseLoss(model(cos * images + sin * noise, angles, labels), cos * noise - sin * images)
  end, function() average:update() end)
end
