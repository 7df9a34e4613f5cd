-- Trains a language model of one recurrent layer, written from nn layers.
local nn = require "oa.nn"
local trainingStep = require "bench.training"

local GATES = { RNN = 1, GRU = 3 }

local Recurrent = nn.Module:extend("Recurrent")

function Recurrent:init(shape)
  self.tokens = nn.Embedding(shape.vocabulary, shape.width)
  self.layers = nn[shape.cell](shape.width, shape.hidden)
  self.head = nn.Linear(shape.hidden, shape.vocabulary)
end

function Recurrent:forward(ids)
  return self.head((self.layers(self.tokens(ids))))
end

return function(shape, prepare)
  local work = shape.hidden * (GATES[shape.cell] * (shape.width + shape.hidden) + shape.vocabulary)
  return trainingStep(Recurrent(shape), shape, prepare, work)
end
