-- Figures with two numeric axes: any number of lines, scatters and histograms.

local oa = require "oa"
local Figure = require "oa.plot.figure"
local axis = require "oa.plot.axis"
local options = require "oa.options"
local raise = require("oa.native").raise
local rules = require "oa.plot.rules"
local series = require "oa.plot.series"

local MARGIN, MOST_BINS = 0.03, 10000

---@alias oa.plot.Values number[]|oa.Matrix

---@class oa.plot.ChartOptions
---@field label? string the series' name in the legend
---@field bins? integer of a histogram; by default twice the cube root of the count, up to 100
---@field title? string
---@field xLabel? string
---@field yLabel? string
---@field xRange? number[] by default it holds all the data
---@field yRange? number[]
---@field logX? boolean
---@field logY? boolean

---A figure to which more series can be added.
---@class oa.plot.Chart: oa.plot.Figure
---@field package series oa.plot.Series[]
---@field package settings table<string, any>
---@field package x oa.plot.Extent
---@field package y oa.plot.Extent
local Chart = setmetatable({ __name = Figure.__name, __tostring = Figure.__tostring }, Figure)
Chart.__index = Chart

local figureSchema = {
  title = rules.label,
  xLabel = rules.label,
  yLabel = rules.label,
  xRange = rules.range,
  yRange = rules.range,
  logX = options.boolean(),
  logY = options.boolean(),
}

---By the kind of a series: its own options, and those that the first series takes, which add the figure's.
local ownSchemas, firstSchemas = {}, {}
for _, kind in ipairs { "line", "scatter", "histogram" } do
  local bins = kind == "histogram" and options.between(1, MOST_BINS) or nil
  ownSchemas[kind] = options.declare("plot.Chart:" .. kind, { label = rules.label, bins = bins })
  firstSchemas[kind] = options.declare("plot." .. kind, { label = rules.label, bins = bins })
  for name, rule in pairs(figureSchema) do
    firstSchemas[kind][name] = rule
  end
end

---Checks the options of a series. Those of the first one are also the figure's.
---@param chart oa.plot.Chart
---@param caller string
---@param given any
---@param kind "line"|"scatter"|"histogram"
---@return table<string, any> own
---@return table<string, any> figure
local function checkOptions(chart, caller, given, kind)
  for name in pairs(figureSchema) do
    if chart.settings and type(given) == "table" and given[name] ~= nil then
      raise(("%s: %s is an option of the whole figure; give it with the first series"):format(caller, name))
    end
  end
  local settings = options.check(caller, given, (chart.settings and ownSchemas or firstSchemas)[kind])
  for range, log in pairs { xRange = "logX", yRange = "logY" } do
    if settings[log] and settings[range] and settings[range][1] <= 0 then
      raise(("%s: with %s, %s must start above 0, got %s"):format(caller, log, range, settings[range][1]))
    end
  end
  return settings, chart.settings or settings
end

---@param chart oa.plot.Chart
---@param added oa.plot.Series
---@param label? string
---@param settings table<string, any>
---@return oa.plot.Chart
local function add(chart, added, label, settings)
  added.label, chart.settings = label, settings
  chart.series[#chart.series + 1] = added
  chart.x, chart.y = series.extent(added.x, settings.logX, chart.x), series.extent(added.y, settings.logY, chart.y)
  return chart
end

---Whether the second argument of `line` or `scatter` is the options, and not y.
---@param value any
---@return boolean
local function isOptions(value)
  return options.isPlainTable(value) and value[1] == nil
end

---@param chart oa.plot.Chart
---@param kind "line"|"scatter"
---@param x any
---@param y any
---@param given any
---@return oa.plot.Chart
local function addPoints(chart, kind, x, y, given)
  Figure.check(chart, kind)
  local caller = (chart.settings and "figure:" or "plot.") .. kind
  if given == nil and (y == nil or isOptions(y)) then
    x, y, given = nil, x, y
  elseif x == nil then
    raise(caller .. ": x must be a matrix or an array without holes, got nil")
  end
  local own, settings = checkOptions(chart, caller, given, kind)
  local xs, ys = x ~= nil and series.read(caller, "x", x) or {}, series.read(caller, "y", y)
  local first = oa.isMatrix(y) and 0 or 1
  for index = 1, x == nil and #ys or 0 do
    xs[index] = first + index - 1.0
  end
  if #xs ~= #ys then
    raise(("%s: x has %d values, but y has %d"):format(caller, #xs, #ys))
  end
  return add(chart, series.points(kind, xs, ys, settings), own.label, settings)
end

---Adds a line, and returns the figure.
---@param x oa.plot.Values may be left out
---@param y? oa.plot.Values|{label?: string}
---@param given? {label?: string}
---@return oa.plot.Chart
function Chart:line(x, y, given, ...)
  options.noMore("figure:line", 3, ...)
  return addPoints(self, "line", x, y, given)
end

---Adds points, and returns the figure.
---@param x oa.plot.Values may be left out
---@param y? oa.plot.Values|{label?: string}
---@param given? {label?: string}
---@return oa.plot.Chart
function Chart:scatter(x, y, given, ...)
  options.noMore("figure:scatter", 3, ...)
  return addPoints(self, "scatter", x, y, given)
end

---Adds a histogram, and returns the figure.
---@param values oa.plot.Values
---@param given? {label?: string, bins?: integer}
---@return oa.plot.Chart
function Chart:histogram(values, given, ...)
  options.noMore("figure:histogram", 2, ...)
  Figure.check(self, "histogram")
  local caller = self.settings and "figure:histogram" or "plot.histogram"
  local own, settings = checkOptions(self, caller, given, "histogram")
  local bars = series.bars(series.read(caller, "values", values, true), own.bins, settings)
  return add(self, bars, own.label, settings)
end

---@param extent oa.plot.Extent
---@param range? number[]
---@param log? boolean
---@param grounded? boolean whether bars stand on its lower end
---@return oa.plot.Axis
local function newAxis(extent, range, log, grounded)
  local low, high = axis.around(extent.low, extent.high, MARGIN, log)
  if range then
    low, high = range[1], range[2]
  elseif grounded and log then
    low = math.min(low, 0.5)
  elseif grounded and extent.low >= 0 then
    low, high = 0, math.max(high, 1)
  end
  return axis.numeric(low, high, { log = log, whole = extent.whole and (grounded or extent.low < extent.high) })
end

---@private
---@return oa.plot.View
function Chart:view()
  local settings, legend, omitted, hasBars = self.settings, {}, 0, false
  for index, each in ipairs(self.series) do
    legend[#legend + 1] = each.label and { text = each.label, kind = each.kind, index = index }
    omitted, hasBars = omitted + each.omitted, hasBars or each.kind == "bars"
  end
  local reason = (settings.logX or settings.logY) and "NaN, infinite, or not above 0" or "NaN or infinite"
  return {
    kind = "chart",
    settings = settings,
    x = newAxis(self.x, settings.xRange, settings.logX),
    y = newAxis(self.y, settings.yRange, settings.logY, hasBars),
    series = self.series,
    legend = legend,
    note = omitted > 0 and ("%d not drawn: %s"):format(omitted, reason) or nil,
  }
end

---A chart that awaits its first series.
---@return oa.plot.Chart
return function()
  return setmetatable({ series = {} }, Chart)
end
