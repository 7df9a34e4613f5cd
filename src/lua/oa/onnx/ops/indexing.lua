-- Gathering, scattering and finding. A negative index counts from the end.

local oa = require "oa"
local define = require "oa.onnx.define"
local values = require "oa.onnx.values"

local along, axisOf, count, expect = values.along, values.axisOf, values.count, values.expect
local joined, part, shaped, shapeOf = values.joined, values.part, values.shaped, values.shapeOf

local ops = {}

---@param indices oa.Matrix
---@param size integer
---@return oa.Matrix
local function fromStart(indices, size)
  local isBehind = oa.bitwiseAnd(indices:lt(0), indices:ge(-size)) -- The others keep their value for the error.
  return oa.where(isBehind, indices + size, indices)
end

ops.Gather = define.op("x indices", { axis = 0 }, function(a, x, indices)
  local shape = shapeOf(x)
  local axis, isScalar = axisOf(a.axis, #shape), values.isScalar(indices)
  local picked = along(x, axis, isScalar and values.numberIn(indices) or indices)
  if not isScalar then return picked end
  return #shape == 1 and shaped(picked, {}) or values.numberIn(indices) and picked or picked:squeeze(axis)
end)

ops.GatherElements = define.op("x indices", { axis = 0 }, function(a, x, indices)
  local axis, corner = axisOf(a.axis, #shapeOf(x)), {}
  for position, size in ipairs(indices:shape()) do corner[position] = position == axis + 1 and {} or { 0, size } end
  return x:subscript(corner):gatherAlong(fromStart(indices, x:size(axis)), axis)
end)

---The subscript that picks with the last axis of `indices` as coordinates, within each entry of `batchAxes` axes.
---@param shape integer[]
---@param indices oa.Matrix
---@param batchAxes integer
---@return oa.Matrix[]
local function coordinatesIn(shape, indices, batchAxes)
  local rank, depth, subscript = #indices:shape() - 1, indices:size(-1), {}
  expect(batchAxes >= 0 and batchAxes <= rank and depth >= 1 and batchAxes + depth <= #shape,
    "indices of shape %s do not suit the shape %s", indices:shape(), shape)
  for axis = 1, batchAxes do
    expect(indices:size(axis - 1) == shape[axis], "the shapes %s and %s differ in the batch", indices:shape(), shape)
    subscript[axis] = values.asAxis(oa.arange(shape[axis]), axis - 1, rank)
  end
  return joined(subscript, indices:unstack(-1))
end

ops.GatherND = define.op("x indices", { batch_dims = 0 }, function(a, x, indices)
  local shape = shapeOf(x)
  local subscript = coordinatesIn(shape, indices, a.batch_dims)
  return shaped(x:subscript(subscript), joined(part(indices:shape(), 0, #indices:shape() - 1), part(shape, #subscript)))
end)

---@param x oa.Matrix
---@param indices oa.Matrix with the sizes of x on every other axis
---@param updates oa.Matrix shaped as the indices
---@param axis integer
---@param reduction string
---@return oa.Matrix
local function scatter(x, indices, updates, axis, reduction)
  if reduction == "none" or reduction == "add" then
    return x:scatterAlong(indices, updates, axis, reduction == "add" and "add" or "set")
  end
  -- Of several writes to one element the last wins, so the extreme is put last.
  local sorted = updates:sort(axis, reduction == "min")
  local extremes = x:scatterAlong(indices:gatherAlong(sorted.indices, axis), sorted.values, axis)
  return (reduction == "min" and oa.minimum or oa.maximum)(x, extremes)
end

local REDUCTIONS = { "none", "add", "max", "min" }

-- Only a corner of x may be addressed, so the rest is padded on with indices that scatter nowhere.
local ALONG_AXIS = { axis = 0, reduction = REDUCTIONS }
ops.ScatterElements = define.op("x indices updates", ALONG_AXIS, function(a, x, indices, updates)
  local shape = shapeOf(x)
  local axis, missing, spare = axisOf(a.axis, #shape), {}, values.repeated(0, #shape)
  indices = fromStart(indices, shape[axis + 1])
  if indices:size() * shape[axis + 1] == x:size() * indices:size(axis) then
    return scatter(x, indices, updates, axis, a.reduction)
  end
  for position, size in ipairs(shape) do
    missing[position] = { 0, position == axis + 1 and 0 or size - indices:size(position - 1) }
  end
  spare[axis + 1] = { 1, 0 } -- Nowhere is one more position, at the front.
  local shifted = oa.where(indices:lt(0), indices, indices + 1):pad(missing, 0)
  return along(scatter(x:pad(spare), shifted, updates:pad(missing), axis, a.reduction), axis, { 1 })
end)
ops.Scatter = ops.ScatterElements

ops.ScatterND = define.op("x indices updates", { reduction = REDUCTIONS }, function(a, x, indices, updates)
  local shape = shapeOf(x)
  local subscript = coordinatesIn(shape, indices, 0)
  local rows, width = count(shape, 0, #subscript), count(shape, #subscript)
  local targets = oa.arange(rows):reshape(part(shape, 0, #subscript)):subscript(subscript):flatten():unsqueeze(1)
  updates = updates:reshape { #targets, width }
  return scatter(x:reshape { rows, width }, targets:expand(updates:shape()), updates, 0, a.reduction):reshape(shape)
end)

ops.TensorScatter = define.op("cache update starts?", { axis = -2, mode = { "linear", "circular" } },
  function(a, cache, update, starts)
    local rank = #shapeOf(cache)
    local axis = axisOf(a.axis, rank)
    local positions = values.asAxis(oa.arange(update:size(axis)), axis, rank)
    positions = starts and positions + values.asAxis(starts, 0, rank) or positions
    positions = a.mode == "circular" and positions % cache:size(axis) or positions
    return cache:scatterAlong(positions:expand(update:shape()), update, axis)
  end)

ops.NonZero = define.op("x", {}, function(_, x)
  local found = values.asIndices(x:nonzero()):transpose()
  return values.isScalar(x) and found:subscript { { 0, 0 } } or found
end)

ops.Compress = define.op("x condition", { axis = define.INT }, function(a, x, condition)
  return along(a.axis and x or x:flatten(), a.axis and axisOf(a.axis, #shapeOf(x)) or 0, condition:nonzero():flatten())
end)

return ops
