-- GPT-2 as it was published. The keys are Hugging Face's, but every weight is `[outputs, inputs]`.

local Transformer = require "oa.models.transformer"
local nn = require "oa.nn"
local options = require "oa.options"
local raise = require("oa.native").raise

---@class oa.models.GPT2Config: oa.models.TransformerConfig
---@field hidden? integer the feed-forward width, `4·width` by default
---@field eps? number
---@field approximate? "tanh"|"none" the form of the GELU
---@field tied? boolean whether the head shares the token embedding's weight

local schema = {
  hidden = options.count(),
  eps = options.nonNegative(1e-5),
  approximate = options.oneOf({ "tanh", "none" }, "tanh"),
  tied = options.boolean(true),
}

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

GPT2.architecture, GPT2.slides = "gpt2", false

---@param given oa.models.GPT2Config
function GPT2:init(given)
  local config = self:configure(given, schema)
  config.hidden = config.hidden or (4 * config.width)
  if config.width % config.heads ~= 0 then
    raise(("models.GPT2: the width %d is not a multiple of the %d heads"):format(config.width, config.heads))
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
---@param ids oa.Matrix
---@param start oa.models.Position
---@param caches? oa.nn.KVCache[]
---@return oa.Matrix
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

return GPT2
