-- Vector quantisation.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local recompute = require "oa.recompute"

local raise = native.raise

---Replaces each vector of `[..., width]` by the nearest of `count` codes, and passes the gradient straight through.
---@class oa.nn.VectorQuantizer: oa.nn.Module
---@field codebook oa.Matrix `[count, width]`
---@field embed_sum? oa.Matrix `[count, width]`: the moving average of the sum of each code's vectors
---@field cluster_size? oa.Matrix `[count]`: the same of their number
---@field seed? oa.Matrix `[1]`: picks the vectors that revive dead codes
---@field decay number
---@field deadThreshold number
---@field eps number
---@field normalize boolean
local VectorQuantizer = base.Module:extend "VectorQuantizer"

---@class oa.nn.VectorQuantizerOptions
---@field commitment? number the weight of the loss that draws the vectors toward their codes
---@field ema? boolean whether the codes are moving averages of their vectors; otherwise they are a parameter
---@field decay? number of those averages
---@field deadThreshold? number a code that averages fewer vectors per call restarts at one of them; 0 is never
---@field eps? number
---@field normalize? boolean whether updated codes are scaled to a root mean square of 1

local schema = options.declare("nn.VectorQuantizer", {
  commitment = options.nonNegative(0.25),
  ema = options.boolean(true),
  decay = options.probability(0.99),
  deadThreshold = options.nonNegative(0.1),
  eps = options.positive(1e-5),
  normalize = options.boolean(false),
})

local EMA_OPTIONS = { "decay", "deadThreshold", "eps", "normalize" }
fields.declare(VectorQuantizer, {
  commitment = schema.commitment,
  decay = schema.decay,
  deadThreshold = schema.deadThreshold,
  eps = schema.eps,
  normalize = schema.normalize,
}, "count width ema")

---@param count integer
---@param width integer
---@param given? oa.nn.VectorQuantizerOptions
function VectorQuantizer:init(count, width, given)
  self.count = options.argument("nn.VectorQuantizer", "count", count, options.count())
  self.width = options.argument("nn.VectorQuantizer", "width", width, options.count())
  local settings = options.check("nn.VectorQuantizer", given, schema)
  self.commitment, self.ema = settings.commitment, settings.ema
  for _, name in ipairs(EMA_OPTIONS) do
    if not self.ema and given and given[name] ~= nil then
      raise(("nn.VectorQuantizer: %s applies to the moving averages, which ema = false turns off"):format(name))
    end
    if self.ema then
      self[name] = settings[name]
    end
  end
  local codes = oa.randXavier { self.count, self.width }
  if not self.ema then
    self.codebook = base.parameter(codes)
    return
  end
  -- Codes that can be revived start out dead, so that the first batch puts them among the data.
  local size = self.deadThreshold > 0 and 0 or 1
  self.codebook = base.buffer(codes)
  self.embed_sum = base.buffer(codes * size)
  self.cluster_size = base.buffer(oa.full({ self.count }, size))
  self.seed = base.buffer(oa.zeros({ 1 }, "i32"))
end

---@param quantizer oa.nn.VectorQuantizer
---@param x oa.Matrix
---@return oa.Matrix vectors `[N, width]`
---@return integer[] shape that of their ids
local function asVectors(quantizer, x)
  if not oa.isMatrix(x) or x:size(-1) ~= quantizer.width then
    raise(("nn.VectorQuantizer: the input must be [..., %d], got %s"):format(quantizer.width, options.show(x)))
  end
  local shape = x:shape()
  shape[#shape] = #shape == 1 and 1 or nil
  return x:reshape { -1, quantizer.width }, shape
end

---The id of each vector's nearest code. Changes nothing.
---@param x oa.Matrix `[..., width]`
---@return oa.Matrix ids `[...]`
function VectorQuantizer:encode(x)
  local vectors, shape = asVectors(self, x)
  return oa.vqAssign(vectors, self.codebook).idx:reshape(shape)
end

---@param ids oa.Matrix `[...]`
---@return oa.Matrix codes `[..., width]`
function VectorQuantizer:decode(ids)
  local codes = oa.gather(self.codebook, ids)
  local shape = ids:shape()
  shape[#shape + 1] = self.width
  return codes:reshape(shape)
end

---@param quantizer oa.nn.VectorQuantizer
---@param vectors oa.Matrix
---@param ids oa.Matrix
local function updateAverages(quantizer, vectors, ids)
  oa.vqEmaUpdate(vectors, ids, quantizer.embed_sum, quantizer.cluster_size, quantizer.codebook, quantizer.decay,
    quantizer.eps, quantizer.deadThreshold, quantizer.seed, quantizer.normalize)
  -- Code k uses `seed + k`, so the next call starts where this one ended.
  quantizer.seed:assign(quantizer.seed + quantizer.count)
end

---In training, moving averages are updated after the codes have been read.
---@param x oa.Matrix `[..., width]`
---@return oa.Matrix quantized `[..., width]`
---@return oa.Matrix ids `[...]`
---@return oa.Matrix loss `[1]`, to add to the task's own
function VectorQuantizer:forward(x)
  local vectors, shape = asVectors(self, x)
  local codebook = self.ema and recompute.asAtFirst(self.codebook) or self.codebook:detach()
  local nearest, fixed = oa.vqAssign(vectors, codebook), vectors:detach()
  local loss = self.commitment * oa.mseLoss(vectors, nearest.zq)
  if not self.ema then
    loss = loss + oa.mseLoss(oa.gather(self.codebook, nearest.idx), fixed)
  elseif self.training and native.isRecomputing() and not recompute.isRepeating() then
    raise("nn.VectorQuantizer: each call in training moves the codes, so a custom op's backward cannot repeat one; "
      .. "use oa.recompute, or set ema = false")
  elseif self.training and #vectors > 0 and not native.isRecomputing() then
    updateAverages(self, fixed, nearest.idx)
  end
  -- Grouped so, the value is the code's own, without rounding.
  local quantized = nearest.zq + (vectors - fixed)
  return quantized:reshape(x:shape()), nearest.idx:reshape(shape), loss
end

return { VectorQuantizer = VectorQuantizer }
