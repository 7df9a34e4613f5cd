-- The training step that the training workloads time. training.py is its twin.
local oa = require "oa"

local BATCHES = 16

---@param model table from [B, S] ids to [B, S, vocabulary] logits, or from images to [B, classes]
---@param shape { batch: integer, context?: integer, vocabulary?: integer, image?: integer[], classes?: integer }
---@return fun(): number step
return function(model, shape)
  local function randomIds()
    return (oa.rand { shape.batch, shape.context } * (shape.vocabulary or shape.classes)):cast("i32")
  end
  local function randomInputs()
    return shape.image and oa.rand { shape.batch, table.unpack(shape.image) } or randomIds()
  end
  local batches, taken = {}, 0
  for i = 1, BATCHES do batches[i] = { inputs = randomInputs(), labels = randomIds() } end
  local optimizer = oa.optim.AdamW(model:parameters(), { lr = 1e-3 })

  local function train(batch)
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(batch.inputs), batch.labels)
    loss:backward()
    optimizer:step()
    return loss:scalar()
  end

  return function()
    taken = taken + 1
    return oa.scope(train, batches[taken % BATCHES + 1])
  end
end
