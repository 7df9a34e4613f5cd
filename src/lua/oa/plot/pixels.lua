-- Colours, and matrices as pixels. Levels run from 0 to 1, and are NaN where the value was. Pixels are "f32"
-- `[3, H, W]` from 0 to 255. All is on the CPU.

local oa = require "oa"
local axis = require "oa.plot.axis"
local native = require "oa.native"
local state = require "oa.state"

local pixels = {}

---@alias oa.plot.Color integer[] red, green and blue, from 0 to 255

-- They differ in lightness as well as hue, and show on both white and black.
local SERIES = {
  { 40, 115, 200 }, { 235, 125, 25 }, { 35, 155, 105 }, { 205, 55, 75 },
  { 140, 95, 200 }, { 145, 100, 60 }, { 225, 115, 185 }, { 120, 130, 140 },
}
-- From low to high, ever lighter, so that the order survives in grey.
local RAMP = { { 30, 20, 80 }, { 45, 80, 150 }, { 30, 145, 150 }, { 110, 200, 100 }, { 250, 235, 80 } }
local NAN_COLOR = { 230, 40, 160 }

---@param index integer counts from 1
---@return oa.plot.Color
function pixels.seriesColor(index)
  return SERIES[(index - 1) % #SERIES + 1]
end

---Calls `fn` on the CPU, in a scope of its own, and whatever the caller's modes.
---@param fn function
---@param ... any
---@return any
function pixels.compute(fn, ...)
  return state.makeOn("cpu", native.allowAnomaly, oa.noGrad, oa.scope, fn, ...)
end

---@param color oa.plot.Color
---@return oa.Matrix `[3, 1, 1]`
function pixels.solid(color)
  return oa.matrix(color):reshape { 3, 1, 1 }
end

---The least and the greatest finite value, or a range around them if they are equal or there are none.
---@param values oa.Matrix "f64"
---@return number low
---@return number high
function pixels.range(values)
  if values:size() == 0 then
    return 0, 1
  end
  local finite = values:isFinite()
  local low, high = oa.where(finite, values, math.huge):reduceMin(), oa.where(finite, values, -math.huge):reduceMax()
  return axis.around(low:scalar(), high:scalar(), 0)
end

---@param values oa.Matrix "f64"
---@param low number
---@param high number
---@return oa.Matrix levels
function pixels.levels(values, low, high)
  return ((values / 2 - low / 2) / (high / 2 - low / 2)):maximum(0):minimum(1):cast "f32"
end

---Repeats the rows to enlarge, and averages them to reduce, so that none is left out.
---@param rows oa.Matrix
---@param size integer
---@return oa.Matrix
local function resizeRows(rows, size)
  local function spread(count, over)
    return ((oa.arange(0, count, 1, "f64") + 0.5) * (over / count)):cast "i32"
  end
  if size >= #rows then
    return rows:gather(spread(size, #rows))
  end
  local targets = spread(#rows, size)
  return oa.scatterAddRows(rows, targets, size) / oa.scatterAddRows(oa.ones { #rows, 1, 1 }, targets, size)
end

---@param levels oa.Matrix `[C, H, W]`
---@param height integer
---@param width integer
---@return oa.Matrix levels `[C, height, width]`
function pixels.resize(levels, height, width)
  local rows = resizeRows(levels:permute { 1, 2, 0 }, height)
  return resizeRows(rows:permute { 1, 0, 2 }, width):permute { 2, 1, 0 }
end

---@param levels oa.Matrix `[1, H, W]`
---@return oa.Matrix pixels
function pixels.ofHeat(levels)
  local colors = 0
  for index, color in ipairs(RAMP) do
    colors = colors + (1 - (levels * (#RAMP - 1) - (index - 1)):abs()):maximum(0) * pixels.solid(color)
  end
  return oa.where(levels:isnan(), pixels.solid(NAN_COLOR), colors)
end

---@param levels oa.Matrix `[1, H, W]` or `[3, H, W]`
---@return oa.Matrix pixels
function pixels.ofImage(levels)
  return oa.where(levels:reduceSum(0, true):isnan(), pixels.solid(NAN_COLOR), levels * 255)
end

---Levels that rise from left to right, for a key to the colours.
---@param width integer
---@return oa.Matrix levels `[1, 1, width]`
function pixels.rising(width)
  return oa.linspace(0, 1, width):reshape { 1, 1, width }
end

return pixels
