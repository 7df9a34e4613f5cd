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
local TanhNormal = {}

local metatable = common.class("TanhNormal", TanhNormal, {
  mode = function(self) return self.loc:tanh() end,
  mean = function() native.raise "TanhNormal.mean has no closed form; for tanh(loc), read its mode" end,
  entropy = function() native.raise "TanhNormal:entropy has no closed form; estimate it as -logProb(rsample())" end,
})

---For each draw, what it was before the tanh. In f32 that rounds everything beyond 9 to 1, which no atanh can undo.
---@type table<oa.Matrix, oa.Matrix>
local origins = setmetatable({}, { __mode = "k" })

---@param caller string
---@param self oa.distributions.TanhNormal
---@param ... any the shape of the samples
---@return oa.Matrix
local function draw(caller, self, ...)
  local origin = normal.draw(caller, self, ...)
  local value = origin:tanh()
  origins[value] = origin
  return value
end

---Whether a draw can still stand for its origin. A scope may have freed that, and the draw may have become a leaf.
---@param value oa.Matrix
---@param origin? oa.Matrix
---@return boolean
local function hasOrigin(value, origin)
  return origin ~= nil and pcall(origin.size, origin) and origin:requiresGrad() == value:requiresGrad()
end

---The inverse of tanh, which takes 1 for the float before it.
---@param value oa.Matrix
---@return oa.Matrix
local function unsquashed(value)
  local edge, origin = 1 - common.EPSILON[value:dtype()] / 2, origins[value]
  local inverse = value:clamp(-edge, edge):atanh()
  if not hasOrigin(value, origin) then return inverse end
  return oa.where(origin:detach():tanh():eq(value), origin, inverse) -- Some elements may have been overwritten.
end

---Draws values that pass gradients to `loc` and `scale`.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function TanhNormal:rsample(shape, ...)
  common.expectColon(self, "rsample")
  return draw("TanhNormal:rsample", self, shape, ...)
end

---Draws values without a gradient.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function TanhNormal:sample(shape, ...)
  common.expectColon(self, "sample")
  return oa.noGrad(draw, "TanhNormal:sample", self, shape, ...)
end

---The logarithm of the density at each element of `value`, which broadcasts with the batch.
---For the very matrix that `sample` or `rsample` returned, it is accurate even where tanh has rounded to 1.
---@param value oa.Matrix|number
---@return oa.Matrix
function TanhNormal:logProb(value, ...)
  common.expectColon(self, "logProb")
  local y = common.asFloats((common.readValue("TanhNormal:logProb", self.loc:shape(), self.loc, value, ...)), self.loc)
  native.refuseWhere(y:clamp(-1, 1):ne(y), y, "squashed")
  local x = unsquashed(y)
  -- The slope of tanh is 1 - tanh(x)^2 = 4 sigmoid(2x) sigmoid(-2x), whose logarithm does not cancel.
  local logSlope = (2 * x):logSigmoid() + (-2 * x):logSigmoid() + math.log(4)
  return normal.logDensity(self, x) - logSlope
end

---The distribution of `tanh(x)` for a normal `x`, as a policy with bounded actions has. `loc` and `scale` broadcast.
---@param loc oa.Matrix|number the mean of `x`
---@param scale oa.Matrix|number its standard deviation, above 0
---@return oa.distributions.TanhNormal
local function new(loc, scale, ...)
  return setmetatable(normal.readParameters("TanhNormal", loc, scale, ...), metatable)
end

return new
