-- The normal distribution.

local oa = require "oa"
local common = require "oa.distributions.common"
local options = require "oa.options"
local native = require "oa.native"

local refuseWhere = native.refuseWhere
local LOG_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2

local normal = {}

---A normal distribution for each element.
---@class oa.distributions.Normal
---@field loc oa.Matrix
---@field scale oa.Matrix
---@field mean oa.Matrix the same as `loc`
---@field mode oa.Matrix the same as `loc`
---@field stddev oa.Matrix the same as `scale`
---@field variance oa.Matrix
local Normal = {}

local metatable = common.class("Normal", Normal, {
  mean = function(self) return self.loc end,
  mode = function(self) return self.loc end,
  stddev = function(self) return self.scale end,
  variance = function(self) return self.scale ^ 2 end,
})

---Checks the parameters, and gives them one shape.
---@param name string of the class
---@param loc oa.Matrix|number
---@param scale oa.Matrix|number
---@param ... any
---@return {loc: oa.Matrix, scale: oa.Matrix}
function normal.readParameters(name, loc, scale, ...)
  local caller = "distributions." .. name
  options.noMore(caller, 2, ...)
  local centre = common.asFloats(options.argument(caller, "loc", loc, common.numberOrMatrix), scale)
  local width = common.asFloats(options.argument(caller, "scale", scale, common.numberOrMatrix), loc)
  local shape = common.broadcast(caller, "loc and scale", centre:shape(), width:shape())
  refuseWhere(centre:isnan(), centre, name .. ".loc")
  refuseWhere(width:gt(0):bitwiseNot(), width, name .. ".scale")
  return { loc = centre:expand(shape), scale = width:expand(shape) }
end

---loc + scale * noise.
---@param caller string
---@param parameters {loc: oa.Matrix, scale: oa.Matrix}
---@param ... any the shape of the samples
---@return oa.Matrix
function normal.draw(caller, parameters, ...)
  local loc = parameters.loc
  return loc + parameters.scale * oa.philoxNormal(loc:detach():expand(common.drawShape(caller, loc:shape(), ...)))
end

---@param parameters {loc: oa.Matrix, scale: oa.Matrix}
---@param x oa.Matrix
---@return oa.Matrix
function normal.logDensity(parameters, x)
  local standard = (x - parameters.loc) / parameters.scale
  return standard ^ 2 * -0.5 - (parameters.scale:log() + LOG_ROOT_OF_TWO_PI)
end

---Draws values that pass gradients to `loc` and `scale`.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function Normal:rsample(shape, ...)
  common.expectColon(self, "rsample")
  return normal.draw("Normal:rsample", self, shape, ...)
end

---Draws values without a gradient.
---@param shape? integer[] of the samples, whose axes come before those of the batch
---@return oa.Matrix
function Normal:sample(shape, ...)
  common.expectColon(self, "sample")
  return oa.noGrad(normal.draw, "Normal:sample", self, shape, ...)
end

---The logarithm of the density at each element of `value`, which broadcasts with the batch.
---@param value oa.Matrix|number
---@return oa.Matrix
function Normal:logProb(value, ...)
  common.expectColon(self, "logProb")
  local x = common.readValue("Normal:logProb", self.loc:shape(), self.loc, value, ...)
  refuseWhere(x:isnan(), x, "real")
  return normal.logDensity(self, x)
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
