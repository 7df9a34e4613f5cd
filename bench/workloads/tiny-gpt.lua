local shape = { batch = 64, context = 16, vocabulary = 256, width = 32, hidden = 64, blocks = 1, heads = 1 }
local Gpt = require "bench.gpt"
local trainingStep = require "bench.training"

return trainingStep(Gpt(shape), shape)
