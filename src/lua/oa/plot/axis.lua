-- Axes: where a value lies between the ends, and which values are marked.

local labels = require "oa.plot.labels"

local axis = {}

local LARGEST = 1.7976931348623157e308
-- A range narrower than these, relatively and absolutely, cannot be cut into ticks.
local LEAST_SHARE, LEAST_SPAN = 1e-12, 1e-300
local MOST_MARKS = 10

---@class oa.plot.Mark
---@field at number from 0 to 1 along the axis
---@field text string

---@class oa.plot.Axis
---@field marks fun(most: integer): oa.plot.Mark[] about that many at most, in order
---@field finest integer the `most` beyond which marks would only be clutter
---@field place? fun(value: number): number 0 at the start and 1 at the end
---@field ends? oa.plot.Mark[] for when fewer than two round values fit
---@field names? string[]

---The least of 1, 2 and 5 times a power of ten that is at least `least`.
---@param least number
---@return number
local function roundStep(least)
  local power = 10 ^ math.floor(math.log(least, 10))
  for _, factor in ipairs { 1, 2, 5 } do
    if factor * power >= least then
      return factor * power
    end
  end
  return 10 * power
end

---Round values from `low` to `high`, and the format that tells them apart.
---@param low number
---@param high number
---@param most integer
---@param whole? boolean
---@return number[] values
---@return string format
local function roundValues(low, high, most, whole)
  local step = math.max(roundStep(high / most - low / most), whole and 1 or 0)
  local values = {}
  for multiple = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) do
    values[#values + 1] = multiple == 0 and 0 or multiple * step
  end
  local largest = math.max(math.abs(low), math.abs(high))
  local lastDigit = math.floor(math.log(math.min(step, LARGEST), 10) + 1e-9)
  if largest >= 1e7 or largest < 1e-3 then
    return values, ("%%.%de"):format(math.max(0, math.floor(math.log(largest, 10)) - lastDigit))
  end
  return values, ("%%.%df"):format(math.max(0, -lastDigit))
end

---Powers of ten, or 1, 2 and 5 times them; nil if the range holds too few of either.
---@param low number
---@param high number
---@param most integer
---@return number[]?
local function logarithmicValues(low, high, most)
  local first, last = math.log(low, 10), math.log(high, 10)
  local stride = math.max(1, roundStep((last - first) / most))
  local values = {}
  for decade = math.floor(first / stride) * stride, last + 1e-9, stride do
    for _, factor in ipairs(3 * (last - first) <= most and { 1, 2, 5 } or { 1 }) do
      local value = factor * 10 ^ decade
      values[#values + 1] = value >= low * (1 - 1e-9) and value * (1 - 1e-9) <= high and value or nil
    end
  end
  return (#values > 2 or last - first > 2) and values or nil
end

---Whether there is room for ticks between two numbers. Halves keep the difference of huge ones finite.
---@param low number
---@param high number
---@return boolean
function axis.isRange(low, high)
  return high / 2 - low / 2 > math.max(LEAST_SHARE * math.abs(low), LEAST_SPAN)
end

---A range that holds `low` to `high` with a margin, a share of its length, at both ends. A single value gets a range
---around it, and no value at all, as when `low > high`, some range.
---@param low number
---@param high number
---@param margin number
---@param log? boolean
---@return number low
---@return number high
function axis.around(low, high, margin, log)
  if low > high then
    return log and 1 or 0, log and 10 or 1
  elseif log then
    local factor = axis.isRange(low, high) and 10 ^ (margin * (math.log(high, 10) - math.log(low, 10))) or 2
    return low / factor > 0 and low / factor or low, math.min(math.max(high * factor, 4 * LEAST_SPAN), LARGEST)
  end
  local room = high * margin - low * margin
  if not axis.isRange(low, high) then
    room = axis.isRange(0, math.abs(low) / 10) and math.abs(low) / 10 or 1
  end
  return math.max(low - room, -LARGEST), math.min(high + room, LARGEST)
end

---An axis of numbers.
---@param low number
---@param high number
---@param style {log?: boolean, whole?: boolean} `whole` marks only integers
---@return oa.plot.Axis
function axis.numeric(low, high, style)
  local log = style.log
  local start = log and math.log(low) or low / 2
  local span = (log and math.log(high) or high / 2) - start
  local function place(value)
    return ((log and math.log(value) or value / 2) - start) / span
  end
  local function marks(most)
    local values, format = log and logarithmicValues(low, high, most), "%g"
    if not values then
      values, format = roundValues(low, high, most, style.whole and high - low >= 1)
    end
    local result = {}
    for index, value in ipairs(values) do
      result[index] = { at = place(value), text = value == 0 and "0" or labels.number(format, value) }
    end
    return result
  end
  local digits = 2 + math.ceil(math.log(math.max(math.abs(low), math.abs(high)) / 2 / (high / 2 - low / 2), 10))
  local format = ("%%.%dg"):format(math.max(3, digits))
  local ends = { { at = 0, text = labels.number(format, low) }, { at = 1, text = labels.number(format, high) } }
  return { place = place, marks = marks, finest = MOST_MARKS, ends = ends }
end

---An axis of `count` rows or columns, which are named or else numbered from 0.
---@param count integer
---@param names? string[]
---@return oa.plot.Axis
function axis.cells(count, names)
  local function marks(most)
    local result = {}
    for index = 0, count - 1, math.floor(math.max(1, roundStep(math.max(1, count) / most))) do
      result[#result + 1] = { at = (index + 0.5) / count, text = names and names[index + 1] or ("%d"):format(index) }
    end
    return result
  end
  return { marks = marks, names = names, finest = names and math.max(count, 2) or 2 * MOST_MARKS }
end

---@param marks oa.plot.Mark[]
---@param length number
---@param extentOf fun(text: string): number
---@return boolean
local function areApart(marks, length, extentOf)
  for index = 2, #marks do
    local needed = (extentOf(marks[index - 1].text) + extentOf(marks[index].text)) / 2
    if (marks[index].at - marks[index - 1].at) * length < needed - 1e-9 then
      return false
    end
  end
  return true
end

---The most marks that do not touch on an axis of that length.
---@param along oa.plot.Axis
---@param length number
---@param extent number|fun(text: string): number the room that a mark takes along the axis, with its gap
---@return oa.plot.Mark[]
function axis.fittingMarks(along, length, extent)
  local function extentOf(text)
    return type(extent) == "function" and extent(text) or extent
  end
  local most = math.max(2, math.min(along.finest, math.floor(length / extentOf "0" + 1e-9)))
  local marks = along.marks(most)
  while most > 2 and not areApart(marks, length, extentOf) do
    most = math.floor(most * 0.8)
    marks = along.marks(most)
  end
  marks = #marks < 2 and along.ends or marks
  return areApart(marks, length, extentOf) and marks or { marks[1] }
end

return axis
