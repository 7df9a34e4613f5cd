-- Trains a classifier on Fashion-MNIST, which Debian packages as dataset-fashion-mnist.
--
--   oa-lua examples/train_fashion.lua

local oa = require "oa"
local cli, data, models, nn, optim = oa.cli, oa.data, oa.models, oa.nn, oa.optim
local dataset = dofile(arg[0]:match "^(.-)[^/]*$" .. "fashion/dataset.lua")

local CLASSES = 10
local WARMUP_SHARE = 0.1

local command = {
  summary = "Trains an image classifier, then reports its accuracy on the test set, which it uses for nothing else.",
  flags = {
    dataset.flag,
    { name = "model", choices = { "cnn", "mlp", "resnet" }, default = "cnn", help = "the architecture" },
    { name = "device", placeholder = "NAME", default = "cpu", help = "where to compute" },
    { name = "threads", type = "count", help = "CPU threads (default: one per core)" },
    { name = "epochs", type = "count", default = 3, help = "passes over the training set" },
    { name = "batch", type = "count", default = 64, help = "images per step" },
    { name = "lr", type = "positive", default = 2e-3, help = "peak learning rate; it then falls in a line to 0" },
    { name = "weightDecay", type = "nonNegative", default = 0.05, help = "AdamW's" },
    { name = "seed", type = "integer", default = 1337, help = "for the weights and the order of the images" },
  },
}

---Each takes the height and the width of the images.
---@type table<string, fun(height: integer, width: integer): oa.nn.Module>
local architectures = {
  cnn = function(height, width)
    return models.CNN { size = { height, width }, classes = CLASSES, batchNorm = true }
  end,
  mlp = function(height, width)
    return nn.Sequential { nn.Flatten(), models.MLP { inputs = height * width, hidden = { 256 }, outputs = CLASSES } }
  end,
  resnet = function()
    return models.ResNet { classes = CLASSES }
  end,
}

---@param model oa.nn.Module
---@param set oa.Matrix[]
---@param flags table<string, any>
local function train(model, set, flags)
  local stepsPerEpoch = math.ceil(#set[1] / flags.batch)
  local steps, step = flags.epochs * stepsPerEpoch, 0
  local optimizer = optim.AdamW(model:parameters(), { lr = flags.lr, weightDecay = flags.weightDecay })
  local schedule = optim.linearSchedule(flags.lr, steps, { warmup = math.floor(WARMUP_SHARE * steps) })
  local progress = cli.progress(steps, { unit = "images", perStep = flags.batch })

  ---@param nextBatch function called here, so that the step's scope releases the batch too
  ---@return number loss
  local function trainStep(nextBatch)
    local images, labels = nextBatch()
    step = step + 1
    optimizer:setLr(schedule(step))
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(dataset.prepare(images)), labels)
    loss:backward()
    optimizer:step()
    return loss:scalar()
  end

  for epoch = 1, flags.epochs do
    local nextBatch, total = data.batches(set, flags.batch, { shuffle = true }), 0
    for _ = 1, stepsPerEpoch do
      local loss = oa.scope(trainStep, nextBatch)
      if loss - loss ~= 0 then
        cli.fail("the loss is not finite at step %d; try a lower --lr", step)
      end
      total = total + loss
      progress:update(step, ("loss %.4f"):format(loss))
    end
    progress:log(("epoch %d: training loss %.4f"):format(epoch, total / stepsPerEpoch))
  end
end

---@param model oa.nn.Module
---@param set oa.Matrix[]
---@param batch integer
---@return integer
local function countCorrect(model, set, batch)
  local function countIn(images, labels)
    return oa.categoricalAccuracyCount(model(dataset.prepare(images)), labels):scalar()
  end
  local correct = 0
  for images, labels in data.batches(set, batch) do
    correct = correct + oa.noGrad(oa.scope, countIn, images, labels)
  end
  return correct
end

cli.run(command, function(flags)
  local startedAt = oa.clock()
  oa.setDevice(flags.device)
  if flags.threads then
    oa.setThreads(flags.threads)
  end
  local training, test = dataset.read(flags.data, "train"), dataset.read(flags.data, "t10k")
  oa.setRngSeed(flags.seed)
  local model = architectures[flags.model](training[1]:size(1), training[1]:size(2))
  print(("%s: %d parameters on %s, %d images"):format(flags.model, model:parameterCount(), oa.device(), #training[1]))

  train(model, training, flags)
  local correct, count = countCorrect(model:eval(), test, flags.batch), #test[1]
  local seconds = oa.clock() - startedAt
  print(("Test accuracy %.2f%% (%d of %d) after %.0f s"):format(100 * correct / count, correct, count, seconds))
end)
