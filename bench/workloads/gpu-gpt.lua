local shape = { batch = 64, context = 256, vocabulary = 65, width = 384, hidden = 1536, blocks = 6, heads = 6 }
local Gpt = require "bench.gpt"
local trainingStep = require "bench.training"

return trainingStep(Gpt(shape), shape)
