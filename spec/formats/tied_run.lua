-- A run with a tied weight, whose arithmetic is exact, so that it ends in the same state on every device. The fixture
-- was written by: build/oa-lua -e 'local run = require "spec.formats.tied_run"; run.save("vulkan", run.FIXTURE)'
local oa = require "oa"
local nn = oa.nn

local run = { FIXTURE = "spec/fixtures/files/saved-on-vulkan.safetensors" }

function run.new()
  local model = nn.Sequential { nn.Linear(2, 2, { bias = false }), nn.Linear(2, 2, { bias = false }) }
  model[2].weight = model[1].weight
  return { model = model, optimizer = oa.optim.SGD(model:parameters(), { lr = 0.25, momentum = 0.5 }) }
end

function run.step(objects)
  objects.optimizer:zeroGrad()
  objects.model(oa.matrix { { 1, 0 } }:to(objects.model[1].weight:device())):sum():backward()
  objects.optimizer:step()
end

---Saves after one step from the identity, with a view and a matrix of halves among the plain values.
function run.save(device, path)
  local entries = run.new()
  entries.model:loadStateDict { ["0.weight"] = oa.eye(2) }
  entries.model:to(device)
  run.step(entries)
  local weight = entries.model[2].weight
  assert(weight:device():find(device, 1, true))
  entries.turned, entries.halves = weight:detach():transpose(), weight:detach():cast "bf16"
  oa.setRngSeed(1)
  oa.saveCheckpoint(path, entries)
end

return run
