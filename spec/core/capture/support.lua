-- Helpers for the specs of oa.capture.
local assert = require "luassert"
local oa = require "oa"

local support = setmetatable({}, { __index = require "spec.core.support" })

---Captures `fn`. The second result tells how often it has been recorded.
function support.counted(fn)
  local step = oa.capture(fn)
  return step, function() return (step:recordings()) end
end

function support.unchanged(fn) return fn end

---Runs `scenario(wrap)` as it is and captured, which must give the very same values.
function support.assertAsEager(scenario)
  assert.same(scenario(support.unchanged), scenario(oa.capture))
end

---Calls the step in the thinnest slices. Returns their number, and the results.
function support.inSlices(step, between, ...)
  step:start(...)
  local function continue(count, finished, ...)
    if finished then return count, ... end
    if between then between() end
    return continue(count + 1, step:resume(0))
  end
  return continue(1, step:resume(0))
end

---A small classifier with dropout, its optimizer, and a training step.
function support.training(Optimizer, settings)
  local nn = oa.nn
  oa.setRngSeed(5)
  local model = nn.Sequential { nn.Linear(6, 9), nn.GELU(), nn.Dropout(0.3), nn.Linear(9, 3) }
  local optimizer = (Optimizer or oa.optim.AdamW)(model:parameters(), settings or { lr = 0.01 })
  return function(x, labels)
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(x), labels)
    loss:backward()
    oa.optim.clipGradNorm(model:parameters(), 0.5)
    optimizer:step()
    return loss
  end, model, optimizer
end

function support.batch()
  return oa.randN { 5, 6 }, (oa.rand { 5 } * 3):cast "i32"
end

return support
