-- GPT-2 as it was published. The keys are Hugging Face's, but every weight is `[outputs, inputs]`.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn
local Transformer = models.Transformer

---@class oa.models.GPT2Config: oa.models.TransformerConfig
---@field hidden? integer the feed-forward width, `4·width` by default
---@field eps? number of the norms
---@field approximate? "tanh"|"none" the form of the GELU
---@field tied? boolean whether the head shares the token embedding's weight

local Block = nn.Module:extend "GPT2Block"

---@param config oa.models.GPT2Config
function Block:init(config)
  local width = config.width
  self.heads, self.headWidth = config.heads, math.floor(width / config.heads)
  self.ln_1 = nn.LayerNorm(width, { eps = config.eps })
  self.attn = { c_attn = nn.Linear(width, 3 * width), c_proj = nn.Linear(width, width) }
  self.ln_2 = nn.LayerNorm(width, { eps = config.eps })
  self.mlp = {
    c_fc = nn.Linear(width, config.hidden),
    act = nn.GELU { approximate = config.approximate },
    c_proj = nn.Linear(config.hidden, width),
  }
end

---@param x oa.Matrix `[B, S, width]`
---@param cache? oa.nn.KVCache
---@return oa.Matrix
function Block:forward(x, cache)
  local attn, mlp, heads = self.attn, self.mlp, self.heads
  local all = Transformer.splitHeads(attn.c_attn(self.ln_1(x)), self.headWidth)
  local q, k, v = all[{ {}, { 0, heads } }], all[{ {}, { heads, 2 * heads } }], all[{ {}, { 2 * heads } }]
  x = x + attn.c_proj(Transformer.attend(q, k, v, cache))
  return x + mlp.c_proj(mlp.act(mlp.c_fc(self.ln_2(x))))
end

---A transformer that takes the published weights of GPT-2. To train one from the start, use `GPT`.
---@class oa.models.GPT2: oa.models.Transformer
local GPT2 = Transformer:extend "GPT2"

GPT2.slides = false

GPT2.schema = check.extend(Transformer.schema, {
  hidden = check.count(),
  eps = check.nonNegative(1e-5),
  approximate = check.oneOf({ "tanh", "none" }, "tanh"),
  tied = check.boolean(true),
})

---@param given oa.models.GPT2Config
function GPT2:init(given)
  local config = self:configure(given)
  config.hidden = config.hidden or (4 * config.width)
  if config.width % config.heads ~= 0 then
    self:fail("the width %d is not a multiple of the %d heads", config.width, config.heads)
  end
  self.transformer = {
    wte = nn.Embedding(config.vocabulary, config.width),
    wpe = nn.Embedding(config.context, config.width),
    h = {},
    ln_f = nn.LayerNorm(config.width, { eps = config.eps }),
  }
  for index = 1, config.blocks do
    self.transformer.h[index] = Block(config)
  end
  self.lm_head = nn.Linear(config.width, config.vocabulary, { bias = false })
  if config.tied then
    self.transformer.wte.weight = self.lm_head.weight
  end
end

---@protected
---@param ids oa.Matrix `[B, S]`
---@param start oa.models.Position
---@param caches? oa.nn.KVCache[]
---@return oa.Matrix features `[B, S, width]`
function GPT2:features(ids, start, caches)
  local layers = self.transformer
  return Transformer.runBlocks(layers.h, layers.wte(ids) + Transformer.positionRows(layers.wpe, ids, start), caches)
end

---@protected
---@param features oa.Matrix
---@return oa.Matrix
function GPT2:logits(features)
  return self.lm_head(self.transformer.ln_f(features))
end

local count = check.count()

---@param settings oa.models.Settings the fields of config.json
---@return oa.models.GPT2Config
local function readFolder(settings)
  local activation = settings:allow("activation_function", "gelu", "gelu_new", "gelu_pytorch_tanh")
  settings:allow("scale_attn_weights", true)
  settings:allow("scale_attn_by_inverse_layer_idx", false)
  settings:allow("add_cross_attention", false)
  -- As in `transformers`, the name that other architectures use outranks GPT-2's own.
  local function size(own, common)
    settings:pass(own)
    return settings:find(common, count) or settings:need(own, count)
  end
  return {
    vocabulary = settings:need("vocab_size", count),
    context = size("n_positions", "max_position_embeddings"),
    width = size("n_embd", "hidden_size"),
    blocks = size("n_layer", "num_hidden_layers"),
    heads = size("n_head", "num_attention_heads"),
    hidden = settings:find("n_inner", count),
    eps = settings:find("layer_norm_epsilon", check.nonNegative()),
    approximate = activation == "gelu" and "none" or "tanh",
    tied = settings:need("tie_word_embeddings", check.boolean(true)),
  }
end

---@param metadata oa.models.Settings
---@param config oa.models.GPT2Config has the usual sizes already
local function readGguf(metadata, config)
  config.eps = metadata:need("gpt2.attention.layer_norm_epsilon", check.nonNegative())
  metadata:allow("gpt2.attention.head_count_kv", config.heads)
end

models.register("gpt2", GPT2, {
  embedding = "transformer.wte",
  head = "lm_head",
  unquantized = { "transformer.wpe" },
  folder = {
    type = "gpt2",
    config = readFolder,
    body = "transformer.",
    transposed = { "%.c_%l+%.weight$" },
    skipped = { "%.attn%.bias$", "%.attn%.masked_bias$" }, -- Older versions of `transformers` saved the causal mask.
    tokenizerClass = "GPT2Tokenizer",
  },
  gguf = {
    type = "gpt2",
    config = readGguf,
    layers = {
      ["transformer.wte"] = "token_embd",
      ["transformer.wpe"] = "position_embd",
      ["ln_1"] = "attn_norm",
      ["attn.c_attn"] = "attn_qkv",
      ["attn.c_proj"] = "attn_output",
      ["ln_2"] = "ffn_norm",
      ["mlp.c_fc"] = "ffn_up",
      ["mlp.c_proj"] = "ffn_down",
      ["transformer.ln_f"] = "output_norm",
      ["lm_head"] = "output",
    },
  },
})

return GPT2
