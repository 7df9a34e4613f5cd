-- The numbers of a chart: reading them from arrays and matrices, and counting them into bins.

local oa = require "oa"
local axis = require "oa.plot.axis"
local options = require "oa.options"
local raise = require("oa.native").raise

local series = {}

local NAN = 0 / 0
local MOST_VALUES, MOST_DEFAULT_BINS = 20000000, 100

---@class oa.plot.Extent
---@field low number above `high` if there are no values
---@field high number
---@field whole boolean whether all are integers

---@class oa.plot.Series
---@field kind "line"|"scatter"|"bars"
---@field x number[] NaN where a point cannot be drawn; for bars, their edges
---@field y number[]
---@field omitted integer how many points cannot be drawn
---@field label? string

---A new Lua array of floats. A matrix may have any shape if `flatten` is set, and else one axis longer than 1.
---@param caller string
---@param name string
---@param values any
---@param flatten? boolean
---@return number[]
function series.read(caller, name, values, flatten)
  local isMatrix = oa.isMatrix(values)
  local count = isMatrix and values:size() or type(values) == "table" and #values or 0
  if count > MOST_VALUES then
    raise(("%s: %s has %d values, and the limit is %d; plot a sample"):format(caller, name, count, MOST_VALUES))
  elseif isMatrix and not flatten and count > math.max(table.unpack(values:shape())) then
    raise(("%s: %s must be one row or column, got %s"):format(caller, name, options.show(values)))
  elseif not (isMatrix or options.array().accepts(values)) then
    raise(("%s: %s must be a matrix or an array without holes, got %s"):format(caller, name, options.show(values)))
  end
  local numbers = isMatrix and values:read {} or {}
  for index, value in ipairs(isMatrix and numbers or values) do
    if type(value) ~= "number" then
      if not (oa.isMatrix(value) and value:size() == 1) then
        raise(("%s: %s[%d] must be a number, got %s"):format(caller, name, index, options.show(value)))
      end
      value = value:scalar()
    end
    numbers[index] = value + 0.0
  end
  return numbers
end

---@param value number
---@param log? boolean
---@return boolean
local function canDraw(value, log)
  return value - value == 0 and (value > 0 or not log)
end

---Widens an extent, or a new one, to the values that an axis can show.
---@param values number[]
---@param log? boolean
---@param extent? oa.plot.Extent
---@return oa.plot.Extent
function series.extent(values, log, extent)
  extent = extent or { low = math.huge, high = -math.huge, whole = true }
  local low, high, whole = extent.low, extent.high, extent.whole
  for _, value in ipairs(values) do
    if canDraw(value, log) then
      low, high, whole = value < low and value or low, value > high and value or high, whole and value % 1 == 0
    end
  end
  return { low = low, high = high, whole = whole }
end

---A line or a scatter, which takes over the arrays.
---@param kind "line"|"scatter"
---@param x number[]
---@param y number[]
---@param settings table<string, any> the figure's
---@return oa.plot.Series
function series.points(kind, x, y, settings)
  local omitted = 0
  for index = 1, #x do
    if not (canDraw(x[index], settings.logX) and canDraw(y[index], settings.logY)) then
      x[index], y[index], omitted = NAN, NAN, omitted + 1
    end
  end
  return { kind = kind, x = x, y = y, omitted = omitted }
end

---The range that the bins cover, and their number. Unless told otherwise, integers get bins of a whole width with
---edges between them, since any other width would show a comb that is not in the data.
---@param values number[]
---@param bins? integer
---@param settings table<string, any>
---@return number low
---@return number high
---@return integer bins
local function chooseBins(values, bins, settings)
  local wanted = bins or math.max(1, math.min(MOST_DEFAULT_BINS, math.ceil(2 * (#values) ^ (1 / 3)))) -- Rice's rule
  if settings.xRange then
    return settings.xRange[1], settings.xRange[2], wanted
  end
  local extent = series.extent(values, settings.logX)
  local low, high = extent.low, extent.high
  if extent.whole and not (bins or settings.logX) and low <= high and math.max(-low, high) < 1e12 then
    local span = high - low + 1
    local width = span <= MOST_DEFAULT_BINS / 4 and 1 or math.ceil(span / wanted)
    bins = math.ceil(span / width)
    return low - 0.5, low - 0.5 + bins * width, bins
  end
  bins = axis.isRange(low, high) and wanted or 1
  low, high = axis.around(low, high, 0, settings.logX)
  return low, high, bins
end

---A histogram. A bin holds its left edge, and the last one its right edge too.
---@param values number[]
---@param bins? integer
---@param settings table<string, any> the figure's
---@return oa.plot.Series
function series.bars(values, bins, settings)
  local log = settings.logX
  local low, high, count = chooseBins(values, bins, settings)
  local edges, counts, omitted = { low }, {}, 0
  for bin = 1, count do
    local share = bin / count
    edges[bin + 1] = log and low ^ (1 - share) * high ^ share or low * (1 - share) + high * share
    counts[bin] = 0
  end
  local place = axis.numeric(low, high, { log = log }).place --[[@as function]]
  for _, value in ipairs(values) do
    if not canDraw(value, log) then
      omitted = omitted + 1
    elseif value >= low and value <= high then
      -- The slack puts a value that is an edge, as 0.3 among tenths, on the same side whatever the rounding.
      local bin = math.min(math.floor(place(value) * count + 1e-9) + 1, count)
      counts[bin] = counts[bin] + 1
    end
  end
  return { kind = "bars", x = edges, y = counts, omitted = omitted }
end

return series
