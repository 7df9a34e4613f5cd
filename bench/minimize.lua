-- A step that lowers any loss, on a few batches in turn. minimize.py is its twin.
local oa = require "oa"

local BATCHES = 16

---@param optimizer oa.optim.Optimizer
---@param prepare fun(fn: function): function `oa.capture`, or a function that returns its argument
---@param randomBatch fun(): oa.Matrix[]
---@param lossOf fun(...: oa.Matrix): oa.Matrix from the matrices of a batch
---@param afterUpdate? function
---@return fun(): number step
return function(optimizer, prepare, randomBatch, lossOf, afterUpdate)
  local batches, taken = {}, 0
  for i = 1, BATCHES do batches[i] = randomBatch() end

  local train = prepare(function(...)
    optimizer:zeroGrad()
    local loss = lossOf(...)
    loss:backward()
    optimizer:step()
    if afterUpdate then afterUpdate() end
    return loss
  end)

  local function trainAndRead(batch) return train(table.unpack(batch)):scalar() end

  return function()
    taken = taken + 1
    return oa.scope(trainAndRead, batches[taken % BATCHES + 1])
  end
end
