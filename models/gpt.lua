-- A decoder-only transformer in the manner of GPT-2.

local oa = require "oa"
local LanguageModel = require "oa.models.language"
local nn = require "oa.nn"
local options = require "oa.options"
local raise = require("oa.native").raise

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

local schema = {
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

---@class oa.models.GPT: oa.models.LanguageModel
local GPT = LanguageModel:extend "GPT"

GPT.architecture = "gpt"

---Normal weights and zero biases. The projections into the residual stream start smaller, so that its variance does not
---grow with depth.
---@param model oa.models.GPT
local function initialize(model)
  local deviations = {}
  for _, block in ipairs(model.blocks) do
    deviations[block.self_attn.out_proj.weight] = WEIGHT_DEVIATION / math.sqrt(2 * #model.blocks)
    deviations[block.linear2.weight] = deviations[block.self_attn.out_proj.weight]
  end
  for name, parameter in pairs(model:namedParameters()) do
    if #parameter:shape() == 2 then
      parameter:assign(oa.philoxNormal(parameter, 0, deviations[parameter] or WEIGHT_DEVIATION))
    elseif name:find "bias$" then
      parameter:fillInPlace(0)
    end
  end
end

---@param given oa.models.GPTConfig
function GPT:init(given)
  local config = options.check("models.GPT", given, schema)
  self.config, self.maxPositions = config, config.context
  self.tokens = nn.Embedding(config.vocabulary, config.width)
  if not config.rotary then
    self.positions = nn.Embedding(config.context, config.width)
  end
  self.dropout = nn.Dropout(config.dropout)
  self.blocks = {}
  for index = 1, config.blocks do
    self.blocks[index] = nn.TransformerBlock(config.width, config.heads, {
      causal = true,
      kvHeads = config.kvHeads,
      hidden = config.hidden,
      dropout = config.dropout,
      bias = config.bias,
      rotary = config.rotary,
    })
  end
  self.norm = nn.LayerNorm(config.width, { bias = config.bias })
  self.head = nn.Linear(config.width, config.vocabulary, { bias = false })
  if config.tied then
    self.head.weight = self.tokens.weight
  end
  oa.noGrad(oa.scope, initialize, self)
end

---One cache of keys and values per block.
---@return oa.nn.KVCache[]
function GPT:newState()
  local caches = {}
  for index = 1, #self.blocks do
    caches[index] = nn.KVCache(self.maxPositions)
  end
  return caches
end

---@param ids oa.Matrix `[B, S]`
---@param caches? oa.nn.KVCache[]
---@return oa.Matrix logits `[B, S, vocabulary]`
function GPT:forward(ids, caches)
  if not oa.isMatrix(ids) or #ids:shape() ~= 2 then
    raise(("models.GPT: the ids must be [batch, positions], got %s"):format(options.show(ids)))
  end
  local start = caches and caches[1]:length() or 0
  local stop = start + ids:size(1)
  if stop > self.maxPositions then
    raise(("models.GPT: %d positions exceed the context of %d"):format(stop, self.maxPositions))
  end
  local x = self.tokens(ids)
  if self.positions then
    x = x + self.positions.weight:subscript { { start, stop } }
  end
  x = self.dropout(x)
  for index, block in ipairs(self.blocks) do
    x = block(x, caches and { cache = caches[index] })
  end
  return self.head(self.norm(x))
end

return GPT
