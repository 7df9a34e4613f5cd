-- Resizing, one axis after another. Each result is a weighted sum of a few sources, which are worked out on the host.

local oa = require "oa"
local define = require "oa.onnx.define"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local along, expect, float, shapeOf = values.along, values.expect, define.float, values.shapeOf

local ops = {}

---@class oa.onnx.Stretch of one axis
---@field from integer
---@field to integer
---@field scale number
---@field step fun(at: number): number divides by the scale, exactly where that is a ratio of the sizes
---@field start number of the region, as a share of the axis
---@field stop number

---Where a result lies among the sources.
---@type table<string, fun(at: integer, s: oa.onnx.Stretch): number>
local PLACES = {
  half_pixel = function(at, s) return s.step(at + 0.5) - 0.5 end,
  half_pixel_symmetric = function(at, s) return (s.from - s.step(s.to)) / 2 + s.step(at + 0.5) - 0.5 end,
  pytorch_half_pixel = function(at, s) return s.to > 1 and s.step(at + 0.5) - 0.5 or 0 end,
  tf_half_pixel_for_nn = function(at, s) return s.step(at + 0.5) end,
  asymmetric = function(at, s) return s.step(at) end,
  align_corners = function(at, s) return s.to > 1 and at * (s.from - 1) / (s.to - 1) or 0 end,
  tf_crop_and_resize = function(at, s)
    return (s.start + (s.stop - s.start) * (s.to > 1 and at / (s.to - 1) or 0.5)) * (s.from - 1)
  end,
}

---@type table<string, fun(place: number): integer>
local ROUNDINGS = {
  round_prefer_floor = function(place) return math.ceil(place - 0.5) end,
  round_prefer_ceil = function(place) return math.floor(place + 0.5) end,
  floor = math.floor,
  ceil = math.ceil,
}

---@param a table
---@param distance number
---@return number
local function weightAt(a, distance)
  if a.mode == "linear" then return math.max(1 - distance, 0) end
  local c = a.cubic_coeff_a
  if distance <= 1 then return ((c + 2) * distance - (c + 3)) * distance ^ 2 + 1 end
  return distance < 2 and c * (distance - 1) * (distance - 2) ^ 2 or 0
end

