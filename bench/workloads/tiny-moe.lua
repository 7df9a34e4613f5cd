local shape = { batch = 64, context = 16, vocabulary = 256, width = 32, hidden = 16, blocks = 1, heads = 1 }
local Gpt = require "bench.gpt"
local nn = require("oa").nn
local trainingStep = require "bench.training"

local model = Gpt(shape)
for _, block in ipairs(model.blocks) do
  block.mlp = nn.Sequential { nn.LayerNorm(shape.width), nn.MoE(shape.width, shape.hidden, 4, { topK = 2 }) }
end
return trainingStep(model, shape)
