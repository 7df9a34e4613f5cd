-- Embeds a sentence with a BERT encoder written from nn layers: the mean of its tokens' last states.
local oa = require "oa"
local nn = oa.nn
local inferenceStep = require "bench.inference"

local POSITIONS, SEGMENTS, NORM = 512, 2, { eps = 1e-12 } -- as in BERT

local Block = nn.Module:extend("Block")

function Block:init(shape)
  self.attention = nn.MultiheadAttention(shape.width, shape.heads)
  self.attentionNorm = nn.LayerNorm(shape.width, NORM)
  self.mlp = nn.Sequential { nn.Linear(shape.width, shape.hidden), nn.GELU(), nn.Linear(shape.hidden, shape.width) }
  self.mlpNorm = nn.LayerNorm(shape.width, NORM)
end

function Block:forward(x)
  x = self.attentionNorm(x + self.attention(x))
  return self.mlpNorm(x + self.mlp(x))
end

local Encoder = nn.Module:extend("Encoder")

function Encoder:init(shape)
  self.tokens = nn.Embedding(shape.vocabulary, shape.width)
  self.positions = nn.Embedding(POSITIONS, shape.width)
  self.segments = nn.Embedding(SEGMENTS, shape.width)
  self.norm = nn.LayerNorm(shape.width, NORM)
  self.blocks = {}
  for i = 1, shape.blocks do self.blocks[i] = Block(shape) end
end

function Encoder:forward(ids)
  local segments = oa.zeros(ids:shape(), "i32")
  local x = self.norm(self.tokens(ids) + self.segments(segments) + self.positions(oa.arange(ids:size(1))))
  for _, block in ipairs(self.blocks) do x = block(x) end
  return x:reduceMean(1)
end

return function(shape, prepare)
  local ids = (oa.rand { shape.batch, shape.context } * shape.vocabulary):cast("i32")
  local work = shape.blocks * shape.width * (4 * shape.width + 2 * shape.context + 2 * shape.hidden)
  return inferenceStep(Encoder(shape), prepare, ids), shape.batch * shape.context * work
end
