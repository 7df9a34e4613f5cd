-- Layers without parameters that shrink or enlarge images `[N, C, H, W]`.

local oa = require "oa"
local Module = require("oa.nn.module").Module
local native = require "oa.native"
local fields = require "oa.nn.fields"
local options = require "oa.options"
local pair = require("oa.nn.sizes").pair

local maxPool, averagePool = native["nn.MaxPool2d"], native["nn.AvgPool2d"]
local adaptiveAveragePool = native["nn.AdaptiveAvgPool2d"]

local sizeRule, paddingRule = pair(options.count()), pair(options.natural(0))

---@class oa.nn.Pool: oa.nn.Module
---@field kernel integer[]
---@field stride integer[] the kernel by default
---@field padding integer[] below the kernel

---The largest element of each window of `[N, C, H, W]`. A size is one integer or `{down, across}`.
---@class oa.nn.MaxPool2d: oa.nn.Pool
local MaxPool2d = Module:extend "MaxPool2d"

local maxPoolSchema = options.declare("nn.MaxPool2d", { stride = sizeRule, padding = paddingRule })
fields.declare(MaxPool2d, { kernel = sizeRule, stride = sizeRule, padding = paddingRule }, "dilation")

---@param kernel integer|integer[]
---@param given? {stride?: integer|integer[], padding?: integer|integer[]} the stride is the kernel by default
function MaxPool2d:init(kernel, given)
  self.kernel = options.argument("nn.MaxPool2d", "the kernel", kernel, sizeRule)
  local settings = options.check("nn.MaxPool2d", given, maxPoolSchema)
  self.stride, self.padding = settings.stride or self.kernel, settings.padding
end

---@param x oa.Matrix
---@return oa.Matrix
function MaxPool2d:forward(x)
  return maxPool(x, self.kernel, self.stride, self.padding)
end

---The mean of each window of `[N, C, H, W]`. Unlike `oa.avgPool2d`, it counts the padding as zeros by default.
---@class oa.nn.AvgPool2d: oa.nn.Pool
local AvgPool2d = Module:extend "AvgPool2d"

local averagePoolSchema = options.declare("nn.AvgPool2d", {
  stride = sizeRule,
  padding = paddingRule,
  countIncludePad = options.boolean(true),
})
fields.declare(AvgPool2d, {
  kernel = sizeRule,
  stride = sizeRule,
  padding = paddingRule,
  countIncludePad = options.boolean(),
})

---@param kernel integer|integer[]
---@param given? {stride?: integer|integer[], padding?: integer|integer[], countIncludePad?: boolean} as for MaxPool2d
function AvgPool2d:init(kernel, given)
  self.kernel = options.argument("nn.AvgPool2d", "the kernel", kernel, sizeRule)
  local settings = options.check("nn.AvgPool2d", given, averagePoolSchema)
  self.stride, self.padding = settings.stride or self.kernel, settings.padding
  self.countIncludePad = settings.countIncludePad
end

---@param x oa.Matrix
---@return oa.Matrix
function AvgPool2d:forward(x)
  return averagePool(x, self.kernel, self.stride, self.padding, self.countIncludePad)
end

---Averages images of any size down to one size.
---@class oa.nn.AdaptiveAvgPool2d: oa.nn.Module
local AdaptiveAvgPool2d = Module:extend "AdaptiveAvgPool2d"
fields.declare(AdaptiveAvgPool2d, { size = sizeRule }, "output_size")

---@param size integer|integer[]
---@param given? table which must be empty
function AdaptiveAvgPool2d:init(size, given)
  self.size = options.argument("nn.AdaptiveAvgPool2d", "the size", size, sizeRule)
  options.check("nn.AdaptiveAvgPool2d", given, {})
end

---@param x oa.Matrix
---@return oa.Matrix
function AdaptiveAvgPool2d:forward(x)
  return adaptiveAveragePool(x, self.size[1], self.size[2])
end

---Enlarges `[N, C, H, W]` by a whole factor, PyTorch's `scale_factor`. The bilinear mode is without `align_corners`.
---@class oa.nn.Upsample: oa.nn.Module
local Upsample = Module:extend "Upsample"

local upsampleSchema = options.declare("nn.Upsample", { mode = options.oneOf({ "nearest", "bilinear" }, "nearest") })
fields.declare(Upsample, { factor = options.count(), mode = upsampleSchema.mode }, "size")

---@param factor integer
---@param given? {mode?: "nearest"|"bilinear"}
function Upsample:init(factor, given)
  self.factor = options.argument("nn.Upsample", "the factor", factor, options.count())
  self.mode = options.check("nn.Upsample", given, upsampleSchema).mode
end

---@param x oa.Matrix
---@return oa.Matrix
function Upsample:forward(x)
  return oa.upsample(x, self.factor, self.mode == "bilinear")
end

return { MaxPool2d = MaxPool2d, AvgPool2d = AvgPool2d, AdaptiveAvgPool2d = AdaptiveAvgPool2d, Upsample = Upsample }
