-- Trains a VQ-VAE on Fashion-MNIST, and draws test images beside their reconstructions.
--
--   oa-lua examples/train_vqvae.lua

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim
local dataset = dofile(arg[0]:match "^(.-)[^/]*$" .. "fashion/dataset.lua")

local WARMUP_SHARE = 0.05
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
---@param flags table<string, any>
local function train(model, images, flags)
  local stepsPerEpoch = math.ceil(#images / flags.batch)
  local steps, step = flags.epochs * stepsPerEpoch, 0
  local optimizer = optim.Adam(model:parameters(), { lr = flags.lr })
  local schedule = optim.linearSchedule(flags.lr, steps, { warmup = math.floor(WARMUP_SHARE * steps) })
  local progress = cli.progress(steps, { unit = "images", perStep = flags.batch })

  ---@param nextBatch function
  ---@return number squaredError
  local function trainStep(nextBatch)
    optimizer:zeroGrad()
    local loss, squaredError = model:loss(dataset.prepare(nextBatch()))
    loss:backward()
    optimizer:step()
    return squaredError:scalar()
  end

  for epoch = 1, flags.epochs do
    local nextBatch, total = data.batches({ images }, flags.batch, { shuffle = true }), 0
    for _ = 1, stepsPerEpoch do
      step = step + 1
      optimizer:setLr(schedule(step))
      local squaredError = oa.scope(trainStep, nextBatch)
      if squaredError - squaredError ~= 0 then
        cli.fail("the loss is not finite at step %d; try a lower --lr", step)
      end
      total = total + squaredError
      progress:update(step, ("squared error %.4f"):format(squaredError))
    end
    progress:log(("epoch %d: squared error %.4f"):format(epoch, total / stepsPerEpoch))
  end
end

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

cli.run(command, function(flags)
  oa.setDevice(flags.device)
  if flags.threads then
    oa.setThreads(flags.threads)
  end
  local training, test = dataset.read(flags.data, "train")[1], dataset.read(flags.data, "t10k")[1]
  oa.setRngSeed(flags.seed)
  local model = oa.models.VQVAE { codes = flags.codes }
  print(("VQ-VAE: %d parameters on %s, %d images"):format(model:parameterCount(), oa.device(), #training))

  train(model, training, flags)
  local squaredError, codesUsed = oa.noGrad(evaluate, model:eval(), test, flags.batch)
  print(("Test squared error %.4f, with %d of %d codes in use"):format(squaredError, codesUsed, flags.codes))
  data.savePng(flags.out, oa.noGrad(drawPairs, model, test))
  print("Wrote " .. flags.out)
end)
