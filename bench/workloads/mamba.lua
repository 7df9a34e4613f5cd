-- Trains a Mamba-3 language model.
local oa = require "oa"
local trainingStep = require "bench.training"

return function(shape, prepare)
  local model = oa.models.Mamba {
    vocabulary = shape.vocabulary,
    width = shape.width,
    blocks = shape.blocks,
    dState = shape.state,
    headDim = shape.head,
  }
  local inner = 2 * shape.width
  local projected = 2 * inner + 2 * shape.state + 3 * inner // shape.head + shape.state // 4
  local blockWork = shape.width * (projected + inner) + 2 * inner * shape.state -- the state is updated and read
  return trainingStep(model, shape, prepare, shape.blocks * blockWork + shape.width * shape.vocabulary)
end
