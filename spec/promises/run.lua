-- A small training run with everything that a checkpoint holds. Each format version has a checkpoint of it among the
-- fixtures, written once by: build/oa-lua -e 'require "spec.promises.run".save "spec/fixtures/releases/NAME"'
local oa = require "oa"
local nn = oa.nn

local run = {}

function run.new(seed)
  oa.setRngSeed(1)
  local data = { oa.randN { 12, 1, 3, 3 }, oa.arange(12) % 3 }
  oa.setRngSeed(seed)
  local model = nn.Sequential {
    nn.Conv2d(1, 2, 2, { bias = false }), nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(8, 3),
  }
  return {
    model = model,
    optimizer = oa.optim.AdamW(model:parameters(), { lr = 0.05, betas = { 0.8, 0.9 } }),
    loader = oa.data.loader(data, 3, { shuffle = true }),
  }
end

---The losses of the next steps.
function run.train(objects, steps)
  local losses = {}
  for step = 1, steps do
    local x, labels = objects.loader:next()
    objects.optimizer:zeroGrad()
    local loss = oa.crossEntropy(objects.model(x), labels)
    loss:backward()
    objects.optimizer:step()
    losses[step] = loss:scalar()
  end
  return losses
end

run.VALUES = {
  step = 6, rate = 0.1, done = false, bytes = "\255\0", name = "größe", far = math.huge, list = { 1, 2.5 },
}

---Writes STEM.safetensors after six steps, and the losses of the six that follow into STEM.txt.
function run.save(stem)
  local entries = run.new(2)
  run.train(entries, 6)
  for name, value in pairs(run.VALUES) do entries[name] = value end
  oa.saveCheckpoint(stem .. ".safetensors", entries)
  require("spec.support").writeFile(stem .. ".txt", table.concat(run.train(entries, 6), "\n") .. "\n")
end

return run
