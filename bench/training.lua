-- The step that trains a classifier or a language model. training.py is its twin.
local oa = require "oa"
local minimize = require "bench.minimize"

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
  local function randomBatch() return { randomInputs(), randomIds() } end
  local function lossOf(inputs, labels) return oa.crossEntropy(model(inputs), labels) end

  local step = minimize(oa.optim.AdamW(model:parameters(), { lr = 1e-3 }), prepare, randomBatch, lossOf)
  return step, PASSES * shape.batch * (shape.context or 1) * forwardWork
end
