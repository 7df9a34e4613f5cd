-- The transformer's block and its gated feed-forward layer.

local oa = require "oa"
local Dropout = require("oa.nn.dropout").Dropout
local GELU = require("oa.nn.activations").GELU
local Linear = require("oa.nn.linear").Linear
local Module = require("oa.nn.module").Module
local MultiheadAttention = require("oa.nn.attention").MultiheadAttention
local norms = require "oa.nn.norms"
local fields = require "oa.nn.fields"
local options = require "oa.options"
local raise = require("oa.native").raise
local tree = require "oa.nn.tree"

---`down_proj(silu(gate_proj(x)) * up_proj(x))`, `[..., width]` to the same.
---@class oa.nn.SwiGLU: oa.nn.Module
local SwiGLU = Module:extend "SwiGLU"

local swigluSchema = options.declare("nn.SwiGLU", { bias = options.boolean(false) })
fields.declare(SwiGLU, {}, "width hidden bias")

---@param width integer
---@param hidden integer
---@param given? {bias?: boolean}
function SwiGLU:init(width, hidden, given)
  options.argument("nn.SwiGLU", "width", width, options.count())
  options.argument("nn.SwiGLU", "hidden", hidden, options.count())
  local settings = options.check("nn.SwiGLU", given, swigluSchema)
  self.gate_proj = Linear(width, hidden, settings)
  self.up_proj = Linear(width, hidden, settings)
  self.down_proj = Linear(hidden, width, settings)
end

---@param x oa.Matrix
---@return oa.Matrix
function SwiGLU:forward(x)
  return self.down_proj(oa.swiglu(self.gate_proj(x), self.up_proj(x)))
end

---Self-attention and a feed-forward layer, each normalised first and added to its input. The field names are those of
---PyTorch's `TransformerEncoderLayer`, whose weights it loads if that has `norm_first=True`.
---@class oa.nn.TransformerBlock: oa.nn.Module
local TransformerBlock = Module:extend "TransformerBlock"

---@class oa.nn.TransformerBlockOptions: oa.nn.AttentionOptions
---@field hidden? integer the feed-forward layer's width, `4·width` by default
---@field activation? oa.nn.Module `nn.GELU()` by default
---@field feedForward? oa.nn.Module replaces the feed-forward layer, as `nn.SwiGLU(width, hidden)` can
---@field norm? "layer"|"rms"
---@field eps? number
---@field dropout? number on the results of both halves

local blockSchema = options.declare("nn.TransformerBlock", {
  hidden = options.count(),
  activation = tree.moduleRule,
  feedForward = tree.moduleRule,
  norm = options.oneOf({ "layer", "rms" }, "layer"),
  eps = options.nonNegative(1e-5),
  dropout = options.fraction(0),
  bias = options.boolean(true),
  kvHeads = options.count(),
  causal = options.boolean(false),
  rotary = options.boolean(false),
  rotaryTheta = options.positive(10000),
})
fields.declare(TransformerBlock, {}, "width heads mask cache " .. table.concat(options.sortedKeys(blockSchema), " "))

---@param width integer
---@param settings table<string, any>
---@return oa.nn.Module
local function makeNorm(width, settings)
  if settings.norm == "rms" then
    return norms.RMSNorm(width, { eps = settings.eps })
  end
  return norms.LayerNorm(width, { eps = settings.eps, bias = settings.bias })
end

---@param width integer
---@param heads integer
---@param given? oa.nn.TransformerBlockOptions
function TransformerBlock:init(width, heads, given)
  local settings = options.check("nn.TransformerBlock", given, blockSchema)
  if settings.feedForward and (settings.hidden or settings.activation) then
    raise "nn.TransformerBlock: feedForward replaces the layer that hidden and activation describe; drop those"
  end
  self.self_attn = MultiheadAttention(width, heads, {
    kvHeads = settings.kvHeads,
    bias = settings.bias,
    causal = settings.causal,
    rotary = settings.rotary,
    rotaryTheta = given and given.rotaryTheta, -- which is refused without `rotary`
  })
  if settings.feedForward then
    self.feed_forward = settings.feedForward
  else
    local hidden = settings.hidden or (4 * width)
    self.linear1 = Linear(width, hidden, { bias = settings.bias })
    self.activation = settings.activation or GELU()
    self.linear2 = Linear(hidden, width, { bias = settings.bias })
  end
  self.norm1 = makeNorm(width, settings)
  self.norm2 = makeNorm(width, settings)
  self.dropout = Dropout(settings.dropout)
end

---@param x oa.Matrix `[B, S, width]`
---@param given? oa.nn.AttentionCall
---@return oa.Matrix
function TransformerBlock:forward(x, given)
  x = x + self.dropout(self.self_attn(self.norm1(x), nil, nil, given))
  local normed = self.norm2(x)
  if self.feed_forward then
    return x + self.dropout(self.feed_forward(normed))
  end
  return x + self.dropout(self.linear2(self.activation(self.linear1(normed))))
end

return { SwiGLU = SwiGLU, TransformerBlock = TransformerBlock }