---@param a table
---@param s oa.onnx.Stretch
---@param place number
---@return integer first the source of the first weight, which may lie outside
---@return number[] weights
local function tapsAt(a, s, place)
  if a.mode == "nearest" then -- Before opset 11, shrinking rounded up.
    return ROUNDINGS[a.opset >= 11 and a.nearest_mode or s.scale < 1 and "ceil" or "floor"](place), { 1 }
  end
  local narrowing = a.antialias and math.min(s.scale, 1) or 1
  local reach = math.ceil((a.mode == "linear" and 1 or 2) / narrowing)
  local first, weights, total = math.floor(place) - reach + 1, {}, 0
  for source = first, first + 2 * reach - 1 do
    local isLeftOut = a.exclude_outside and (source < 0 or source >= s.from)
    table.insert(weights, isLeftOut and 0 or weightAt(a, math.abs(source - place) * narrowing))
    total = total + weights[#weights]
  end
  for tap, weight in ipairs(weights) do weights[tap] = weight / total end
  return first, weights
end

---@param a table
---@param x oa.Matrix
---@param axis integer
---@param s oa.onnx.Stretch
---@return oa.Matrix y
---@return oa.Matrix? outside where a crop has left the input
local function stretch(a, x, axis, s)
  local shape = x:shape()
  shape[axis + 1] = s.to
  -- It also refuses a huge size at once.
  if oa.empty(shape, "u8"):size() == 0 then return oa.zeros(shape, x:dtype()) end
  expect(s.from > 0, "an empty axis cannot grow")
  local transformation = a.opset >= 11 and a.coordinate_transformation_mode or "asymmetric"
  local sources, weights, outside = {}, {}, {}
  for at = 1, s.to do
    local place = PLACES[transformation](at - 1, s)
    local first, taps = tapsAt(a, s, place)
    for tap, weight in ipairs(taps) do
      sources[tap], weights[tap] = sources[tap] or {}, weights[tap] or {}
      sources[tap][at], weights[tap][at] = math.max(math.min(first + tap - 1, s.from - 1), 0), weight
    end
    outside[at] = place < 0 or place > s.from - 1
  end
  local sum
  for tap in ipairs(sources) do
    local term = along(x, axis, oa.matrix(sources[tap], "i32"))
    term = a.mode == "nearest" and term or term * values.asAxis(oa.matrix(weights[tap], x:dtype()), axis, #shape)
    sum = sum and sum + term or term
  end
  return sum, transformation == "tf_crop_and_resize" and values.asAxis(oa.matrix(outside), axis, #shape) or nil
end

---@param a table
---@param shape integer[]
---@param axes integer[]
---@return oa.onnx.Stretch[]
local function stretchesOf(a, shape, axes)
  local sizes, region = a.sizes and a.sizes[1] and a.sizes, a.roi and a.roi[1] and a.roi or {}
  expect(#(sizes or a.scales or {}) == #axes, "%d axes need as many scales or sizes", #axes)
  local common -- The one scale of all axes, if their ratio is kept.
  for position = 1, sizes and a.keep_aspect_ratio_policy ~= "stretch" and #axes or 0 do
    local scale = sizes[position] / shape[axes[position] + 1]
    common = (a.keep_aspect_ratio_policy == "not_larger" and math.min or math.max)(common or scale, scale)
  end
  local stretches = {}
  for position, axis in ipairs(axes) do
    local s = { from = shape[axis + 1], start = region[position] or 0, stop = region[#axes + position] or 1 }
    if sizes and not common then
      s.to, s.scale = sizes[position], sizes[position] / s.from
      s.step = function(at) return at * s.from / s.to end
    else
      s.scale = common or a.scales[position]
      expect(s.scale > 0 and s.scale < 2 ^ 31, "the scale %s is out of range", s.scale)
      -- The product is rounded to f32, as the scale was, so that 0.7 of 10 is 7.
      s.to = math.floor(common and common * s.from + 0.5 or (string.unpack("<f", string.pack("<f", s.scale * s.from))))
      s.step = function(at) return at / s.scale end
    end
    stretches[position] = s
  end
  return stretches
end

---@param a table
---@param x oa.Matrix
---@return oa.Matrix
local function resize(a, x)
  local shape, dtype = shapeOf(x), x:dtype()
  local axes, outside = values.axesOf(a.axes, #shape), nil
  local y = (a.mode == "nearest" or types.isFloat(x)) and x or x:cast "f32"
  for position, s in ipairs(stretchesOf(a, shape, axes)) do
    if s.to ~= s.from or s.scale ~= 1 or s.start ~= 0 or s.stop ~= 1 then
      local left
      y, left = stretch(a, y, axes[position], s)
      outside = outside and left and oa.bitwiseOr(outside, left) or outside or left
    end
  end
  y = outside and oa.where(outside, a.extrapolation_value, y) or y
  return y:dtype() == dtype and y or y:round():cast(dtype)
end

local RESIZE = {
  antialias = false, axes = define.INTS, cubic_coeff_a = float(-0.75), exclude_outside = false,
  extrapolation_value = float(0), keep_aspect_ratio_policy = { "stretch", "not_larger", "not_smaller" },
  mode = { "nearest", "linear", "cubic" },
  nearest_mode = { "round_prefer_floor", "round_prefer_ceil", "floor", "ceil" },
  coordinate_transformation_mode = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners",
    "tf_crop_and_resize",
  },
}

ops.Upsample = define.op("x #scales", { mode = { "nearest", "linear" }, scales = define.FLOATS }, resize,
  { widens = true })
ops.Resize = define.op("x #roi? #scales? #sizes?", RESIZE, resize,
  { widens = true, since = 11, before = ops.Upsample })

ops.GridSample = define.op("x grid", {
  align_corners = false, mode = { "linear", "bilinear", "nearest" }, padding_mode = { "zeros", "border", "reflection" },
}, function(a, x, grid)
  return x:gridSample(grid, a.mode == "nearest" and a.mode or "bilinear", a.padding_mode, a.align_corners)
end)

-- Each point (x, y, 1) or (x, y, z, 1) of a grid over [-1, 1], times each matrix of the batch.
ops.AffineGrid = define.op("theta #size", { align_corners = false }, function(a, theta)
  local sizes, ticks = values.part(a.size, 2), {}
  for axis, size in ipairs(sizes) do
    local edge = a.align_corners and 1 or 1 - 1 / size
    ticks[axis] = oa.linspace(-edge, edge, size, true, theta:dtype())
  end
  local coordinates = oa.stack(values.joined({ oa.ones(sizes, theta:dtype()) }, oa.meshgrid(ticks)), -1):flip(-1)
  local points = coordinates:reshape({ -1, #sizes + 1 }):matmul(values.swapped(theta, 1, 2))
  return points:reshape(values.joined({ #theta }, sizes, { #sizes }))
end)

return ops
