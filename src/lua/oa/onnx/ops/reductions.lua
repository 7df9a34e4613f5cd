-- Reductions, running sums, softmaxes and the largest elements.

local oa = require "oa"
local define = require "oa.onnx.define"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local along, asIndices, axisOf, shapeOf = values.along, values.asIndices, values.axisOf, values.shapeOf

local ops = {}

---@param shape integer[]
---@param isReduced table<integer, any> by axis
---@param keepsAxes boolean
---@return integer[]
local function shapeAfter(shape, isReduced, keepsAxes)
  local sizes = {}
  for position, size in ipairs(shape) do
    if keepsAxes or not isReduced[position - 1] then table.insert(sizes, isReduced[position - 1] and 1 or size) end
  end
  return sizes
end

---ONNX gives the extreme of no elements as the far end of the dtype.
---@param op function
---@param farEnd number
---@return function
local function extreme(op, farEnd)
  return function(x, axes)
    if x:size() > 0 then return op(x, axes) end
    return oa.full(x:reduceSum(axes):shape(), x:dtype() == "bool" and math.max(farEnd, 0) or farEnd, x:dtype())
  end
end

local REDUCTION = { axes = define.INTS, keepdims = true, noop_with_empty_axes = false }

for name, reduce in pairs {
  ReduceSum = oa.reduceSum,
  ReduceMean = oa.reduceMean,
  ReduceProd = oa.reduceProd,
  ReduceMax = extreme(oa.reduceMax, -math.huge),
  ReduceMin = extreme(oa.reduceMin, math.huge),
  ReduceL1 = function(x, axes) return x:abs():reduceSum(axes) end,
  ReduceL2 = oa.norm,
  ReduceSumSquare = function(x, axes) return (x * x):reduceSum(axes) end,
  ReduceLogSum = function(x, axes) return x:reduceSum(axes):log() end,
  ReduceLogSumExp = oa.logSumExp,
} do
  ops[name] = define.op("x #axes?", REDUCTION, function(a, x)
    local shape, named = shapeOf(x), a.axes and a.axes[1] and a.axes
    local axes, isReduced = values.axesOf(named or a.noop_with_empty_axes and {} or nil, #shape)
    if name == "ReduceMean" and not types.isFloat(x) then -- A quotient of floats might round up to a whole number.
      local sums = x:reduceSum(axes)
      local count = math.floor(x:size() / math.max(sums:size(), 1))
      return values.shaped(oa.idiv(sums:abs(), count) * sums:sign(), shapeAfter(shape, isReduced, a.keepdims))
    end
    return values.shaped(values.as(reduce(x, axes), x:dtype()), shapeAfter(shape, isReduced, a.keepdims))
  end, { widens = true })
end

for name, find in pairs { ArgMax = oa.argMaxAlong, ArgMin = oa.argMinAlong } do
  ops[name] = define.op("x", { axis = 0, keepdims = true, select_last_index = false }, function(a, x)
    local shape = shapeOf(x)
    local axis = axisOf(a.axis, #shape)
    local found = a.select_last_index and shape[axis + 1] - 1 - find(x:flip(axis), axis) or find(x, axis)
    return values.shaped(asIndices(found), shapeAfter(shape, { [axis] = true }, a.keepdims))
  end)
end

for name, scan in pairs { CumSum = { oa.cumsum, 0 }, CumProd = { oa.cumprod, 1 } } do
  ops[name] = define.op("x $axis", { exclusive = false, reverse = false }, function(a, x)
    local shape = shapeOf(x)
    local axis = axisOf(a.axis, #shape)
    x = a.reverse and x:flip(axis) or x
    if a.exclusive then -- The neutral element comes first, and the last one goes.
      local widths = values.repeated(0, #shape)
      widths[axis + 1] = { 1, 0 }
      x = along(x:pad(widths, scan[2]), axis, { 0, shape[axis + 1] })
    end
    x = scan[1](x, axis)
    return a.reverse and x:flip(axis) or x
  end)
end

---@param x oa.Matrix
---@param axis integer
---@return oa.Matrix
local function hardmax(x, axis)
  local positions = values.asAxis(oa.arange(x:size(axis)), axis, #x:shape())
  return x:argMaxAlong(axis, true):eq(positions):cast(x:dtype())
end

for name, op in pairs { Softmax = oa.softmax, LogSoftmax = oa.logSoftmax, Hardmax = hardmax } do
  ops[name] = define.op("x", { axis = define.INT }, function(a, x)
    local shape = shapeOf(x)
    if a.opset >= 13 then return op(x, axisOf(a.axis or -1, #shape)) end
    local axis = axisOf(a.axis or 1, #shape) -- Before, a row was that axis and all after it.
    return op(x:reshape { values.count(shape, 0, axis), values.count(shape, axis) }, 1):reshape(shape)
  end)
end

-- A sorted result serves also where any order would do.
ops.TopK = define.op("x $k", { k = define.INT, axis = -1, largest = true, sorted = true }, function(a, x)
  local axis = axisOf(a.axis, #shapeOf(x))
  values.expect(a.k >= 0 and a.k <= x:size(axis), "k is %d, but the axis has %d elements", a.k, x:size(axis))
  local found = a.largest and x:topK(a.k, axis) or x:sort(axis)
  return along(found.values, axis, { 0, a.k }), asIndices(along(found.indices, axis, { 0, a.k }))
end, { outputs = 2 })

return ops
