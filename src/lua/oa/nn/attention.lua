-- Multi-head attention. B is the batch, S the positions, H the query heads, Hkv the key heads and D a head's width.

local oa = require "oa"
local KVCache = require "oa.nn.kvcache"
local Linear = require("oa.nn.linear").Linear
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local options = require "oa.options"
local raise = require("oa.native").raise

local NAME = "nn.MultiheadAttention"
local SWAP_HEADS_AND_POSITIONS = { 0, 2, 1, 3 }
local PARTS_FIRST = { 2, 0, 3, 1, 4 }
local CAUSAL, NO_OPTIONS = { causal = true }, {}

---Attention with several heads, `[B, S, width]` to the same. Unlike PyTorch's, it always takes the batch first and
---returns no attention weights.
---@class oa.nn.MultiheadAttention: oa.nn.Module
---@field in_proj_weight oa.Matrix `[(H + 2·Hkv)·D, width]`: the rows of the queries, the keys and the values
---@field q_proj_weight? oa.Matrix this and the next two replace it if the keys or the values have another width
---@field k_proj_weight? oa.Matrix
---@field v_proj_weight? oa.Matrix
---@field in_proj_bias? oa.Matrix
---@field out_proj oa.nn.Linear
local MultiheadAttention = base.Module:extend "MultiheadAttention"

---@class oa.nn.SelfAttentionOptions
---@field kvHeads? integer `heads` by default; fewer gives grouped-query attention
---@field bias? boolean
---@field causal? boolean a position sees no later one
---@field window? integer a position sees only those that are fewer than this many away
---@field rotary? boolean turns queries and keys by their position, as `oa.rope` does
---@field rotaryTheta? number needs `rotary`
---@field batchFirst? true

---@class oa.nn.AttentionOptions: oa.nn.SelfAttentionOptions
---@field dropout? number on the attention weights, in training
---@field keyWidth? integer of the `key` input, `width` by default; PyTorch's `kdim`
---@field valueWidth? integer of the `value` input, `width` by default; PyTorch's `vdim`

local schema = options.declare("nn.MultiheadAttention", {
  kvHeads = options.count(),
  bias = options.boolean(true),
  causal = options.boolean(false),
  window = options.count(),
  rotary = options.boolean(false),
  rotaryTheta = options.positive(10000),
  dropout = options.fraction(0),
  keyWidth = options.count(),
  valueWidth = options.count(),
  batchFirst = options.batchFirst,
})
fields.declare(MultiheadAttention, {
  causal = schema.causal,
  window = schema.window,
  dropout = schema.dropout,
  rotary = schema.rotary,
  rotaryTheta = schema.rotaryTheta,
  in_proj_bias = fields.parameter,
}, "width heads kvHeads headWidth keyWidth valueWidth bias mask keyPadding cache")

---@class oa.nn.AttentionCall
---@field mask? oa.Matrix floats to add to the scores, or true to hide a key; broadcasts to `[B, H, queries, keys]`
---@field keyPadding? oa.Matrix `[B, keys]`, true to hide a key
---@field causal? boolean overrides the constructor's
---@field cache? oa.nn.KVCache

local callSchema = options.declare("nn.MultiheadAttention:forward nn.TransformerBlock:forward", {
  mask = options.matrix(),
  keyPadding = options.matrix(),
  causal = options.boolean(),
  cache = options.kind("an nn.KVCache", function(value) return getmetatable(value) == KVCache end)(),
})

