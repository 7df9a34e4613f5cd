-- The Llama family: RMS norms, rotary positions, grouped-query attention and SwiGLU. The keys are Hugging Face's.

local oa = require "oa"
local Transformer = require "oa.models.transformer"
local nn = require "oa.nn"
local options = require "oa.options"
local raise = require("oa.native").raise

---@class oa.models.LlamaConfig: oa.models.TransformerConfig
---@field hidden integer the feed-forward width
---@field kvHeads? integer `heads` by default
---@field headWidth? integer `width / heads` by default
---@field eps? number
---@field rotaryTheta? number
---@field interleaved? boolean whether rotary pairs are neighbours, as in GGUF files, or half a head apart
---@field attentionBias? boolean
---@field feedForwardBias? boolean
---@field tied? boolean whether the head shares the token embedding's weight

local schema = {
  hidden = options.required(options.count()),
  kvHeads = options.count(),
  headWidth = options.count(),
  eps = options.nonNegative(1e-6),
  rotaryTheta = options.positive(10000),
  interleaved = options.boolean(false),
  attentionBias = options.boolean(false),
  feedForwardBias = options.boolean(false),
  tied = options.boolean(false),
}

local Attention = nn.Module:extend "LlamaAttention"

---For each row of an interleaved projection, its index in the usual order.
---@param heads integer
---@param headWidth integer
---@return oa.Matrix
local function interleavedOrder(heads, headWidth)
  local order = oa.arange(heads * headWidth):reshape({ heads, 2, -1 }):transpose(1, 2):reshape { -1 }
  return nn.buffer(order, { persistent = false })
end

---@param config oa.models.LlamaConfig
function Attention:init(config)
  local width, headWidth, settings = config.width, config.headWidth, { bias = config.attentionBias }
  self.config = config
  self.q_proj = nn.Linear(width, config.heads * headWidth, settings)
  self.k_proj = nn.Linear(width, config.kvHeads * headWidth, settings)
  self.v_proj = nn.Linear(width, config.kvHeads * headWidth, settings)
  self.o_proj = nn.Linear(config.heads * headWidth, width, settings)
  if config.interleaved then
    self.q_proj.rowOrder = interleavedOrder(config.heads, headWidth --[[@as integer]])
    self.k_proj.rowOrder = interleavedOrder(config.kvHeads, headWidth --[[@as integer]])
  end
end

---@param x oa.Matrix `[B, S, width]`
---@param cache? oa.nn.KVCache
---@param start oa.models.Position
---@return oa.Matrix
function Attention:forward(x, cache, start)
  local config = self.config
  local q = Transformer.splitHeads(self.q_proj(x), config.headWidth)
  local k = Transformer.splitHeads(self.k_proj(x), config.headWidth)
  local v = Transformer.splitHeads(self.v_proj(x), config.headWidth)
  q = oa.rope(q, start, config.rotaryTheta, config.interleaved)
  k = oa.rope(k, start, config.rotaryTheta, config.interleaved)
  return self.o_proj(Transformer.attend(q, k, v, cache))
end

local Block = nn.Module:extend "LlamaBlock"

---@param config oa.models.LlamaConfig
function Block:init(config)
  self.input_layernorm = nn.RMSNorm(config.width, { eps = config.eps })
  self.self_attn = Attention(config)
  self.post_attention_layernorm = nn.RMSNorm(config.width, { eps = config.eps })
  self.mlp = nn.SwiGLU(config.width, config.hidden, { bias = config.feedForwardBias })
end

---@param x oa.Matrix `[B, S, width]`
---@param cache? oa.nn.KVCache
---@param start oa.models.Position
---@return oa.Matrix
function Block:forward(x, cache, start)
  x = x + self.self_attn(self.input_layernorm(x), cache, start)
  return x + self.mlp(self.post_attention_layernorm(x))
end

---A transformer of the Llama family, such as SmolLM2.
---@class oa.models.Llama: oa.models.Transformer
local Llama = Transformer:extend "Llama"

Llama.architecture, Llama.slides = "llama", false

---@param given oa.models.LlamaConfig
function Llama:init(given)
  local config = self:configure(given, schema)
  config.kvHeads = config.kvHeads or config.heads
  config.headWidth = config.headWidth or math.floor(config.width / config.heads)
  if config.heads % config.kvHeads ~= 0 then
    raise(("models.Llama: the %d heads are not a multiple of the %d kvHeads"):format(config.heads, config.kvHeads))
  elseif config.headWidth % 2 ~= 0 then
    raise(("models.Llama: rotary positions need an even head width, got %d"):format(config.headWidth))
  end
  self.model = { embed_tokens = nn.Embedding(config.vocabulary, config.width), layers = {} }
  for index = 1, config.blocks do
    self.model.layers[index] = Block(config)
  end
  self.model.norm = nn.RMSNorm(config.width, { eps = config.eps })
  self.lm_head = nn.Linear(config.width, config.vocabulary, { bias = false })
  if config.tied then
    self.model.embed_tokens.weight = self.lm_head.weight
  end
end

---@protected
---@param ids oa.Matrix
---@param start oa.models.Position
---@param caches? oa.nn.KVCache[]
---@return oa.Matrix
function Llama:features(ids, start, caches)
  return Transformer.runBlocks(self.model.layers, self.model.embed_tokens(ids), caches, start)
end

---@protected
---@param features oa.Matrix
---@return oa.Matrix
function Llama:logits(features)
  return self.lm_head(self.model.norm(features))
end

return Llama
