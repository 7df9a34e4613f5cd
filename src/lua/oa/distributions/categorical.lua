-- A choice of one among several classes.

local oa = require "oa"
local common = require "oa.distributions.common"
local options = require "oa.options"
local native = require "oa.native"

local refuseWhere = native.refuseWhere

---A choice among the classes along the last axis, for each position of the others.
---@class oa.distributions.Categorical
---@field logits oa.Matrix `[..., C]`: the logarithms of `probs`
---@field probs oa.Matrix `[..., C]`: each row sums to 1
---@field mode oa.Matrix `[...]`: the first likeliest class
---@field package batch integer[] empty for a single row
local Categorical = {}

local metatable = common.class("Categorical", Categorical, {
  probs = function(self) return self.logits:exp() end,
  mode = function(self) return (rawget(self, "probs") or self.logits):argMaxAlong(-1) end,
})

---Draws classes, as `"i32"`.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function Categorical:sample(shape, ...)
  common.expectColon(self, "sample")
  local result, count = common.drawShape("Categorical:sample", self.batch, shape, ...), 1
  for axis = 1, #result - #self.batch do count = count * result[axis] end
  local rows = self.probs:detach():reshape { -1, self.logits:size(-1) }
  local classes = oa.multinomial(rows, math.max(count, 1), true):transpose()
  return classes[{ { 0, count } }]:reshape(common.storable(result))
end

---The logarithm of the probability of each class in `value`, which broadcasts with the batch.
---@param value oa.Matrix|integer
---@return oa.Matrix
function Categorical:logProb(value, ...)
  common.expectColon(self, "logProb")
  local classes, shape = common.readValue("Categorical:logProb", self.batch, self.logits, value, ...)
  local count = self.logits:size(-1)
  local valid = classes:cast("i32"):clamp(0, count - 1)
  refuseWhere(valid:ne(classes), classes, "class")
  local logits = self.logits:expand(common.joined(shape, { count }))
  return logits:gatherAlong(valid:expand(shape):unsqueeze(-1), -1):reshape(shape)
end

---The entropy of each row, in nats. A class of probability 0 adds nothing.
---@return oa.Matrix
function Categorical:entropy(...)
  common.expectColon(self, "entropy")
  options.noMore("Categorical:entropy", 0, ...)
  return oa.neg(oa.reduceSum(self.probs * self.logits:clampMin(-common.LARGEST_LOGIT), -1))
end

---A choice among classes, from `{ logits = }` or `{ probs = }` of shape `[..., C]`. Neither has to be normalised.
---A logit of -inf rules its class out. A matrix alone is taken as `probs`.
---@param given oa.distributions.Chances|oa.Matrix
---@return oa.distributions.Categorical
local function new(given, ...)
  local probs, logits, shape = common.readChances("distributions.Categorical", given, ...)
  options.argument("distributions.Categorical", "the number of classes", table.remove(shape), options.count())
  if logits then
    local largest = logits:detach():reduceMax(-1)
    refuseWhere(largest:isFinite():bitwiseNot(), largest, "classLogits")
    logits = logits:logSoftmax()
  elseif probs then
    local totals = probs:reduceSum(-1, true)
    refuseWhere(probs:lt(0), probs, "classProbs")
    refuseWhere(totals:le(0):bitwiseOr(totals:isFinite():bitwiseNot()), totals, "classTotals")
    probs = probs / totals
    logits = common.awayFromCertainty(probs):log()
  end
  return setmetatable({ batch = shape, probs = probs, logits = logits }, metatable)
end

return new
