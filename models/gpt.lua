-- A decoder-only transformer in the manner of GPT-2.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn
local Transformer = models.Transformer

local WEIGHT_DEVIATION = 0.02

---@class oa.models.GPTConfig
---@field vocabulary integer the number of tokens
---@field context? integer the longest sequence
---@field width? integer
---@field blocks? integer
---@field heads? integer
---@field kvHeads? integer `heads` by default
---@field hidden? integer the feed-forward width, `4·width` by default
---@field dropout? number on the embeddings and on what each half of a block adds
---@field bias? boolean in the blocks and the norms
---@field rotary? boolean rotary positions instead of learned ones
---@field tied? boolean whether the head shares the token embedding's weight

---A decoder-only transformer to train from the start.
---@class oa.models.GPT: oa.models.Transformer
local GPT = Transformer:extend "GPT"

GPT.schema = {
  vocabulary = check.required(check.count()),
  context = check.count(64),
  width = check.count(128),
  blocks = check.count(4),
  heads = check.count(4),
  kvHeads = check.count(),
  hidden = check.count(),
  dropout = check.fraction(0),
  bias = check.boolean(false),
  rotary = check.boolean(false),
  tied = check.boolean(true),
}

---A subclass may give each block another feed-forward layer. Its last weight starts smaller than the others.
---@return oa.nn.Module? layer nil for the usual one
---@return oa.Matrix? lastWeight
function GPT:newFeedForward() end

---Normal weights and zero biases. The projections into the residual stream start smaller, so that its variance does not
---grow with depth.
---@param model oa.models.GPT
---@param projections table<oa.Matrix, true>
local function initialize(model, projections)
  for name, parameter in model:namedParameters() do
    if name:find "bias$" then
      parameter:assign(0)
    elseif #parameter:shape() > 1 then
      local deviation = WEIGHT_DEVIATION / (projections[parameter] and math.sqrt(2 * #model.blocks) or 1)
      parameter:assign(oa.philoxNormal(parameter, 0, deviation))
    end
  end
end

---@param given oa.models.GPTConfig
function GPT:init(given)
  local config = self:configure(given)
  self.tokens = nn.Embedding(config.vocabulary, config.width)
  if not config.rotary then
    self.positions = nn.Embedding(config.context, config.width)
  end
  self.dropout = nn.Dropout(config.dropout)
  self.blocks = {}
  local projections = {}
  for index = 1, config.blocks do
    local feedForward, lastWeight = self:newFeedForward()
    local block = nn.TransformerBlock(config.width, config.heads, {
      causal = true,
      kvHeads = config.kvHeads,
      feedForward = feedForward,
      hidden = not feedForward and config.hidden or nil,
      dropout = config.dropout,
      bias = config.bias,
      rotary = config.rotary,
    })
    self.blocks[index] = block
    projections[block.self_attn.out_proj.weight] = true
    projections[lastWeight or block.linear2.weight] = true
  end
  self.norm = nn.LayerNorm(config.width, { bias = config.bias })
  self.head = nn.Linear(config.width, config.vocabulary, { bias = false })
  if config.tied then
    self.head.weight = self.tokens.weight
  end
  oa.noGrad(oa.scope, initialize, self, projections)
end

---@protected
---@param ids oa.Matrix `[B, S]`
---@param start oa.models.Position
---@param caches? oa.nn.KVCache[]
---@return oa.Matrix features `[B, S, width]`
function GPT:features(ids, start, caches)
  local x = self.tokens(ids)
  if self.positions then
    x = x + Transformer.positionRows(self.positions, ids, start)
  end
  x = self.dropout(x)
  for index, block in ipairs(self.blocks) do
    x = block(x, caches and { cache = caches[index] })
  end
  return x
end

---@protected
---@param features oa.Matrix
---@return oa.Matrix
function GPT:logits(features)
  return self.head(self.norm(features))
end

models.register("gpt", GPT)

return GPT
