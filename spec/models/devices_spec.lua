-- Every ready-made model on every device but the CPU, against the CPU.
local oa = require "oa"
local support = require "spec.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local models = oa.models

local STEPS, CLASSES, BATCH, CONTEXT = 6, 7, 4, 9
local TOLERANCE = 1e-4

local function randomIds(shape)
  return (oa.rand(shape) * CLASSES):cast "i32"
end

local function languageLoss(model)
  return oa.crossEntropy(model(randomIds { BATCH, CONTEXT }), randomIds { BATCH, CONTEXT })
end

local function classifierLoss(shape)
  return function(model) return oa.crossEntropy(model(oa.randN(shape)), randomIds { BATCH }) end
end

local function languageModel(config)
  config.vocabulary, config.width, config.blocks = CLASSES, 8, 2
  return { config = config, loss = languageLoss }
end

local IMAGES = { BATCH, 1, 8, 8 }

-- Each loss draws its own batch, so the devices' generators are compared too.
local CASES = {
  GPT = languageModel { context = CONTEXT, heads = 2, dropout = 0.1 },
  GPT2 = languageModel { context = CONTEXT, heads = 2 },
  Llama = languageModel { context = CONTEXT, heads = 2, kvHeads = 1, hidden = 12 },
  MoEGPT = languageModel { context = CONTEXT, heads = 2, rotary = true, dropout = 0.1 },
  Mamba = languageModel { dState = 8, dropout = 0.1 },
  RNN = languageModel { dropout = 0.1 },
  GRU = languageModel { dropout = 0.1 },
  LSTM = languageModel { dropout = 0.1 },
  MLP = {
    config = { inputs = 5, outputs = CLASSES, hidden = { 9 }, dropout = 0.1 },
    loss = classifierLoss { BATCH, 5 },
  },
  CNN = {
    config = { size = 8, classes = CLASSES, widths = { 3, 4 }, hidden = { 9 }, batchNorm = true },
    loss = classifierLoss(IMAGES),
  },
  ResNet = { config = { classes = CLASSES, widths = { 3, 4 } }, loss = classifierLoss(IMAGES) },
  VQVAE = {
    config = { hidden = 4, codes = 5, width = 3 },
    loss = function(model) return (model:loss(oa.rand(IMAGES))) end,
  },
}

local function newRun(name, device, seed)
  oa.setDevice(device)
  oa.setRngSeed(seed)
  local model = models[name](CASES[name].config)
  -- With the default eps, Adam would blow up the rounding noise in a gradient that is zero by symmetry.
  return { model = model, optimizer = oa.optim.AdamW(model:parameters(), { lr = 2e-2, eps = 1e-4 }) }
end

local function trainStep(name, run)
  run.optimizer:zeroGrad()
  local loss = CASES[name].loss(run.model)
  assert.equal(oa.device(), loss:device())
  loss:backward()
  oa.optim.clipGradNorm(run.model:parameters(), 1)
  run.optimizer:step()
  return loss:scalar()
end

local function train(name, run)
  local losses = {}
  for step = 1, STEPS do
    losses[step] = oa.scope(trainStep, name, run)
  end
  return losses
end

local function describeModel(name, device)
  it("trains with the CPU's losses from one seed", function()
    support.assertClose(train(name, newRun(name, "cpu", 1)), train(name, newRun(name, device, 1)), TOLERANCE)
  end)

  for _, move in ipairs { { from = "cpu", to = device }, { from = device, to = "cpu" } } do
    it(("continues on %s from a checkpoint of %s"):format(move.to, move.from), function()
      local path = support.temporaryFolder() .. "/run.safetensors"
      local first = newRun(name, move.from, 1)
      train(name, first)
      oa.saveCheckpoint(path, first)
      local weights, losses = freeze(first.model:stateDict()), train(name, first)

      local second = newRun(name, move.to, 2)
      oa.loadCheckpoint(path, second)
      assert.same(weights, freeze(second.model:stateDict()))
      support.assertClose(losses, train(name, second), TOLERANCE)
    end)
  end

  if CASES[name].loss == languageLoss then
    it("samples the CPU's tokens", function()
      local function sampleOn(where) return newRun(name, where, 1).model:generate({ 1, 2, 3 }, { tokens = 12 }) end
      assert.same(sampleOn "cpu", sampleOn(device))
    end)
  end
end

for _, device in ipairs(oa.devices()) do
  for _, name in ipairs(device.name ~= "cpu" and require("oa.options").sortedKeys(CASES) or {}) do
    describe(("models.%s on %s"):format(name, device.name), function()
      after_each(function() oa.setDevice "cpu" end)
      describeModel(name, device.name)
    end)
  end
end
