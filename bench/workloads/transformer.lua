-- Trains the GPT of bench/gpt.lua.
local Gpt = require "bench.gpt"
local oa = require "oa"
local trainingStep = require "bench.training"

return function(shape, prepare)
  if shape.precision then oa.setMatmulPrecision(shape.precision) end
  return trainingStep(Gpt(shape), shape, prepare, Gpt.work(shape, 2 * shape.width * shape.hidden))
end
