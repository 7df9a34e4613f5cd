-- The Llama family: RMS norms, rotary positions, grouped-query attention and SwiGLU. The keys are Hugging Face's.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn
local Transformer = models.Transformer

---@class oa.models.LlamaConfig: oa.models.TransformerConfig
---@field hidden integer the feed-forward width
---@field kvHeads? integer `heads` by default
---@field headWidth? integer `width / heads` by default
---@field eps? number of the norms
---@field rotaryTheta? number the base of the rotary angles
---@field interleaved? boolean whether rotary pairs are neighbours, as in GGUF files, or half a head apart
---@field attentionBias? boolean
---@field feedForwardBias? boolean
---@field tied? boolean whether the head shares the token embedding's weight

local Attention = nn.Module:extend "LlamaAttention"

---For each row of an interleaved projection, its index in the usual order. With it, one LoRA adapter serves both.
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
---@return oa.Matrix
function Attention:forward(x, cache)
  local config = self.config
  local q = Transformer.splitHeads(self.q_proj(x), config.headWidth)
  local k = Transformer.splitHeads(self.k_proj(x), config.headWidth)
  local v = Transformer.splitHeads(self.v_proj(x), config.headWidth)
  return self.o_proj(Transformer.attend(q, k, v, cache, config.rotaryTheta, config.interleaved))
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
---@return oa.Matrix
function Block:forward(x, cache)
  x = x + self.self_attn(self.input_layernorm(x), cache)
  return x + self.mlp(self.post_attention_layernorm(x))
end

---A transformer of the Llama family, such as SmolLM2.
---@class oa.models.Llama: oa.models.Transformer
local Llama = Transformer:extend "Llama"

Llama.slides = false

Llama.schema = check.extend(Transformer.schema, {
  hidden = check.required(check.count()),
  kvHeads = check.count(),
  headWidth = check.count(),
  eps = check.nonNegative(1e-6),
  rotaryTheta = check.positive(10000),
  interleaved = check.boolean(false),
  attentionBias = check.boolean(false),
  feedForwardBias = check.boolean(false),
  tied = check.boolean(false),
})

---@param given oa.models.LlamaConfig
function Llama:init(given)
  local config = self:configure(given)
  config.kvHeads = config.kvHeads or config.heads
  config.headWidth = config.headWidth or math.floor(config.width / config.heads)
  if config.heads % config.kvHeads ~= 0 then
    self:fail("the %d heads are not a multiple of the %d kvHeads", config.heads, config.kvHeads)
  elseif config.headWidth % 2 ~= 0 then
    self:fail("rotary positions need an even head width, got %d", config.headWidth)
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
---@param ids oa.Matrix `[B, S]`
---@param _ oa.models.Position the caches know it too
---@param caches? oa.nn.KVCache[]
---@return oa.Matrix features `[B, S, width]`
function Llama:features(ids, _, caches)
  return Transformer.runBlocks(self.model.layers, self.model.embed_tokens(ids), caches)
end

---@protected
---@param features oa.Matrix
---@return oa.Matrix
function Llama:logits(features)
  return self.lm_head(self.model.norm(features))
end

local count = check.count()

---Rotary positions must be neither scaled nor partial.
---@param settings oa.models.Settings
---@return number?
local function readRotaryTheta(settings)
  local general = settings:find("rope_theta", check.positive())
  local theta = general
  settings:allow("partial_rotary_factor", 1)
  for _, key in ipairs { "rope_parameters", "rope_scaling" } do -- The second, if present, replaces the first.
    local rope = settings:within(key)
    rope:allow("rope_type", "default")
    rope:allow("type", "default")
    rope:allow("partial_rotary_factor", 1)
    rope:allow("factor", 1)
    if next(rope.values) then
      theta = rope:find("rope_theta", check.positive()) or general
    end
  end
  return theta
end

---@param settings oa.models.Settings the fields of config.json
---@return oa.models.LlamaConfig
local function readFolder(settings)
  settings:allow("hidden_act", "silu", "swish")
  settings:allow("rope_interleaved", false)
  return {
    vocabulary = settings:need("vocab_size", count),
    context = settings:need("max_position_embeddings", count),
    width = settings:need("hidden_size", count),
    hidden = settings:need("intermediate_size", count),
    blocks = settings:need("num_hidden_layers", count),
    heads = settings:need("num_attention_heads", count),
    kvHeads = settings:find("num_key_value_heads", count),
    headWidth = settings:find("head_dim", count),
    eps = settings:find("rms_norm_eps", check.nonNegative()),
    rotaryTheta = readRotaryTheta(settings),
    attentionBias = settings:find("attention_bias", check.boolean()),
    feedForwardBias = settings:find("mlp_bias", check.boolean()),
    tied = settings:need("tie_word_embeddings", check.boolean(false)),
  }
end

---@param metadata oa.models.Settings
---@param config oa.models.LlamaConfig has the usual sizes already
---@param tensors table<string, oa.Matrix>
local function readGguf(metadata, config, tensors)
  config.kvHeads = metadata:find("llama.attention.head_count_kv", count)
  config.headWidth = metadata:find("llama.attention.key_length", count) or math.floor(config.width / config.heads)
  config.eps = metadata:need("llama.attention.layer_norm_rms_epsilon", check.nonNegative())
  config.rotaryTheta = metadata:find("llama.rope.freq_base", check.positive())
  config.interleaved = true
  config.attentionBias = tensors["blk.0.attn_q.bias"] ~= nil
  config.feedForwardBias = tensors["blk.0.ffn_up.bias"] ~= nil
  metadata:allow("llama.attention.value_length", config.headWidth)
  metadata:allow("llama.rope.dimension_count", config.headWidth)
  metadata:allow("llama.rope.scaling.type", "none")
  metadata:allow("llama.rope.scaling.factor", 0, 1)
  metadata:allow("llama.rope.scale_linear", 0, 1)
  metadata:allow("llama.rope.scaling.attn_factor", 1)
  metadata:pass "llama.rope.scaling.original_context_length llama.rope.scaling.finetuned"
end

models.register("llama", Llama, {
  embedding = "model.embed_tokens",
  head = "lm_head",
  folder = {
    type = "llama",
    config = readFolder,
    body = "model.",
    skipped = { "%.rotary_emb%.inv_freq$" }, -- Older versions of `transformers` saved the rotary frequencies.
  },
  gguf = {
    type = "llama",
    config = readGguf,
    layers = {
      ["model.embed_tokens"] = "token_embd",
      ["input_layernorm"] = "attn_norm",
      ["self_attn.q_proj"] = "attn_q",
      ["self_attn.k_proj"] = "attn_k",
      ["self_attn.v_proj"] = "attn_v",
      ["self_attn.o_proj"] = "attn_output",
      ["post_attention_layernorm"] = "ffn_norm",
      ["mlp.gate_proj"] = "ffn_gate",
      ["mlp.up_proj"] = "ffn_up",
      ["mlp.down_proj"] = "ffn_down",
      ["model.norm"] = "output_norm",
      ["lm_head"] = "output",
    },
  },
})

return Llama
