-- Norms.

local oa = require "oa"
local define = require "oa.onnx.define"
local native = require "oa.native"
local values = require "oa.onnx.values"

local count, float, shapeOf = values.count, define.float, values.shapeOf
local EPSILON, STASH, WIDENS = float(1e-5), define.STASH, { widens = true }

local ops = {}

---Norms all axes from `a.axis` on as one row. The weight and the bias may be of any shape that broadcasts.
---@param a table
---@param norm fun(rows: oa.Matrix, weight?: oa.Matrix, bias?: oa.Matrix): oa.Matrix
---@param x oa.Matrix
---@param weight oa.Matrix
---@param bias? oa.Matrix
---@return oa.Matrix
local function overRows(a, norm, x, weight, bias)
  local shape = shapeOf(x)
  local axis = values.axisOf(a.axis, #shape)
  local rows, row = axis == #shape - 1 and x or x:flatten(axis), table.concat(shape, " ", axis + 1)
  local function isRow(m) return table.concat(m:shape(), " ") == row and m:dtype() == x:dtype() end
  if isRow(weight) and isRow(bias or weight) then
    return norm(rows, weight:flatten(), bias and bias:flatten()):reshape(shape)
  end
  local scaled = norm(rows):reshape(shape) * weight
  return bias and scaled + bias or scaled
end

ops.LayerNormalization = define.op("x weight bias?", { axis = -1, epsilon = EPSILON, stash_type = STASH },
  function(a, x, weight, bias)
    local y = overRows(a, function(rows, w, b) return oa.layerNorm(rows, w, b, a.epsilon) end, x, weight, bias)
    if not (a.outputs[2] or a.outputs[3]) then return y end
    local rank, wide = #x:shape(), values.as(x, "f32")
    local axes = values.part(values.axesOf(nil, rank), a.axis % rank)
    return y, wide:reduceMean(axes, true), (wide:var(axes, true, 0) + a.epsilon):rsqrt()
  end, { outputs = 3 })

ops.RMSNormalization = define.op("x weight", { axis = -1, epsilon = EPSILON, stash_type = STASH },
  function(a, x, weight)
    local y = overRows(a, function(rows, w) return oa.rmsNorm(rows, w, a.epsilon) end, x, weight)
    return values.as(y, weight:dtype())
  end)

ops.InstanceNormalization = define.op("x weight bias", { epsilon = EPSILON }, function(a, x, weight, bias)
  return oa.groupNorm(x, x:size(1), weight, bias, a.epsilon)
end)

-- Before opset 21, a weight served a whole group.
ops.GroupNormalization = define.op("x weight bias",
  { epsilon = EPSILON, num_groups = define.required(define.INT), stash_type = STASH },
  function(a, x, weight, bias)
    local served = a.opset < 21 and a.num_groups > 0 and math.floor(x:size(1) / a.num_groups) or 1
    return oa.groupNorm(x, a.num_groups, weight:repeatInterleave(served), bias:repeatInterleave(served), a.epsilon)
  end)

-- In the module's training mode it does as nn.BatchNorm2d. A file's own `training_mode` returns the new statistics
-- instead of keeping them, with the variance divided by the count. ONNX's momentum is the share of the old ones.
ops.BatchNormalization = define.op("x weight bias !mean !variance",
  { epsilon = EPSILON, momentum = float(0.9), training_mode = false, spatial = define.among(1) },
  function(a, x, weight, bias, mean, variance)
    local shape, dtype = shapeOf(x), x:dtype()
    local planes = #shape == 4 and x or x:reshape { shape[1], shape[2] or 1, count(shape, 2), 1 }
    local result = oa.batchNorm2d(planes, values.as(weight, dtype), values.as(bias, dtype),
      values.as(mean:detach(), dtype), values.as(variance:detach(), dtype), a.training or a.training_mode, a.epsilon,
      1 - a.momentum)
    local y = #shape == 4 and result.out or result.out:reshape(shape)
    if a.training_mode then
      return y, result.mean:lerp(mean, a.momentum), result.var:lerp(variance, a.momentum)
    elseif a.training and a.keepsStatistics and not native.isRecomputing() then
      mean:assign(result.runningMean)
      variance:assign(result.runningVar)
    end
    return y
  end, {
    outputs = 3, varies = true, since = 7,
    refuses = function(a)
      return (a.outputs[2] or a.outputs[3]) and not a.training_mode and "with running statistics"
    end,
  })

ops.MeanVarianceNormalization = define.op("x", { axes = define.INTS, epsilon = float(1e-9) }, function(a, x)
  local axes = a.axes or { 0, 2, 3 }
  return (x - x:reduceMean(axes, true)) / (x:std(axes, true, 0) + a.epsilon)
end, WIDENS)

ops.LpNormalization = define.op("x", { axis = -1, p = define.among(2, 1) }, function(a, x)
  local norms = x:norm(a.axis, true, a.p)
  return x / oa.where(norms:eq(0), 1, norms)
end, WIDENS)

-- Each element is damped by the squares of `size` neighbouring channels.
ops.LRN = define.op("x",
  { alpha = float(1e-4), beta = float(0.75), bias = float(1), size = define.required(define.INT) },
  function(a, x)
    local shape = shapeOf(x)
    local squares = (x * x):reshape { shape[1], 1, shape[2], count(shape, 2) }
    squares = squares:pad { 0, 0, { math.floor((a.size - 1) / 2), math.ceil((a.size - 1) / 2) }, 0 }
    return x / (a.bias + a.alpha * oa.avgPool2d(squares, { a.size, 1 }, 1):reshape(shape)) ^ a.beta
  end, WIDENS)

return ops
