local oa = require "oa"
local trainingStep = require "bench.training"

local model = oa.models.GRU { vocabulary = 256, width = 32, hidden = 64 }

return trainingStep(model, { batch = 64, context = 16, vocabulary = 256 })
