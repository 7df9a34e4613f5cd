-- The training step that the training workloads time. training.py is its twin.
local oa = require "oa"

local BATCHES = 16
local PASSES = 3 -- each product of the forward pass has two in the backward pass

---@param model table from [B, S] ids to [B, S, vocabulary] logits, or from images to [B, classes]
---@param shape bench.Shape
---@param prepare fun(fn: function): function `oa.capture`, or a function that returns its argument
---@param forwardWork number multiply-adds for one token or image
---@return fun(): number step
---@return number multiplyAdds
return function(model, shape, prepare, forwardWork)
  local function randomIds()
    return (oa.rand { shape.batch, shape.context } * (shape.vocabulary or shape.classes)):cast("i32")
  end
  local function randomInputs()
    return shape.side and oa.rand { shape.batch, 1, shape.side, shape.side } or randomIds()
  end
  local batches, taken = {}, 0
  for i = 1, BATCHES do batches[i] = { inputs = randomInputs(), labels = randomIds() } end
  local optimizer = oa.optim.AdamW(model:parameters(), { lr = 1e-3 })

  local train = prepare(function(inputs, labels)
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(inputs), labels)
    loss:backward()
    optimizer:step()
    return loss
  end)

  local function trainAndRead(batch) return train(batch.inputs, batch.labels):scalar() end

  local function step()
    taken = taken + 1
    return oa.scope(trainAndRead, batches[taken % BATCHES + 1])
  end
  return step, PASSES * shape.batch * (shape.context or 1) * forwardWork
end
