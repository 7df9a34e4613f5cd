local oa = require "oa"
local trainingStep = require "bench.training"

local model = oa.models.Mamba { vocabulary = 256, width = 32, blocks = 1, dState = 32, headDim = 16 }

return trainingStep(model, { batch = 64, context = 16, vocabulary = 256 })
