-- Figures that show matrices as pixels: heat maps, and grids of images.

local oa = require "oa"
local Figure = require "oa.plot.figure"
local axis = require "oa.plot.axis"
local options = require "oa.options"
local pixels = require "oa.plot.pixels"
local raise = require("oa.native").raise
local rules = require "oa.plot.rules"

local grids = {}

local MOST_ELEMENTS, MOST_IMAGES = 50000000, 1024

---@param view table
---@return oa.plot.Figure
local function figureOf(view)
  view.levels:keep()
  return setmetatable({ view = function() return view end }, Figure)
end

---An "f64" copy on the CPU.
---@param caller string
---@param values oa.Matrix
---@return oa.Matrix
local function copyOf(caller, values)
  if values:size() > MOST_ELEMENTS then
    raise(("%s: the limit is %d elements, got %s"):format(caller, MOST_ELEMENTS, options.show(values)))
  end
  return values:to("cpu"):cast "f64"
end

---@param caller string
---@param name string
---@param names? string[]
---@param count integer
local function checkCount(caller, name, names, count)
  if names and #names ~= count then
    raise(("%s: %s must have %d entries, got %d"):format(caller, name, count, #names))
  end
end

local heatmapSchema = options.declare("plot.heatmap", {
  title = rules.label,
  xLabel = rules.label,
  yLabel = rules.label,
  rows = rules.labels,
  columns = rules.labels,
  range = rules.range,
})

local heatRule = options.kind("a matrix [rows, columns]", function(values)
  return oa.isMatrix(values) and #values:shape() == 2
end)()

---@param values any
---@param given any
---@return oa.plot.Figure
function grids.heatmap(values, given)
  local settings = options.check("plot.heatmap", given, heatmapSchema)
  values = options.isPlainTable(values) and oa.matrix(values, "f64") or values
  values = copyOf("plot.heatmap", options.argument("plot.heatmap", "the values", values, heatRule))
  checkCount("plot.heatmap", "rows", settings.rows, values:size(0))
  checkCount("plot.heatmap", "columns", settings.columns, values:size(1))
  local low, high = table.unpack(settings.range or { pixels.range(values) })
  local missing = values:isnan():reduceSum():scalar()
  return figureOf {
    kind = "heatmap",
    settings = settings,
    x = axis.cells(values:size(1), settings.columns),
    y = axis.cells(values:size(0), settings.rows),
    values = values:keep(),
    levels = pixels.levels(values, low, high):unsqueeze(0),
    key = axis.numeric(low, high, {}),
    low = low,
    high = high,
    note = missing > 0 and ("%d NaN, shown in pink or as ?"):format(missing) or nil,
  }
end

local imagesSchema = options.declare("plot.images", {
  title = rules.label,
  columns = options.count(),
  labels = rules.labels,
  range = rules.range,
})

local imagesRule = options.kind("a matrix [H, W], [N, H, W], or [N, C, H, W] with 1, 3 or 4 channels", function(images)
  local shape = oa.isMatrix(images) and images:shape() or {}
  local channels = #shape == 4 and shape[2] or 1
  return #shape >= 2 and #shape <= 4 and channels >= 1 and channels ~= 2 and channels <= 4
    and shape[#shape - 1] * shape[#shape] > 0
end)()

---Bytes are shown as they are, and so are other values that lie within 0 to 1. The rest are stretched.
---@param values oa.Matrix
---@param dtype string
---@return number low
---@return number high
local function usualRange(values, dtype)
  if dtype == "u8" then
    return 0, 255
  elseif oa.bitwiseOr(values:lt(0), values:gt(1)):reduceSum():scalar() == 0 then
    return 0, 1
  end
  return pixels.range(values)
end

---@param images any
---@param given any
---@return oa.plot.Figure
function grids.images(images, given)
  local settings = options.check("plot.images", given, imagesSchema)
  images = options.isPlainTable(images) and oa.isMatrix(images[1]) and oa.stack(images) or images
  options.argument("plot.images", "the images", images, imagesRule)
  while #images:shape() < 4 do
    images = images:unsqueeze(#images:shape() - 2)
  end
  if #images > MOST_IMAGES then
    raise(("plot.images: the limit is %d images, got %d"):format(MOST_IMAGES, #images))
  end
  checkCount("plot.images", "labels", settings.labels, #images)
  local values = copyOf("plot.images", images)
  local levels = pixels.levels(values, table.unpack(settings.range or { usualRange(values, images:dtype()) }))
  if levels:size(1) == 4 then -- over white
    levels = 1 - (1 - levels:subscript { {}, { 0, 3 } }) * levels:subscript { {}, { 3 } }
  end
  return figureOf { kind = "images", settings = settings, levels = levels }
end

return grids
