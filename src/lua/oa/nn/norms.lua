-- Normalisation over the last dim.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local options = require "oa.options"

local layerNorm, rmsNorm = oa.layerNorm, oa.rmsNorm

local F32_EPSILON = 2 ^ -23

---Standardises the last dim, then scales and shifts it.
---@class oa.nn.LayerNorm: oa.nn.Module
---@field weight oa.Matrix `[width]`
---@field bias? oa.Matrix `[width]`
local LayerNorm = base.Module:extend "LayerNorm"

local layerNormSchema = options.declare("nn.LayerNorm", {
  eps = options.nonNegative(1e-5),
  bias = options.boolean(true),
})
fields.declare(LayerNorm, { eps = layerNormSchema.eps, bias = fields.parameter }, "width")

---@param width integer
---@param given? {eps?: number, bias?: boolean}
function LayerNorm:init(width, given)
  width = options.argument("nn.LayerNorm", "width", width, options.count())
  local settings = options.check("nn.LayerNorm", given, layerNormSchema)
  self.eps = settings.eps
  self.weight = base.parameter(oa.ones { width })
  if settings.bias then
    self.bias = base.parameter(oa.zeros { width })
  end
end

---@param x oa.Matrix
---@return oa.Matrix
function LayerNorm:forward(x)
  return layerNorm(x, self.weight, self.bias, self.eps)
end

---Divides the last dim by its root mean square, then scales it.
---@class oa.nn.RMSNorm: oa.nn.Module
---@field weight oa.Matrix `[width]`
local RMSNorm = base.Module:extend "RMSNorm"

local rmsNormSchema = options.declare("nn.RMSNorm", { eps = options.nonNegative(F32_EPSILON) })
fields.declare(RMSNorm, rmsNormSchema, "width bias")

---@param width integer
---@param given? {eps?: number}
function RMSNorm:init(width, given)
  width = options.argument("nn.RMSNorm", "width", width, options.count())
  self.eps = options.check("nn.RMSNorm", given, rmsNormSchema).eps
  self.weight = base.parameter(oa.ones { width })
end

---@param x oa.Matrix
---@return oa.Matrix
function RMSNorm:forward(x)
  return rmsNorm(x, self.weight, self.eps)
end

return { LayerNorm = LayerNorm, RMSNorm = RMSNorm }
