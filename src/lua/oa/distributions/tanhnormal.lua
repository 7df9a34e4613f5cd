-- A normal distribution that tanh has squashed into [-1, 1].

local oa = require "oa"
local common = require "oa.distributions.common"
local native = require "oa.native"
local normal = require "oa.distributions.normal"

---The distribution of `tanh(x)` for a normal `x`, for each element. It has no closed form for its mean or entropy.
---@class oa.distributions.TanhNormal
---@field loc oa.Matrix the mean of `x`
---@field scale oa.Matrix its standard deviation
---@field mode oa.Matrix `tanh(loc)`, the action of a deterministic policy; strictly it is the median
---@field package given oa.distributions.Given
local TanhNormal = {}

local metatable = common.class("TanhNormal", TanhNormal, {
  loc = normal.loc,
  scale = normal.scale,
  mode = function(self) return self.loc:tanh() end,
  mean = function() native.raise "TanhNormal.mean has no closed form; for tanh(loc), read its mode" end,
  entropy = function() native.raise "TanhNormal:entropy has no closed form; estimate it with rsampleWithLogProb" end,
})

---The logarithm of the density at `tanh(x)`.
---@param given oa.distributions.Given
---@param x oa.Matrix
---@return oa.Matrix
local function logDensity(given, x)
  -- The slope of tanh is 1 - tanh(x)^2 = 4 sigmoid(2x) sigmoid(-2x), whose logarithm does not cancel.
  local logSlope = (2 * x):logSigmoid() + (-2 * x):logSigmoid() + math.log(4)
  return normal.logDensity(given, x) - logSlope
end

---Draws values that pass gradients to `loc` and `scale`.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function TanhNormal:rsample(shape, ...)
  common.expectColon(self, "rsample")
  return normal.draw("TanhNormal:rsample", self.given, shape, ...):tanh()
end

---Draws as `rsample` does, and gives the logarithm of each draw's density, which is accurate even where tanh has
---rounded to 1.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix value
---@return oa.Matrix logProb
function TanhNormal:rsampleWithLogProb(shape, ...)
  common.expectColon(self, "rsampleWithLogProb")
  local x = normal.draw("TanhNormal:rsampleWithLogProb", self.given, shape, ...)
  return x:tanh(), logDensity(self.given, x)
end

---Draws values without a gradient.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function TanhNormal:sample(shape, ...)
  common.expectColon(self, "sample")
  return oa.noGrad(normal.draw, "TanhNormal:sample", self.given, shape, ...):tanh()
end

---The logarithm of the density at each element of `value`, which broadcasts with the batch. ±1 counts as the float
---next to it. For the density of a fresh draw, use `rsampleWithLogProb`.
---@param value oa.Matrix|number
---@return oa.Matrix
function TanhNormal:logProb(value, ...)
  common.expectColon(self, "logProb")
  local given = self.given
  local y = common.asFloats((common.readValue("TanhNormal:logProb", given.batch, given.centre, value, ...)))
  native.refuseWhere(y:clamp(-1, 1):ne(y), y, "squashed")
  local edge = 1 - common.EPSILON[y:dtype()] / 2
  return logDensity(given, y:clamp(-edge, edge):atanh())
end

---The distribution of `tanh(x)` for a normal `x`, as a policy with bounded actions has. `loc` and `scale` broadcast.
---@param loc oa.Matrix|number the mean of `x`
---@param scale oa.Matrix|number its standard deviation, above 0
---@return oa.distributions.TanhNormal
local function new(loc, scale, ...)
  return setmetatable(normal.readParameters("TanhNormal", loc, scale, ...), metatable)
end

return new
