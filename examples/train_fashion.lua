-- Trains a classifier on Fashion-MNIST, which Debian packages as dataset-fashion-mnist.
--
--   oa-lua examples/train_fashion.lua

local oa = require "oa"
local cli, data, models, nn, optim = oa.cli, oa.data, oa.models, oa.nn, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local dataset, runEpochs = dofile(folder .. "fashion/dataset.lua"), dofile(folder .. "common/epochs.lua")
local device, pictures = dofile(folder .. "common/device.lua"), dofile(folder .. "common/pictures.lua")
local stop = dofile(folder .. "common/stop.lua")

local CLASSES = 10

local command = {
  summary = "Trains an image classifier, then reports its accuracy on the test set, which it uses for nothing else.",
  flags = {
    dataset.flag,
    { name = "model", choices = { "cnn", "mlp", "resnet" }, default = "cnn", help = "the architecture" },
    pictures.flag,
    device.flag,
    device.threadsFlag,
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
---@param batch integer
---@return integer
local function countCorrect(model, set, batch)
  local function countIn(images, labels)
    local logits = model(dataset.prepare(images))
    if logits:isFinite():all():scalar() == 0 then -- The last update came after the last loss.
      cli.fail "the model's outputs are not finite; try a lower --lr"
    end
    return oa.categoricalAccuracyCount(logits, labels):scalar()
  end
  local correct = 0
  for images, labels in data.batches(set, batch) do
    correct = correct + oa.noGrad(oa.scope, countIn, images, labels)
  end
  return correct
end

cli.run(command, function(flags)
  local startedAt = oa.clock()
  pictures.check(flags, "plot")
  device.select(flags)
  local training, test = dataset.read(flags.data, "train"), dataset.read(flags.data, "t10k")
  oa.setRngSeed(flags.seed)
  local model = architectures[flags.model](training[1]:size(1), training[1]:size(2))
  print(("%s: %d parameters on %s, %d images"):format(flags.model, model:parameterCount(), oa.device(), #training[1]))

  local optimizer = optim.AdamW(model:parameters(), { lr = flags.lr, weightDecay = flags.weightDecay })
  local curve, stoppedAt = runEpochs(model, optimizer, training, flags, "training loss", function(images, labels)
    return oa.crossEntropy(model(dataset.prepare(images)), labels)
  end)
  pictures.show(curve, flags)
  model:eval()
  local correct, count = countCorrect(model, test, flags.batch), #test[1]
  local seconds = oa.clock() - startedAt
  print(("Test accuracy %.2f%% (%d of %d) after %.0f s"):format(100 * correct / count, correct, count, seconds))
  if stoppedAt then
    stop.exit("Stopped at step %d", stoppedAt)
  end
end)
