-- The transformer's two blocks and its gated feed-forward layer.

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

---@class oa.nn.TransformerBlockOptions: oa.nn.SelfAttentionOptions
---@field hidden? integer the feed-forward layer's width, `4·width` by default
---@field activation? oa.nn.Module `nn.GELU()` by default
---@field feedForward? oa.nn.Module replaces the feed-forward layer, as `nn.SwiGLU(width, hidden)` can
---@field norm? "layer"|"rms"
---@field normFirst? boolean with false, each sum is normalised instead of each layer's input
---@field eps? number
---@field dropout? number on each result that is added to the input
---@field attentionDropout? number on the attention weights

---Declares the options and the fields of a class of blocks.
---@param class table
---@param name string
---@param causal boolean its default
---@return table<string, oa.options.Rule>
local function declareBlock(class, name, causal)
  local schema = options.declare(name, {
    hidden = options.count(),
    activation = tree.moduleRule,
    feedForward = tree.moduleRule,
    norm = options.oneOf({ "layer", "rms" }, "layer"),
    normFirst = options.boolean(true),
    eps = options.nonNegative(1e-5),
    dropout = options.fraction(0),
    attentionDropout = options.fraction(0),
    bias = options.boolean(true),
    kvHeads = options.count(),
    causal = options.boolean(causal),
    window = options.count(),
    rotary = options.boolean(false),
    rotaryTheta = options.positive(10000),
    batchFirst = options.batchFirst,
  })
  local fixed = "width heads mask keyPadding cache " .. table.concat(options.sortedKeys(schema), " ")
  fields.declare(class, { normFirst = schema.normFirst }, fixed)
  return schema
end

---@param width integer
---@param settings table<string, any>
---@return oa.nn.Module
local function makeNorm(width, settings)
  if settings.norm == "rms" then
    return norms.RMSNorm(width, { eps = settings.eps })
  end
  return norms.LayerNorm(width, { eps = settings.eps, bias = settings.bias })
end

---Gives a block its layers, under PyTorch's names and in its order.
---@param block oa.nn.Module|table
---@param name string
---@param width integer
---@param heads integer
---@param given? oa.nn.TransformerBlockOptions
---@param hasMemory boolean
local function build(block, name, width, heads, given, hasMemory)
  local settings = options.check(name, given, options.schemas[name])
  if settings.feedForward and (settings.hidden or settings.activation) then
    raise(name .. ": feedForward replaces the layer that hidden and activation describe; drop those")
  end
  block.self_attn = MultiheadAttention(width, heads, {
    kvHeads = settings.kvHeads,
    bias = settings.bias,
    dropout = settings.attentionDropout,
    causal = settings.causal,
    window = settings.window,
    rotary = settings.rotary,
    rotaryTheta = given and given.rotaryTheta, -- which is refused without `rotary`
  })
  if hasMemory then
    block.multihead_attn = MultiheadAttention(width, heads, {
      kvHeads = settings.kvHeads,
      bias = settings.bias,
      dropout = settings.attentionDropout,
    })
  end
  if settings.feedForward then
    block.feed_forward = settings.feedForward
  else
    local hidden = settings.hidden or (4 * width)
    block.linear1 = Linear(width, hidden, { bias = settings.bias })
    block.activation = settings.activation or GELU()
    block.linear2 = Linear(hidden, width, { bias = settings.bias })
  end
  for index = 1, hasMemory and 3 or 2 do
    block["norm" .. index] = makeNorm(width, settings)
  end
  block.dropout = Dropout(settings.dropout)
  block.normFirst = settings.normFirst
end

---`x + layer(norm(x), ...)`, or `norm(x + layer(x, ...))`.
---@param block oa.nn.Module|table
---@param norm oa.nn.Module
---@param layer oa.nn.Module|function
---@param x oa.Matrix
---@param ... any
---@return oa.Matrix
local function residual(block, norm, layer, x, ...)
  if block.normFirst then
    return x + block.dropout(layer(norm(x), ...))
  end
  return norm(x + block.dropout(layer(x, ...)))
end

---@param x oa.Matrix
---@param block oa.nn.Module|table
---@return oa.Matrix
local function feedForward(x, block)
  if block.feed_forward then
    return block.feed_forward(x)
  end
  return block.linear2(block.activation(block.linear1(x)))
end

