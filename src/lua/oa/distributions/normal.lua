-- The normal distribution.

local oa = require "oa"
local common = require "oa.distributions.common"
local options = require "oa.options"
local native = require "oa.native"

local refuseWhere = native.refuseWhere
local LOG_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2

local normal = {}

---The parameters as they were given. Each use broadcasts them anew, so no graph outlives a backward pass.
---@class oa.distributions.Given
---@field centre oa.Matrix
---@field width oa.Matrix
---@field batch integer[] empty for two numbers

---@param self {given: oa.distributions.Given}
---@return oa.Matrix
function normal.loc(self) return self.given.centre:expand(common.storable(self.given.batch)) end

---@param self {given: oa.distributions.Given}
---@return oa.Matrix
function normal.scale(self) return self.given.width:expand(common.storable(self.given.batch)) end

---A normal distribution for each element.
---@class oa.distributions.Normal
---@field package given oa.distributions.Given
---@field loc oa.Matrix
---@field scale oa.Matrix
---@field mean oa.Matrix the same as `loc`
---@field mode oa.Matrix the same as `loc`
---@field stddev oa.Matrix the same as `scale`
---@field variance oa.Matrix
local Normal = {}

local metatable = common.class("Normal", Normal, {
  loc = normal.loc,
  scale = normal.scale,
  mean = normal.loc,
  mode = normal.loc,
  stddev = normal.scale,
  variance = function(self) return self.scale ^ 2 end,
})

---Checks the parameters.
---@param name string of the class
---@param loc oa.Matrix|number
---@param scale oa.Matrix|number
---@param ... any
---@return {given: oa.distributions.Given}
function normal.readParameters(name, loc, scale, ...)
  local caller = "distributions." .. name
  options.noMore(caller, 2, ...)
  local centre = common.asFloats(options.argument(caller, "loc", loc, common.numberOrMatrix), scale)
  local width = common.asFloats(options.argument(caller, "scale", scale, common.numberOrMatrix), loc)
  local batch = common.broadcast(caller, "loc and scale", common.batchOf(loc), common.batchOf(scale))
  refuseWhere(centre:isnan(), centre, name .. ".loc")
  refuseWhere(width:gt(0):bitwiseNot(), width, name .. ".scale")
  return { given = { centre = centre, width = width, batch = batch } }
end

---loc + scale * noise.
---@param caller string
---@param given oa.distributions.Given
---@param ... any the shape of the samples
---@return oa.Matrix
function normal.draw(caller, given, ...)
  local shape = common.storable(common.drawShape(caller, given.batch, ...))
  return given.centre + given.width * oa.philoxNormal(given.centre:detach():expand(shape))
end

---@param given oa.distributions.Given
---@param x oa.Matrix
---@return oa.Matrix
function normal.logDensity(given, x)
  local standard = (x - given.centre) / given.width
  return standard ^ 2 * -0.5 - (given.width:log() + LOG_ROOT_OF_TWO_PI)
end

---Draws values that pass gradients to `loc` and `scale`.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function Normal:rsample(shape, ...)
  common.expectColon(self, "rsample")
  return normal.draw("Normal:rsample", self.given, shape, ...)
end

---Draws values without a gradient.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function Normal:sample(shape, ...)
  common.expectColon(self, "sample")
  return oa.noGrad(normal.draw, "Normal:sample", self.given, shape, ...)
end

---The logarithm of the density at each element of `value`, which broadcasts with the batch.
---@param value oa.Matrix|number
---@return oa.Matrix
function Normal:logProb(value, ...)
  common.expectColon(self, "logProb")
  local x = common.readValue("Normal:logProb", self.given.batch, self.given.centre, value, ...)
  refuseWhere(x:isnan(), x, "real")
  return normal.logDensity(self.given, x)
end

---The entropy of each element, in nats.
---@return oa.Matrix
function Normal:entropy(...)
  common.expectColon(self, "entropy")
  options.noMore("Normal:entropy", 0, ...)
  return self.scale:log() + (0.5 + LOG_ROOT_OF_TWO_PI)
end

---A normal distribution for each element of `loc` and `scale`, which broadcast.
---@param loc oa.Matrix|number the mean
---@param scale oa.Matrix|number the standard deviation, above 0
---@return oa.distributions.Normal
function normal.new(loc, scale, ...)
  return setmetatable(normal.readParameters("Normal", loc, scale, ...), metatable)
end

return normal
