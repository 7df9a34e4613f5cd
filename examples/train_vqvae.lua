-- Trains a VQ-VAE on Fashion-MNIST, and draws test images beside their reconstructions.
--
--   oa-lua examples/train_vqvae.lua

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$" .. "fashion/"
local dataset, train = dofile(folder .. "dataset.lua"), dofile(folder .. "epochs.lua")

local PICTURE_ROWS, PAIRS_PER_ROW = 8, 6

local command = {
  summary = "Trains a VQ-VAE, then writes a picture of test images, each with its reconstruction on its right.",
  flags = {
    dataset.flag,
    { name = "out", placeholder = "FILE", default = "vqvae.png", help = "the picture to write" },
    { name = "device", placeholder = "NAME", default = "cpu", help = "where to compute" },
    { name = "threads", type = "count", help = "CPU threads (default: one per core)" },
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
    uses:assign(uses + oa.scatterAddRows(oa.ones({ ids:size() }, "i32"), ids:reshape { -1 }, #uses))
  end
  for bytes in data.batches({ images }, batch) do
    oa.scope(tally, bytes)
  end
  return total / #images, uses:gt(0):reduceSum():scalar()
end

---@param model oa.models.VQVAE
---@param images oa.Matrix
---@return oa.Matrix picture "u8" `[H, W]`
local function drawPairs(model, images)
  local columns = math.min(PAIRS_PER_ROW, #images)
  local rows = math.min(PICTURE_ROWS, math.floor(#images / columns))
  local originals = dataset.prepare(images:subscript { { 0, rows * columns } })
  local sideBySide = oa.concat({ originals, (model(originals)) }, 3)
  local grid = sideBySide:reshape({ rows, columns, images:size(1), -1 }):permute { 0, 2, 1, 3 }
  return ((grid:reshape { rows * images:size(1), -1 } + 1) * 127.5):round():cast "u8"
end

---Fails now rather than after the training, and leaves no trace.
---@param path string
local function checkWritable(path)
  local earlier = io.open(path, "rb")
  local file, problem = io.open(path, "ab")
  if not file then
    return cli.fail("cannot write %s", problem)
  end
  file:close()
  if earlier then
    earlier:close()
  else
    os.remove(path)
  end
end

cli.run(command, function(flags)
  checkWritable(flags.out)
  oa.setDevice(flags.device)
  if flags.threads then
    oa.setThreads(flags.threads)
  end
  local training, test = dataset.read(flags.data, "train"), dataset.read(flags.data, "t10k")[1]
  oa.setRngSeed(flags.seed)
  local model = oa.models.VQVAE { codes = flags.codes }
  print(("VQ-VAE: %d parameters on %s, %d images"):format(model:parameterCount(), oa.device(), #training[1]))

  train(optim.Adam(model:parameters()), { training[1] }, flags, "squared error", function(images)
    return model:loss(dataset.prepare(images))
  end)
  local squaredError, codesUsed = oa.noGrad(evaluate, model:eval(), test, flags.batch)
  print(("Test squared error %.4f, with %d of %d codes in use"):format(squaredError, codesUsed, flags.codes))
  data.savePng(flags.out, oa.noGrad(drawPairs, model, test))
  print("Wrote " .. flags.out)
end)