---Self-attention and a feed-forward layer, each normalised first and added to its input. The field names are those of
---PyTorch's `TransformerEncoderLayer`, whose weights it loads.
---@class oa.nn.TransformerBlock: oa.nn.Module
---@field self_attn oa.nn.MultiheadAttention
---@field linear1? oa.nn.Linear
---@field linear2? oa.nn.Linear
---@field norm1 oa.nn.Module
---@field norm2 oa.nn.Module
local TransformerBlock = Module:extend "TransformerBlock"
declareBlock(TransformerBlock, "nn.TransformerBlock", false)

---@param width integer
---@param heads integer
---@param given? oa.nn.TransformerBlockOptions
function TransformerBlock:init(width, heads, given)
  build(self, "nn.TransformerBlock", width, heads, given, false)
end

---@param x oa.Matrix `[B, S, width]`
---@param given? oa.nn.AttentionCall
---@return oa.Matrix
function TransformerBlock:forward(x, given)
  x = residual(self, self.norm1, self.self_attn, x, nil, nil, given)
  return residual(self, self.norm2, feedForward, x, self)
end

local DECODER = "nn.TransformerDecoderBlock"

---Causal self-attention, attention to a memory and a feed-forward layer, each normalised first and added to its input.
---The field names are those of PyTorch's `TransformerDecoderLayer`, whose weights it loads.
---@class oa.nn.TransformerDecoderBlock: oa.nn.Module
---@field self_attn oa.nn.MultiheadAttention
---@field linear1? oa.nn.Linear
---@field linear2? oa.nn.Linear
---@field multihead_attn oa.nn.MultiheadAttention to the memory
---@field norm1 oa.nn.Module
---@field norm2 oa.nn.Module
---@field norm3 oa.nn.Module
local TransformerDecoderBlock = Module:extend "TransformerDecoderBlock"
declareBlock(TransformerDecoderBlock, DECODER, true)

---@class oa.nn.DecoderCall: oa.nn.AttentionCall
---@field memoryMask? oa.Matrix like `mask`, for the attention to the memory
---@field memoryPadding? oa.Matrix `[B, positions of the memory]`, true to hide one

local decoderCallSchema = { memoryMask = options.matrix(), memoryPadding = options.matrix() }
for name, rule in pairs(options.schemas["nn.MultiheadAttention:forward"]) do
  decoderCallSchema[name] = rule
end
options.declare(DECODER .. ":forward", decoderCallSchema)

---@param width integer
---@param heads integer
---@param given? oa.nn.TransformerBlockOptions
function TransformerDecoderBlock:init(width, heads, given)
  build(self, DECODER, width, heads, given, true)
end

---Checks an option that the attention to the memory knows, and would refuse, under another name.
---@param name string
---@param mask? oa.Matrix
---@param shape integer[]
---@param broadcasts boolean
local function checkMemoryMask(name, mask, shape, broadcasts)
  if not mask then
    return
  end
  local own = mask:shape()
  local fits = mask:dtype():find "^[bf]" ~= nil and (#own == #shape or broadcasts and #own < #shape)
  for axis, size in ipairs(own) do
    fits = fits and (size == shape[#shape - #own + axis] or broadcasts and size == 1)
  end
  if not fits then
    local message = "%s: %s must be bool, true to hide a position, or floats, and %s shape %s, got %s %s"
    raise(message:format(DECODER, name, broadcasts and "broadcast to" or "have", options.showShape(shape), mask:dtype(),
      options.showShape(own)))
  end
end

---@param x oa.Matrix `[B, S, width]`
---@param memory oa.Matrix `[B, any, width]`: the encoder's result
---@param given? oa.nn.DecoderCall
---@return oa.Matrix
function TransformerDecoderBlock:forward(x, memory, given)
  if not oa.isMatrix(memory) or #memory:shape() ~= 3 then
    raise(("%s: the memory must be a matrix [batch, positions, width], got %s"):format(DECODER, options.show(memory)))
  end
  local call = options.check(DECODER, given, decoderCallSchema)
  local toMemory = { mask = call.memoryMask, keyPadding = call.memoryPadding }
  call.memoryMask, call.memoryPadding = nil, nil
  x = residual(self, self.norm1, self.self_attn, x, nil, nil, call)
  local batch, keys = x:size(0), memory:size(1)
  checkMemoryMask("memoryMask", toMemory.mask, { batch, self.multihead_attn.heads, x:size(1), keys }, true)
  checkMemoryMask("memoryPadding", toMemory.keyPadding, { batch, keys }, false)
  x = residual(self, self.norm2, self.multihead_attn, x, memory, nil, toMemory)
  return residual(self, self.norm3, feedForward, x, self)
end

return { SwiGLU = SwiGLU, TransformerBlock = TransformerBlock, TransformerDecoderBlock = TransformerDecoderBlock }