---@param width integer
---@param heads integer
---@param given? oa.nn.AttentionOptions
function MultiheadAttention:init(width, heads, given)
  self.width = options.argument(NAME, "width", width, options.count())
  self.heads = options.argument(NAME, "heads", heads, options.count())
  local settings = options.check(NAME, given, schema)
  self.kvHeads = settings.kvHeads or self.heads
  self.headWidth = math.floor(width / heads)
  self.causal, self.rotary, self.rotaryTheta = settings.causal, settings.rotary, settings.rotaryTheta
  self.window, self.dropout = settings.window, settings.dropout
  self.keyWidth, self.valueWidth = settings.keyWidth or self.width, settings.valueWidth or self.width
  if width % heads ~= 0 then
    raise(("%s: the width %d is not a multiple of the %d heads"):format(NAME, width, heads))
  elseif heads % self.kvHeads ~= 0 then
    raise(("%s: the %d heads are not a multiple of the %d kvHeads"):format(NAME, heads, self.kvHeads))
  elseif given and given.rotaryTheta and not self.rotary then
    raise(NAME .. ": rotaryTheta applies to rotary positions; add rotary = true")
  elseif self.rotary and self.headWidth % 2 ~= 0 then
    raise(("%s: rotary positions need an even head width, got %d"):format(NAME, self.headWidth))
  end

  local rows = (self.heads + 2 * self.kvHeads) * self.headWidth
  if self.keyWidth == self.width and self.valueWidth == self.width then
    self.in_proj_weight = base.parameter(oa.randGlorotUniform { rows, self.width })
  else
    self.q_proj_weight = base.parameter(oa.randGlorotUniform { self.width, self.width })
    self.k_proj_weight = base.parameter(oa.randGlorotUniform { self.kvHeads * self.headWidth, self.keyWidth })
    self.v_proj_weight = base.parameter(oa.randGlorotUniform { self.kvHeads * self.headWidth, self.valueWidth })
  end
  self.out_proj = Linear(width, width, { bias = settings.bias })
  if settings.bias then
    self.in_proj_bias = base.parameter(oa.zeros { rows })
    self.out_proj.bias = base.parameter(oa.zeros { self.width })
  end
end

---@param name string
---@param x oa.Matrix
---@param width integer
---@return integer batch
---@return integer positions
local function measure(name, x, width)
  local shape = oa.isMatrix(x) and x:shape() or NO_OPTIONS
  if #shape ~= 3 or shape[3] ~= width then
    raise(("%s: the %s must be [batch, positions, %d], got %s"):format(NAME, name, width, options.show(x)))
  end
  return shape[1], shape[2]
end

---Queries, keys and values as views of one product.
---@param layer oa.nn.MultiheadAttention
---@param x oa.Matrix
---@return oa.Matrix q `[B, H, S, D]`
---@return oa.Matrix k `[B, Hkv, S, D]`
---@return oa.Matrix v
local function projectTogether(layer, x)
  local batch, positions = measure("query", x, layer.width)
  local heads, kvHeads = layer.heads, layer.kvHeads
  local projected = oa.linear(x, layer.in_proj_weight, layer.in_proj_bias)
  if heads == kvHeads then
    local parts = projected:reshape({ batch, positions, 3, heads, layer.headWidth }):permute(PARTS_FIRST):unstack(0)
    return parts[1], parts[2], parts[3]
  end
  local all = projected:reshape { batch, positions, heads + 2 * kvHeads, layer.headWidth }
  all = all:permute(SWAP_HEADS_AND_POSITIONS)
  return all:subscript { {}, { 0, heads } },
    all:subscript { {}, { heads, heads + kvHeads } },
    all:subscript { {}, { heads + kvHeads } }
end

---`heads` of the projection's heads, from `firstHead` on.
---@param layer oa.nn.MultiheadAttention
---@param name string
---@param x oa.Matrix
---@param firstHead integer
---@param heads integer
---@param ownWeight? oa.Matrix in place of those rows of `in_proj_weight`
---@return oa.Matrix `[B, heads, S, D]`
local function projectPart(layer, name, x, firstHead, heads, ownWeight)
  local rows = { { firstHead * layer.headWidth, (firstHead + heads) * layer.headWidth } }
  local weight = ownWeight or layer.in_proj_weight:subscript(rows)
  local batch, positions = measure(name, x, weight:size(1))
  local bias = layer.in_proj_bias and layer.in_proj_bias:subscript(rows)
  local projected = oa.linear(x, weight, bias)
  return projected:reshape({ batch, positions, heads, layer.headWidth }):permute(SWAP_HEADS_AND_POSITIONS)
