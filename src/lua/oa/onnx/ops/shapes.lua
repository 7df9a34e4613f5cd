-- Shapes, views, joining and padding.

local oa = require "oa"
local define = require "oa.onnx.define"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local along, axesOf, axisOf, count = values.along, values.axesOf, values.axisOf, values.count
local expect, shaped, shapeOf = values.expect, values.shaped, values.shapeOf
local INT, INTS = define.INT, define.INTS

local ops = {}

ops.Identity = define.op("x", {}, function(_, x) return x end)

ops.Shape = define.op("x", { start = 0, ["end"] = INT }, function(a, x)
  local shape = shapeOf(x)
  local sizes = oa.zeros({ #shape }, "i64")
  sizes:write(shape)
  return sizes:subscript { { a.start, a["end"] } }
end, { measures = true })

ops.Size = define.op("x", {}, function(_, x) return shaped(oa.full({ 1 }, x:size(), "i64"), {}) end,
  { measures = true })

ops.Reshape = define.op("x #shape", { allowzero = false }, function(a, x)
  local old, sizes = shapeOf(x), {}
  for axis, size in ipairs(a.shape) do
    sizes[axis] = (size ~= 0 or a.allowzero) and size or expect(old[axis], "%s has no axis %d to copy", old, axis - 1)
  end
  return shaped(x, sizes)
end)

ops.Flatten = define.op("x", { axis = 1 }, function(a, x)
  local shape = shapeOf(x)
  local axis = a.axis == #shape and a.axis or axisOf(a.axis, #shape)
  return x:reshape { count(shape, 0, axis), count(shape, axis) }
end)

ops.Squeeze = define.op("x #axes?", { axes = INTS }, function(a, x)
  local shape, named = shapeOf(x), a.axes and a.axes[1] and a.axes
  local axes = named and axesOf(named, #shape)
  local squeezed = x:squeeze(axes)
  return (axes and #axes == #shape or not axes and x:size() == 1) and shaped(squeezed, {}) or squeezed
end)

ops.Unsqueeze = define.op("x #axes", { axes = INTS }, function(a, x)
  local axes = axesOf(a.axes, #shapeOf(x) + #a.axes)
  if values.isScalar(x) then return shaped(x, values.repeated(1, #axes)) end
  table.sort(axes)
  for _, axis in ipairs(axes) do x = x:unsqueeze(axis) end
  return x
end)

ops.Transpose = define.op("x", { perm = INTS }, function(a, x)
  local rank, reversed = #shapeOf(x), {}
  for axis = 1, rank do reversed[axis] = rank - axis end
  return rank > 0 and x:permute(a.perm or reversed) or x
end)

-- A size of 1 keeps what x has.
ops.Expand = define.op("x #shape", {}, function(a, x)
  local shape = shapeOf(x)
  local sizes = values.joined(values.repeated(1, #shape - #a.shape), a.shape)
  for axis, size in ipairs(sizes) do
    expect(size >= 0, "the shape %s has a negative size", a.shape)
    sizes[axis] = size == 1 and shape[axis + #shape - #sizes] or size
  end
  return sizes[1] and x:expand(sizes) or x
end)

ops.Tile = define.op("x #repeats", {}, function(a, x)
  expect(#a.repeats == #shapeOf(x), "the repeats %s do not suit the shape %s", a.repeats, shapeOf(x))
  return a.repeats[1] and x:tile(a.repeats) or x
end)

ops.Concat = define.op("...", { axis = define.required(INT) }, function(a, ...) return oa.concat({ ... }, a.axis) end)

ops.Split = define.op("x #split?", { axis = 0, split = INTS, num_outputs = INT }, function(a, x)
  local size, pieces, sizes = x:size(a.axis), #a.outputs, a.split
  if not sizes then -- The last piece may be smaller.
    sizes = values.repeated(math.ceil(size / pieces), pieces)
    sizes[pieces] = size - sizes[1] * (pieces - 1)
  end
  expect(#sizes == pieces and (a.num_outputs or pieces) == pieces, "the node has %d outputs for %s", pieces, sizes)
  return table.unpack(x:split(sizes, a.axis))
end, { outputs = 4096 })

ops.Slice = define.op("x #starts #ends #axes? #steps?", { starts = INTS, ends = INTS, axes = INTS }, function(a, x)
  local shape, sliced = shapeOf(x), #a.starts
  expect(#a.ends == sliced and #(a.axes or a.ends) == sliced and #(a.steps or a.ends) == sliced,
    "the starts %s and the ends %s need as many axes and steps", a.starts, a.ends)
  local ranges = values.repeated({}, #shape)
  for position, axis in ipairs((axesOf(a.axes or axesOf(nil, sliced), #shape))) do
    -- Backwards too, a start before the first element is that element.
    local start = math.max(a.starts[position], -shape[axis + 1])
    ranges[axis + 1] = { start, a.ends[position], a.steps and a.steps[position] }
  end
  return x:subscript(ranges)
end)

ops.Trilu = define.op("x $k?", { upper = true }, function(a, x)
  return (a.upper and oa.triu or oa.tril)(x, a.k or 0)
end)

--- Padding

---For each mode, the position that stands for `at` along an axis of `size` elements.
---@type table<string, fun(at: integer, size: integer): integer>
local SOURCES = {
  edge = function(at, size) return math.max(math.min(at, size - 1), 0) end,
  wrap = function(at, size) return at % size end,
  reflect = function(at, size) return size - 1 - math.abs(at % math.max(2 * size - 2, 1) - (size - 1)) end,
}

---@param x oa.Matrix
---@param axis integer
---@param before integer
---@param after integer
---@param sourceOf fun(at: integer, size: integer): integer
---@return oa.Matrix
local function padWithOwn(x, axis, before, after, sourceOf)
  local size, sources = x:size(axis), {}
  expect(size > 0, "an empty axis can only be padded with a constant")
  for at = 1, #oa.empty({ before + size + after }, "i32") do -- A size that cannot fit is refused there at once.
    sources[at] = sourceOf(at - 1 - before, size)
  end
  return along(x, axis, oa.matrix(sources, "i32"))
end

---A negative width crops. It takes of a constant padding too, and hides elements from the other modes.
---@param x oa.Matrix
---@param axes integer[]
---@param widths integer[] those before each axis, and then those after
---@param mode string
---@param fill? number
---@return oa.Matrix
local function pad(x, axes, widths, mode, fill)
  local added = values.repeated(0, #x:shape())
  for position, axis in ipairs(axes) do
    added[axis + 1] = { math.max(widths[position], 0), math.max(widths[#axes + position], 0) }
  end
  x = mode == "constant" and x:pad(added, fill or 0) or x
  for position, axis in ipairs(axes) do
    local start, stop = math.max(-widths[position], 0), x:size(axis) + math.min(widths[#axes + position], 0)
    expect(start <= stop, "the pads %s crop more than there is", widths)
    x = along(x, axis, { start, stop })
    local before, after = table.unpack(added[axis + 1])
    x = SOURCES[mode] and before + after > 0 and padWithOwn(x, axis, before, after, SOURCES[mode]) or x
  end
  return x
end

ops.Pad = define.op("x #pads $value? #axes?", {
  mode = { "constant", "reflect", "edge", "wrap" }, pads = INTS, value = define.float(),
}, function(a, x)
  local axes = axesOf(a.axes, #shapeOf(x))
  expect(#a.pads == 2 * #axes, "%d axes need twice as many pads, got %s", #axes, a.pads)
  return axes[1] and pad(x, axes, a.pads, a.mode, a.value) or x
end)

ops.CenterCropPad = define.op("x #shape", { axes = INTS }, function(a, x)
  local axes, widths = axesOf(a.axes, #shapeOf(x)), {}
  expect(#a.shape == #axes, "%d axes need as many sizes, got %s", #axes, a.shape)
  for position, axis in ipairs(axes) do
    local growth = a.shape[position] - x:size(axis)
    widths[position] = growth < 0 and math.ceil(growth / 2) or math.floor(growth / 2)
    widths[#axes + position] = growth - widths[position]
  end
  return pad(x, axes, widths, "constant")
end)

--- Between channels and blocks of pixels. In the mode "DCR" the position in the block is the outer part of a channel's
--- number, and in "CRD" the inner.

local BLOCKS = { blocksize = define.required(INT), mode = { "DCR", "CRD" } }

---@param a table
---@param x oa.Matrix
---@return integer side
---@return integer ... the sizes of x
local function blocksOf(a, x)
  expect(#shapeOf(x) == 4 and a.blocksize > 0, "blocks of %d do not suit the shape %s", a.blocksize, shapeOf(x))
  return a.blocksize, table.unpack(x:shape())
end

ops.DepthToSpace = define.op("x", BLOCKS, function(a, x)
  local side, batch, channels, height, width = blocksOf(a, x)
  channels = math.floor(channels / side ^ 2)
  if a.mode == "DCR" then
    x = x:reshape({ batch, side, side, channels, height, width }):permute { 0, 3, 4, 1, 5, 2 }
  else
    x = x:reshape({ batch, channels, side, side, height, width }):permute { 0, 1, 4, 2, 5, 3 }
  end
  return x:reshape { batch, channels, height * side, width * side }
end)

ops.SpaceToDepth = define.op("x", BLOCKS, function(a, x)
  local side, batch, channels, height, width = blocksOf(a, x)
  height, width = math.floor(height / side), math.floor(width / side)
  x = x:reshape { batch, channels, height, side, width, side }
  x = x:permute(a.mode == "DCR" and { 0, 3, 5, 1, 2, 4 } or { 0, 1, 3, 5, 2, 4 })
  return x:reshape { batch, channels * side * side, height, width }
end)

ops.ReverseSequence = define.op("x lengths", { batch_axis = define.among(1, 0), time_axis = define.among(0, 1) },
  function(a, x, lengths)
    local rank = #shapeOf(x)
    local steps = values.asAxis(oa.arange(0, x:size(a.time_axis), 1, types.here "i64"), a.time_axis, rank)
    lengths = values.asAxis(lengths, a.batch_axis, rank)
    return x:gatherAlong(oa.where(steps:lt(lengths), lengths - 1 - steps, steps):expand(x:shape()), a.time_axis)
  end)

return ops
