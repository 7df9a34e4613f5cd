-- A choice between 0 and 1.

local oa = require "oa"
local common = require "oa.distributions.common"
local options = require "oa.options"
local native = require "oa.native"

local refuseWhere = native.refuseWhere

---A choice between 0 and 1 for each element.
---@class oa.distributions.Bernoulli
---@field probs oa.Matrix the probabilities of 1
---@field logits oa.Matrix their log-odds
---@field mean oa.Matrix the same as `probs`
---@field variance oa.Matrix
---@field mode oa.Matrix 1 where `probs` is at least a half, else 0
---@field package batch integer[] empty for a number
local Bernoulli = {}

---The probabilities of 0. Those from logits keep their digits where 1 is nearly certain.
---@param self oa.distributions.Bernoulli
---@return oa.Matrix
local function complement(self)
  local probs = rawget(self, "probs")
  return probs and 1 - probs or (-self.logits):sigmoid()
end

local metatable = common.class("Bernoulli", Bernoulli, {
  probs = function(self) return self.logits:sigmoid() end,
  logits = function(self)
    local uncertain = common.awayFromCertainty(self.probs)
    return uncertain:log() - (-uncertain):log1p()
  end,
  mean = function(self) return self.probs end,
  variance = function(self) return self.probs * complement(self) end,
  mode = function(self) return self.logits:ge(0):cast(self.logits:dtype()) end,
})

---Draws zeros and ones, in the dtype of the parameters.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function Bernoulli:sample(shape, ...)
  common.expectColon(self, "sample")
  return oa.bernoulli(self.probs:expand(common.storable(common.drawShape("Bernoulli:sample", self.batch, shape, ...))))
end

---The logarithm of the probability of each 0 or 1 in `value`, which broadcasts with the batch.
---@param value oa.Matrix|number
---@return oa.Matrix
function Bernoulli:logProb(value, ...)
  common.expectColon(self, "logProb")
  local logits = self.logits
  local outcomes = common.readValue("Bernoulli:logProb", self.batch, logits, value, ...)
  refuseWhere(outcomes:ne(0):bitwiseAnd(outcomes:ne(1)), outcomes, "coin")
  return oa.where(outcomes, logits, -logits):logSigmoid()
end

---The entropy of each element, in nats.
---@return oa.Matrix
function Bernoulli:entropy(...)
  common.expectColon(self, "entropy")
  options.noMore("Bernoulli:entropy", 0, ...)
  local logits = self.logits:clamp(-common.LARGEST_LOGIT, common.LARGEST_LOGIT)
  return oa.neg(self.probs * logits:logSigmoid() + complement(self) * oa.logSigmoid(-logits))
end

---A choice between 0 and 1 for each element of `{ probs = }` or `{ logits = }`. A matrix or a number is `probs`.
---@param given oa.distributions.Chances|oa.Matrix|number
---@return oa.distributions.Bernoulli
local function new(given, ...)
  local probs, logits, batch = common.readChances("distributions.Bernoulli", given, ...)
  if logits then
    refuseWhere(logits:isnan(), logits, "coinLogits")
  elseif probs then
    refuseWhere(probs:clamp(0, 1):ne(probs), probs, "coinProbs")
  end
  return setmetatable({ batch = batch, probs = probs, logits = logits }, metatable)
end

return new