end

---@param layer oa.nn.MultiheadAttention
---@param query oa.Matrix
---@param key oa.Matrix
---@param value oa.Matrix
---@return oa.Matrix q `[B, H, queries, D]`
---@return oa.Matrix k `[B, Hkv, keys, D]`
---@return oa.Matrix v
local function projectApart(layer, query, key, value)
  local heads, kvHeads = layer.heads, layer.kvHeads
  return projectPart(layer, "query", query, 0, heads, layer.q_proj_weight),
    projectPart(layer, "key", key, heads, kvHeads, layer.k_proj_weight),
    projectPart(layer, "value", value, heads + kvHeads, kvHeads, layer.v_proj_weight)
end

---The mask as `oa.attention` takes it. There true shows a key; here it hides one, as in PyTorch's layer of this name.
---@param mask oa.Matrix
---@return oa.Matrix
local function scoreMask(mask)
  local dtype = mask:dtype()
  if not (dtype == "bool" or dtype:find "f") then
    local message = "%s: the mask must be bool, true where a key is hidden, or floats to add to the scores, got %s; "
      .. "if 0 marks the hidden keys, pass mask:eq(0)"
    raise(message:format(NAME, dtype))
  end
  return dtype == "bool" and mask:eq(0) or mask
end

---The options of `oa.attention` for one call. The commonest ones need no new table.
---@param layer oa.nn.MultiheadAttention
---@param call oa.nn.AttentionCall
---@return oa.AttentionOptions?
local function optionsFor(layer, call)
  local causal, dropout = call.causal, layer.dropout > 0 and layer.training and layer.dropout or nil
  if causal == nil then
    causal = layer.causal
  end
  if not (call.mask or call.keyPadding or layer.window or dropout) then
    return causal and CAUSAL or nil
  end
  local mask = call.mask and scoreMask(call.mask)
  return { causal = causal, mask = mask, keyPadding = call.keyPadding, window = layer.window, dropout = dropout }
end

---`[B, S, width]` to the same. `key` defaults to `query` and `value` to `key`; the options may follow any of them.
---@param query oa.Matrix
---@param key? oa.Matrix|oa.nn.AttentionCall
---@param value? oa.Matrix|oa.nn.AttentionCall
---@param given? oa.nn.AttentionCall
---@return oa.Matrix
function MultiheadAttention:forward(query, key, value, given)
  if type(key) == "table" then
    options.noMore(NAME, 2, value, given)
    key, value, given = nil, nil, key --[[@as oa.nn.AttentionCall]]
  elseif type(value) == "table" then
    options.noMore(NAME, 3, given)
    value, given = nil, value --[[@as oa.nn.AttentionCall]]
  end
  key = key or query --[[@as oa.Matrix]]
  value = value or key --[[@as oa.Matrix]]
  local call = given and options.check(NAME, given, callSchema) or NO_OPTIONS
  local cache = call.cache

  local q, k, v
  if rawequal(query, key) and rawequal(query, value) and self.in_proj_weight then
    q, k, v = projectTogether(self, query)
  elseif cache then
    raise(NAME .. ": a cache serves self-attention only")
  else
    q, k, v = projectApart(self, query, key, value)
  end
  if cache then
    cache:serve(self) ---@diagnostic disable-line: invisible
  end

  local masking = optionsFor(self, call)
  local attended
  if self.rotary and cache then
    attended = cache:attendRotated(q, k, v, masking, self.rotaryTheta) ---@diagnostic disable-line: invisible
  elseif self.rotary then
    attended = oa.attention(oa.rope(q, 0, self.rotaryTheta), oa.rope(k, 0, self.rotaryTheta), v, masking)
  else
    attended = cache and cache:attend(q, k, v, masking) or oa.attention(q, k, v, masking)
  end
  return self.out_proj(attended:permute(SWAP_HEADS_AND_POSITIONS):reshape(query:shape()))
end

return { MultiheadAttention = MultiheadAttention, KVCache = KVCache.new }
