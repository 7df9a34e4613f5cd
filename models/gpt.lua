-- A decoder-only transformer in the manner of GPT-2.

local oa = require "oa"
local Transformer = require "oa.models.transformer"
local nn = require "oa.nn"
local options = require "oa.options"

local WEIGHT_DEVIATION = 0.02

---@class oa.models.GPTConfig
---@field vocabulary integer
---@field context? integer the longest sequence
---@field width? integer
---@field blocks? integer
---@field heads? integer
---@field kvHeads? integer
---@field hidden? integer the feed-forward width, `4·width` by default
---@field dropout? number
---@field bias? boolean
---@field rotary? boolean rotary positions instead of learned ones
---@field tied? boolean whether the head shares the token embedding's weight

---@class oa.models.GPT: oa.models.Transformer
local GPT = Transformer:extend "GPT"

GPT.architecture = "gpt"

---The rules of the config, which a subclass may add to.
---@type table<string, oa.options.Rule>
GPT.schema = {
  vocabulary = options.required(options.count()),
  context = options.count(64),
  width = options.count(128),
  blocks = options.count(4),
  heads = options.count(4),
  kvHeads = options.count(),
  hidden = options.count(),
  dropout = options.fraction(0),
  bias = options.boolean(false),
  rotary = options.boolean(false),
  tied = options.boolean(true),
}

---A subclass may give each block another feed-forward layer. The second result is that layer's last weight.
---@protected
---@type fun(self: oa.models.GPT): oa.nn.Module?, oa.Matrix?
GPT.newFeedForward = function() end

---Normal weights and zero biases. The projections into the residual stream start smaller, so that its variance does not
---grow with depth.
---@param model oa.models.GPT
---@param projections table<oa.Matrix, true>
local function initialize(model, projections)
  for name, parameter in pairs(model:namedParameters()) do
    if name:find "bias$" then
      parameter:fillInPlace(0)
    elseif #parameter:shape() > 1 then
      local deviation = WEIGHT_DEVIATION / (projections[parameter] and math.sqrt(2 * #model.blocks) or 1)
      parameter:assign(oa.philoxNormal(parameter, 0, deviation))
    end
  end
end

---@param given oa.models.GPTConfig
function GPT:init(given)
  local config = options.check(self:errorName(), given, self.schema)
  self.config, self.maxPositions = config, config.context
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
---@param ids oa.Matrix
---@param start oa.models.Position
---@param caches? oa.nn.KVCache[]
---@return oa.Matrix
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

return GPT
