-- Trains a diffusion model on Fashion-MNIST, and draws new clothes of each class.
--
--   oa-lua examples/train_diffusion.lua
--
-- An angle from 0 to π/2 turns an image into noise: noisy = cos(angle) image + sin(angle) noise. A U-Net learns the
-- velocity of that turn. Sampling starts from noise and turns back in small steps, which is the method DDIM.

local oa = require "oa"
local cli, nn, optim = oa.cli, oa.nn, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local dataset, train = dofile(folder .. "fashion/dataset.lua"), dofile(folder .. "common/epochs.lua")
local device, pictures = dofile(folder .. "common/device.lua"), dofile(folder .. "common/pictures.lua")
local stop = dofile(folder .. "common/stop.lua")

local CLASSES, WIDTH, EMBEDDING, FREQUENCIES = 10, 32, 64, 16

local command = {
  summary = "Trains a diffusion model, then writes a picture of new images, with a column for each class.",
  flags = {
    dataset.flag,
    { name = "out", placeholder = "FILE", default = "diffusion.png", help = "the picture to write, as .png or .svg" },
    pictures.flag,
    pictures.overwriteFlag,
    device.flag,
    device.threadsFlag,
    { name = "epochs", type = "count", default = 1, help = "passes over the training set" },
    { name = "batch", type = "count", default = 32, help = "images per step" },
    { name = "lr", type = "positive", default = 4e-3, help = "peak learning rate; it then falls in a line to 0" },
    { name = "samplingSteps", type = "count", default = 10, help = "from noise to an image" },
    { name = "seed", type = "integer", default = 1337, help = "for the weights, the order and the noise" },
  },
}

---Two convolutions on a residual path, with the embedding of the time and the class added between them.
local Block = nn.Module:extend "Block"

function Block:init(width)
  self.first = nn.Sequential { nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, width, 3, { padding = 1 }) }
  self.shift = nn.Linear(EMBEDDING, width)
  self.second = nn.Sequential { nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, width, 3, { padding = 1 }) }
end

function Block:forward(x, embedding)
  return x + self.second(self.first(x) + self.shift(embedding):reshape { #x, -1, 1, 1 })
end

---Works at a half and at a quarter of the image's size.
local UNet = nn.Module:extend "UNet"

function UNet:init()
  local twofold = { stride = 2, padding = 1 }
  self.time, self.class = nn.Linear(FREQUENCIES, EMBEDDING), nn.Embedding(CLASSES, EMBEDDING)
  self.embed = nn.Sequential { nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU() }
  self.enter, self.down = nn.Conv2d(1, WIDTH, 4, twofold), nn.Conv2d(WIDTH, 2 * WIDTH, 4, twofold)
  self.blocks = { Block(WIDTH), Block(2 * WIDTH), Block(2 * WIDTH), Block(WIDTH) }
  self.up, self.leave = nn.ConvTranspose2d(2 * WIDTH, WIDTH, 4, twofold), nn.ConvTranspose2d(WIDTH, 1, 4, twofold)
  nn.init.zeros(self.leave.weight)
end

---From images `[N, 1, H, W]`, their angles `[N, 1, 1, 1]` and their classes `[N]`, to velocities `[N, 1, H, W]`.
function UNet:forward(noisy, angles, labels)
  local waves = (angles:reshape { -1, 1 } * oa.arange(FREQUENCIES)):cos()
  local embedding = self.embed(self.time(waves) + self.class(labels))
  local half = self.blocks[1](self.enter(noisy), embedding)
  local quarter = self.blocks[3](self.blocks[2](self.down(half), embedding), embedding)
  return self.leave(self.blocks[4](half + self.up(quarter), embedding))
end

local function lossOf(model, images, labels)
  local angles, noise = oa.rand { #images, 1, 1, 1 } * math.pi / 2, oa.randN(images:shape())
  local cos, sin = angles:cos(), angles:sin()
  return oa.mseLoss(model(cos * images + sin * noise, angles, labels), cos * noise - sin * images)
end

local function sample(model, labels, height, width, steps)
  local x, turn = oa.randN { #labels, 1, height, width }, math.pi / 2 / steps
  for step = steps, 1, -1 do
    x = math.cos(turn) * x - math.sin(turn) * model(x, oa.full({ #x, 1, 1, 1 }, step * turn), labels)
  end
  return x
end

cli.run(command, function(flags)
  pictures.checkNew(flags)
  device.select(flags)
  local training = dataset.read(flags.data, "train")
  local height, width = training[1]:size(1), training[1]:size(2)
  if height % 4 ~= 0 or width % 4 ~= 0 then
    cli.fail("4 must divide the images' sides, got %d by %d", height, width)
  end
  oa.setRngSeed(flags.seed)
  local model = UNet()
  print(("U-Net: %d parameters on %s, %d images"):format(model:parameterCount(), oa.device(), #training[1]))

  local optimizer = optim.Adam(model:parameters(), { betas = { 0.9, 0.99 } })
  local average = optim.EMA(model, { decay = 0.98 })
  local curve, stoppedAt = train(model, optimizer, training, flags, "squared error", function(images, labels)
    return lossOf(model, dataset.prepare(images), labels)
  end, function() average:update() end)
  local images = oa.noGrad(sample, average, oa.arange(8 * CLASSES) % CLASSES, height, width, flags.samplingSteps)
  if images:isFinite():all():scalar() == 0 then
    cli.fail "the model's outputs are not finite; try a lower --lr"
  end
  oa.plot.images(images, { columns = CLASSES, range = { -1, 1 } }):save(flags.out)
  pictures.show(curve, flags)
  stop.report(flags.out, stoppedAt)
end)
