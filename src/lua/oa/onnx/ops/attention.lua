-- Attention and rotary positions. B is the batch, H the heads, S the positions and D a head's width.

local oa = require "oa"
local define = require "oa.onnx.define"
local values = require "oa.onnx.values"

local along, expect, float, swapped = values.along, values.expect, define.float, values.swapped

local ops = {}

---@param x oa.Matrix `[B, H, S, D]`, or `[B, S, H * D]`
---@param heads? integer
---@return oa.Matrix `[B, H, S, D]`
local function byHeads(x, heads)
  local shape = x:shape()
  if #shape == 4 and (heads or shape[2]) == shape[2] then return x end
  expect(#shape == 3 and (heads or 0) > 0, "the shape %s does not suit %s heads", shape, heads or "a missing number of")
  return swapped(x:reshape { shape[1], shape[2], heads, math.floor(shape[3] / heads) }, 1, 2)
end

---@param y oa.Matrix `[B, H, S, D]`
---@param like oa.Matrix
---@return oa.Matrix with as many axes as that has
local function joinedLike(y, like) return #like:shape() == 3 and swapped(y, 1, 2):flatten(2) or y end

---Where a query sees a key, by their positions alone.
---@param a table
---@param queries integer
---@param keys integer
---@param earlier integer the keys that come before the first query's own
---@param lengths? oa.Matrix `[B]`: the keys that exist; the last query then stands at the last of them
---@return oa.Matrix?
local function reachOf(a, queries, keys, earlier, lengths)
  local behind, ahead = a.left_window_size, a.is_causal and 0 or a.right_window_size
  if behind < 0 and ahead < 0 and not lengths then return nil end
  local positions = oa.arange(keys)
  lengths = lengths and values.asAxis(lengths, 0, 4)
  local lags = oa.arange(queries):unsqueeze(1) + (lengths and lengths - queries or earlier) - positions
  local seen = oa.bitwiseAnd(lags:le(behind < 0 and math.huge or behind), lags:ge(ahead < 0 and -math.huge or -ahead))
  return lengths and oa.bitwiseAnd(seen, positions:lt(lengths)) or seen
end

---What is added to the scores. A mask may stop before the last keys, which are then hidden.
---@param mask? oa.Matrix
---@param seen? oa.Matrix
---@param k oa.Matrix
---@return oa.Matrix?
local function biasOf(mask, seen, k)
  if mask then
    local widths = values.repeated(0, #mask:shape())
    widths[#widths] = { 0, math.max(k:size(2) - mask:size(-1), 0) }
    mask = values.as(mask:dtype() == "bool" and oa.where(mask, 0, -math.huge) or mask, k:dtype())
    mask = widths[#widths][2] > 0 and mask:pad(widths, -math.huge) or mask
  end
  return seen and values.as(oa.where(seen, mask or 0, -math.huge), k:dtype()) or mask
end

---Attention that holds all its scores, to cap them or to return them.
---@param a table
---@param q oa.Matrix
---@param k oa.Matrix
---@param v oa.Matrix
---@param bias? oa.Matrix
---@return oa.Matrix y
---@return oa.Matrix stage the scores at the stage that the node asks for
local function attendByStages(a, q, k, v, bias)
  local sharing = math.floor(q:size(1) / k:size(1))
  local scores = q:matmul(swapped(k:repeatInterleave(sharing, 1), 2, 3)) * (a.scale or q:size(3) ^ -0.5)
  local capped = a.softcap > 0 and (scores / a.softcap):tanh() * a.softcap or scores
  local biased = bias and capped + bias or capped
  local isBlind = (bias or biased):reduceMax(-1, true):eq(-math.huge) -- A query that sees no key gives 0.
  local weights = oa.where(isBlind, 0, oa.where(isBlind, 0, biased):softmax())
  return weights:matmul(v:repeatInterleave(sharing, 1)),
    ({ capped, capped, biased, weights })[a.qk_matmul_output_mode + 1]
end

ops.Attention = define.op("q k v mask? pastKeys? pastValues? lengths?", {
  is_causal = false, q_num_heads = define.INT, kv_num_heads = define.INT, scale = float(), softcap = float(0),
  qk_matmul_output_mode = define.among(0, 1, 2, 3), left_window_size = -1, right_window_size = -1,
  softmax_precision = define.among(1, 10, 16), -- The softmax is in f32 or better.
}, function(a, query, key, value, mask, pastKeys, pastValues, lengths)
  local q, k, v = byHeads(query, a.q_num_heads), byHeads(key, a.kv_num_heads), byHeads(value, a.kv_num_heads)
  local earlier = pastKeys and pastKeys:size(2) or 0
  if pastKeys then k, v = oa.concat({ pastKeys, k }, 2), oa.concat({ pastValues, v }, 2) end
  local isPlainlyCausal = a.is_causal and not lengths and a.left_window_size < 0 and earlier + q:size(2) == k:size(2)
  local byStages = a.softcap > 0 or a.outputs[4]
  local causal = isPlainlyCausal and not byStages
  local bias = biasOf(mask, not causal and reachOf(a, q:size(2), k:size(2), earlier, lengths) or nil, k)
  if not byStages then
    return joinedLike(oa.attention(q, k, v, { scale = a.scale, mask = bias, causal = causal }), query), k, v
  end
  local y, stage = attendByStages(a, q, k, v, bias)
  return joinedLike(y, query), k, v, stage
end, { outputs = 4, widens = true })

ops.RotaryEmbedding = define.op("x !cosines !sines positions?",
  { interleaved = false, num_heads = define.INT, rotary_embedding_dim = 0 },
  function(a, input, cosines, sines, positions)
    local x = byHeads(input, #input:shape() == 3 and a.num_heads or nil)
    local turned = a.rotary_embedding_dim > 0 and a.rotary_embedding_dim or x:size(3)
    local half = math.floor(turned / 2)
    if positions then cosines, sines = cosines[positions], sines[positions] end
    cosines, sines = cosines:unsqueeze(1), sines:unsqueeze(1)
    local first = along(x, 3, a.interleaved and { 0, turned, 2 } or { 0, half })
    local second = along(x, 3, a.interleaved and { 1, turned, 2 } or { half, turned })
    local turns = { first * cosines - second * sines, first * sines + second * cosines }
    local front = oa.stack(turns, a.interleaved and 4 or 3):flatten(3)
    return joinedLike(oa.concat({ front, along(x, 3, { turned }) }, 3), input)
  end, { widens = true })

return ops
