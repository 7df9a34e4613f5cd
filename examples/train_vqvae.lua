-- Trains a VQ-VAE on Fashion-MNIST, and draws test images beside their reconstructions.
--
--   oa-lua examples/train_vqvae.lua

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local dataset, train = dofile(folder .. "fashion/dataset.lua"), dofile(folder .. "common/epochs.lua")
local device, pictures = dofile(folder .. "common/device.lua"), dofile(folder .. "common/pictures.lua")
local divergence, stop = dofile(folder .. "common/divergence.lua"), dofile(folder .. "common/stop.lua")

local PICTURE_ROWS, PAIRS_PER_ROW = 8, 6

local command = {
  summary = "Trains a VQ-VAE, then writes a picture of test images, each with its reconstruction on its right.",
  flags = {
    dataset.flag,
    { name = "out", placeholder = "FILE", default = "vqvae.png", help = "the picture to write, as .png or .svg" },
    pictures.flag,
    device.flag,
    device.threadsFlag,
    { name = "epochs", type = "count", default = 4, help = "passes over the training set" },
    { name = "batch", type = "count", default = 64, help = "images per step" },
    { name = "lr", type = "positive", default = 3e-3, help = "peak learning rate; it then falls in a line to 0" },
    { name = "codes", type = "count", default = 128, help = "the size of the codebook" },
    { name = "seed", type = "integer", default = 1337, help = "for the weights and the order of the images" },
  },
}

---@param model oa.models.VQVAE
---@param images oa.Matrix
---@param batch integer
---@return number squaredError the mean over all pixels
---@return integer codesUsed
local function evaluate(model, images, batch)
  local total, uses = 0, oa.zeros({ model.config.codes }, "i32")
  local function tally(bytes)
    local originals = dataset.prepare(bytes)
    local reconstructions, ids = model(originals)
    total = total + oa.mseLoss(reconstructions, originals):scalar() * #bytes
    uses:addInPlace(ids:flatten():bincount { minLength = #uses })
  end
  for bytes in data.batches({ images }, batch) do
    oa.scope(tally, bytes)
  end
  return total / #images, uses:gt(0):reduceSum():scalar()
end

---@param model oa.models.VQVAE
---@param images oa.Matrix
---@return oa.plot.Figure
local function drawPairs(model, images)
  local originals = dataset.prepare(images:subscript { { 0, PICTURE_ROWS * PAIRS_PER_ROW } })
  local sideBySide = oa.concat({ originals, (model(originals)) }, 3)
  return oa.plot.images(sideBySide, { columns = PAIRS_PER_ROW, range = { -1, 1 } })
end

cli.run(command, function(flags)
  pictures.check(flags, "out")
  pictures.check(flags, "plot")
  device.select(flags)
  local training, test = dataset.read(flags.data, "train"), dataset.read(flags.data, "t10k")[1]
  oa.setRngSeed(flags.seed)
  local model = oa.models.VQVAE { codes = flags.codes }
  print(("VQ-VAE: %d parameters on %s, %d images"):format(model:parameterCount(), oa.device(), #training[1]))

  local optimizer = optim.Adam(model:parameters())
  local function errorOnPicture()
    return (oa.noGrad(evaluate, model:eval(), test:subscript { { 0, PICTURE_ROWS * PAIRS_PER_ROW } }, flags.batch))
  end
  local atStart = errorOnPicture()
  model:train()
  local curve, stoppedAt = train(model, optimizer, { training[1] }, flags, "squared error", function(images)
    return model:loss(dataset.prepare(images))
  end)
  local lastStep = stoppedAt or flags.epochs * math.ceil(#training[1] / flags.batch)
  divergence.check(lastStep, errorOnPicture(), atStart, true)
  oa.noGrad(drawPairs, model, test):save(flags.out)
  pictures.show(curve, flags)
  local squaredError, codesUsed = oa.noGrad(evaluate, model, test, flags.batch)
  print(("Test squared error %.4f, with %d of %d codes in use"):format(squaredError, codesUsed, flags.codes))
  stop.report(flags.out, stoppedAt)
end)
