local shape = { batch = 12, context = 64, vocabulary = 65, width = 128, hidden = 512, blocks = 4, heads = 4 }
local Gpt = require "bench.gpt"
local trainingStep = require "bench.training"

return trainingStep(Gpt(shape), shape)
