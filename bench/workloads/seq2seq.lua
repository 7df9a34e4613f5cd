-- Trains the encoder and decoder of examples/train_seq2seq.lua on padded batches.
local oa = require "oa"
local minimize = require "bench.minimize"
local nn = oa.nn

local PAD = 0

local Translator = nn.Module:extend "Translator"

function Translator:init(shape)
  local width, heads = shape.width, shape.heads
  self.tokens, self.positions = nn.Embedding(shape.vocabulary, width), nn.Embedding(shape.source, width)
  self.encoder = { nn.TransformerBlock(width, heads), nn.TransformerBlock(width, heads) }
  self.norm, self.decoder = nn.LayerNorm(width), nn.TransformerDecoderBlock(width, heads)
  self.head = nn.Sequential { nn.LayerNorm(width), nn.Linear(width, shape.vocabulary) }
end

function Translator:embed(ids) return self.tokens(ids) + self.positions(oa.arange(ids:size(1))) end

function Translator:forward(sources, written)
  local x, padding = self:embed(sources), sources:eq(PAD)
  for _, block in ipairs(self.encoder) do x = block(x, { keyPadding = padding }) end
  return self.head(self.decoder(self:embed(written), self.norm(x), { memoryPadding = padding }))
end

return function(shape, prepare)
  local model = Translator(shape)
  local function padded(length)
    local isPast = oa.arange(length):ge(oa.randInt(length // 4, length + 1, { shape.batch, 1 }))
    return oa.randInt(1, shape.vocabulary, { shape.batch, length }):maskedFill(isPast, PAD)
  end
  local function randomBatch() return { padded(shape.source), padded(shape.target) } end

  return minimize(oa.optim.Adam(model:parameters()), prepare, randomBatch, function(sources, targets)
    local logits = model(sources, targets[{ {}, { 0, -1 } }])
    return oa.crossEntropy(logits, targets[{ {}, { 1 } }], { ignoreIndex = PAD })
  end)
end
