-- Layers without parameters that shrink or enlarge images `[N, C, H, W]` and sequences `[N, C, L]`.

local oa = require "oa"
local Module = require("oa.nn.module").Module
local native = require "oa.native"
local fields = require "oa.nn.fields"
local options = require "oa.options"
local sizes = require "oa.nn.sizes"

local adaptiveAveragePool = native["nn.AdaptiveAvgPool2d"]

local sizeRule = sizes.pair(options.count())

---@class oa.nn.PoolOptions
---@field stride? integer|integer[] the kernel by default
---@field padding? integer|integer[] below the kernel
---@field dilation? integer|integer[] of a max pool
---@field ceilMode? boolean keeps a last window that reaches beyond the end
---@field countIncludePad? boolean whether an average counts the padding as zeros

---@class oa.nn.Pool: oa.nn.Module
---@field kernel integer|integer[]
---@field stride integer|integer[]
---@field padding integer|integer[]

---@param name string
---@param pool function the op
---@param perAxis fun(rule: oa.options.Rule): oa.options.Rule
---@param averages boolean
---@return any class
local function definePool(name, pool, perAxis, averages)
  local class, caller, kernelRule = Module:extend(name), "nn." .. name, perAxis(options.count())
  local schema = options.declare(caller, {
    stride = kernelRule,
    padding = perAxis(options.natural(0)),
    dilation = not averages and perAxis(options.count(1)) or nil,
    ceilMode = options.boolean(false),
    countIncludePad = averages and options.boolean(true) or nil,
  })
  local changeable = { kernel = kernelRule }
  for key, rule in pairs(schema) do changeable[key] = rule end
  fields.declare(class, changeable)

  ---@param kernel integer|integer[]
  ---@param given? oa.nn.PoolOptions
  function class:init(kernel, given)
    self.kernel = options.argument(caller, "the kernel", kernel, kernelRule)
    local settings = options.check(caller, given, schema)
    settings.stride = settings.stride or self.kernel
    for key, value in pairs(settings) do self[key] = value end
  end

  ---@param x oa.Matrix
  ---@return oa.Matrix
  function class:forward(x)
    if averages then
      return pool(x, self.kernel, self.stride, self.padding, self.ceilMode, self.countIncludePad)
    end
    return pool(x, self.kernel, self.stride, self.padding, self.dilation, self.ceilMode)
  end

  return class
end

---The largest element of each window of `[N, C, L]`.
---@class oa.nn.MaxPool1d: oa.nn.Pool

---The largest element of each window of `[N, C, H, W]`. A size is one integer or `{down, across}`.
---@class oa.nn.MaxPool2d: oa.nn.Pool

---The mean of each window of `[N, C, L]`.
---@class oa.nn.AvgPool1d: oa.nn.Pool

---The mean of each window of `[N, C, H, W]`. Unlike `oa.avgPool2d`, it counts the padding as zeros by default.
---@class oa.nn.AvgPool2d: oa.nn.Pool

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

return {
  MaxPool1d = definePool("MaxPool1d", native["nn.MaxPool1d"], sizes.single, false),
  MaxPool2d = definePool("MaxPool2d", native["nn.MaxPool2d"], sizes.pair, false),
  AvgPool1d = definePool("AvgPool1d", native["nn.AvgPool1d"], sizes.single, true),
  AvgPool2d = definePool("AvgPool2d", oa.avgPool2d, sizes.pair, true),
  AdaptiveAvgPool2d = AdaptiveAvgPool2d,
  Upsample = Upsample,
}
