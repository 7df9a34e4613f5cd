-- Attention's options, and the transformer's blocks on a padded batch. ../rows.lua says what a row holds.
local oa = require "oa"

local HEADS, LONG_HEADS = { 16, 4, 64, 32 }, { 1, 4, 512, 64 }

---A maker of `[batch, positions]`, true in up to the last half of each row.
---@param batch integer
---@param positions integer
---@return fun(): oa.Matrix
local function padding(batch, positions)
  return function() return oa.arange(positions):cast("f32"):ge((oa.rand { batch, 1 } + 1) * (positions / 2)) end
end

---@type bench.Row[]
return {
  {
    name = "attention",
    inputs = { HEADS, HEADS, HEADS },
    lua = oa.attention,
    python = "F.scaled_dot_product_attention",
  },
  {
    name = "attentionKeyPadding",
    inputs = { HEADS, HEADS, HEADS, padding(16, 64) },
    lua = function(q, k, v, hidden) return oa.attention(q, k, v, { keyPadding = hidden }) end,
    python = "lambda q, k, v, hidden: F.scaled_dot_product_attention(q, k, v, ~hidden[:, None, None])",
  },
  {
    name = "attentionDropout",
    inputs = { HEADS, HEADS, HEADS, padding(16, 64) },
    lua = function(q, k, v, hidden) return oa.attention(q, k, v, { keyPadding = hidden, dropout = 0.1 }) end,
    python = "lambda q, k, v, hidden: F.scaled_dot_product_attention(q, k, v, ~hidden[:, None, None], 0.1)",
    random = true,
  },
  {
    name = "attentionWindow",
    inputs = { LONG_HEADS, LONG_HEADS, LONG_HEADS },
    lua = function(q, k, v) return oa.attention(q, k, v, { causal = true, window = 128 }) end,
    python = [[lambda q, k, v, band=torch.ones(512, 512, dtype=torch.bool).tril().triu(-127):
      F.scaled_dot_product_attention(q, k, v, band)]],
  },
  {
    name = "attentionValueWidth",
    inputs = { HEADS, HEADS, { 16, 4, 64, 64 } },
    lua = oa.attention,
    python = "F.scaled_dot_product_attention",
  },
  {
    name = "TransformerDecoderBlock",
    inputs = { { 32, 24, 128 }, { 32, 20, 128 }, padding(32, 24), padding(32, 20) },
    layer = {
      lua = function() return oa.nn.TransformerDecoderBlock(128, 4) end,
      python = "nn.TransformerDecoderLayer(128, 4, 512, 0, 'gelu', batch_first=True, norm_first=True)",
    },
    lua = function(block, x, memory, hidden, hiddenMemory)
      return block(x, memory, { keyPadding = hidden, memoryPadding = hiddenMemory })
    end,
    python = [[lambda block, x, memory, hidden, hidden_memory, later=torch.ones(24, 24, dtype=torch.bool).triu(1):
      block(x, memory, later, None, hidden, hidden_memory)]],
  },
}
