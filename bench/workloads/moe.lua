-- Trains the GPT of bench/gpt.lua with experts in place of each MLP.
local Gpt = require "bench.gpt"
local nn = require "oa.nn"
local trainingStep = require "bench.training"

return function(shape, prepare)
  local model = Gpt(shape)
  for _, block in ipairs(model.blocks) do
    block.mlp = nn.Sequential {
      nn.LayerNorm(shape.width),
      nn.MoE(shape.width, shape.hidden, shape.experts, { topK = shape.chosen }),
    }
  end
  local mlpWork = shape.width * (shape.experts + shape.chosen * 3 * shape.hidden)
  return trainingStep(model, shape, prepare, Gpt.work(shape, mlpWork))
end
