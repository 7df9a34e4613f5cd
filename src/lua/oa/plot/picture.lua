-- Lays a figure out in pixels, on a surface that gives SVG or PNG.

local axis = require "oa.plot.axis"
local font = require "oa.plot.font"
local labels = require "oa.plot.labels"
local pixels = require "oa.plot.pixels"
local trace = require "oa.plot.trace"

local picture = {}

---@alias oa.plot.Box {left: integer, top: integer, width: integer, height: integer}

---@class oa.plot.TextStyle
---@field size number
---@field color oa.plot.Color
---@field anchor number the share of the text that comes before its position: 0, 0.5 or 1
---@field upright? boolean reading upwards

---Positions run right and down. Runs are flat arrays of points, measured from the corner of their box.
---@class oa.plot.Surface
---@field width integer
---@field height integer
---@field box fun(self: oa.plot.Surface, box: oa.plot.Box, color: oa.plot.Color, opacity?: number)
---@field stroke fun(self: oa.plot.Surface, box: oa.plot.Box, runs: number[][], thickness: number, color: oa.plot.Color)
---@field text fun(self: oa.plot.Surface, x: number, y: number, text: string, style: oa.plot.TextStyle)
---@field image fun(self: oa.plot.Surface, left: integer, top: integer, pixels: oa.Matrix)
---@field finish fun(self: oa.plot.Surface): string

---@alias oa.plot.NewSurface fun(width: integer, height: integer): oa.plot.Surface

local WIDTH, CHART_HEIGHT, HEATMAP_HEIGHT, IMAGES_HEIGHT = 800, 500, 600, 1600
local TEXT_SIZE, TITLE_SIZE = 13, 16
local MARGIN, LINE, GAP, TITLE_ROOM, SWATCH, KEY_ROOM = 14, 20, 6, 28, 20, 84
local THIN_LINE, THICK_LINE, SMALL_DOT, LARGE_DOT, BAR_OPACITY = 1.2, 2, 2, 7, 0.7
local INK, FAINT, GRID, WHITE = { 30, 30, 35 }, { 125, 125, 130 }, { 230, 230, 234 }, { 255, 255, 255 }

local measure = font.measure(TEXT_SIZE)

---@param left integer
---@param top integer
---@param width integer
---@param height integer
---@return oa.plot.Box
local function box(left, top, width, height)
  return { left = left, top = top, width = math.max(1, width), height = math.max(1, height) }
end

---Writes a text, cut to fit in `room`. The style may leave out what is usual.
---@param surface oa.plot.Surface
---@param x number
---@param y number
---@param text? string
---@param room number
---@param given? table
local function write(surface, x, y, text, room, given)
  if text then
    local style = setmetatable(given or {}, { __index = { size = TEXT_SIZE, color = INK, anchor = 0.5 } })
    surface:text(x, y, labels.fit(text, room, font.measure(style.size)), style)
  end
end

---@param surface oa.plot.Surface
---@param title? string
---@return integer top of what comes below
local function drawTitle(surface, title)
  write(surface, surface.width / 2, MARGIN + GAP, title, surface.width - 2 * MARGIN, { size = TITLE_SIZE })
  return MARGIN + (title and TITLE_ROOM or 0)
end

---@param surface oa.plot.Surface
---@param legend oa.plot.LegendEntry[]
---@param top integer
---@return integer top of what comes below
local function drawLegend(surface, legend, top)
  local room = surface.width - 2 * MARGIN
  local rows = labels.flow(legend, room, SWATCH + GAP + LINE, measure, math.floor(surface.height / 5 / LINE))
  for _, row in ipairs(rows) do
    local left = math.floor((surface.width - row.width + LINE) / 2)
    for _, entry in ipairs(row) do
      local swatch, color = box(left, top, SWATCH, 2 * GAP), pixels.seriesColor(entry.index or 1)
      if entry.kind == "bars" then
        surface:box(swatch, color, BAR_OPACITY)
      elseif entry.kind == "line" then
        surface:stroke(swatch, { { 1, GAP, SWATCH - 1, GAP } }, THICK_LINE, color)
      elseif entry.kind == "scatter" then
        surface:stroke(swatch, { { SWATCH / 2, GAP, SWATCH / 2, GAP } }, LARGE_DOT, color)
      end
      write(surface, left + SWATCH + GAP, top + GAP, entry.text, math.huge, { anchor = 0 })
      left = left + SWATCH + GAP + LINE + measure(entry.text)
    end
    top = top + LINE
  end
  return top
end

---Draws all that surrounds the data. On a chart, y runs up and the marks have grid lines.
---@param surface oa.plot.Surface
---@param view oa.plot.View
---@param rightRoom integer
---@return oa.plot.Box plot the place for the data
local function drawFrame(surface, view, rightRoom)
  local settings, isChart = view.settings, view.series ~= nil
  local top = drawLegend(surface, view.legend or {}, drawTitle(surface, settings.title))
  local bottom = surface.height - MARGIN - (settings.xLabel and LINE or 0) - (view.note and LINE or 0)
  local noteStyle = { anchor = 0, color = FAINT }
  write(surface, MARGIN, surface.height - MARGIN - GAP, view.note, surface.width - 2 * MARGIN, noteStyle)

  -- Names that are wider than their columns stand upright.
  local nameRoom = isChart and math.huge or math.floor(math.min(surface.width, surface.height) / 3)
  local xRoom, upright = LINE, false
  local function widestOf(along, length)
    return math.min(labels.widest(axis.fittingMarks(along, length, 1), measure), nameRoom)
  end
  local left = MARGIN + (settings.yLabel and LINE + GAP or 0) + widestOf(view.y, surface.height) + GAP
  local width = surface.width - left - rightRoom
  if view.x.names then
    local widest = widestOf(view.x, surface.width)
    upright = (widest + GAP) * #view.x.names > width
    xRoom = upright and widest + 2 * GAP or xRoom
  end
  local plot = box(left, top, width, bottom - xRoom - top)

  for _, mark in ipairs(axis.fittingMarks(view.y, plot.height, isChart and 30 or TEXT_SIZE + 1)) do
    local y = top + math.floor((isChart and 1 - mark.at or mark.at) * plot.height)
    write(surface, left - GAP, y, mark.text, nameRoom, { anchor = 1 })
    surface:box(box(left, y, plot.width, 1), GRID)
  end
  local function extentOf(text)
    return upright and TEXT_SIZE + 1 or measure(text) + (isChart and LINE or GAP)
  end
  for _, mark in ipairs(axis.fittingMarks(view.x, plot.width, extentOf)) do
    local x, y = left + math.floor(mark.at * plot.width), top + plot.height + GAP
    if upright then
      write(surface, x, y, mark.text, nameRoom, { anchor = 1, upright = true })
    else
      write(surface, math.min(x, surface.width - measure(mark.text) / 2), y + GAP, mark.text, nameRoom)
    end
    surface:box(box(x, top, 1, plot.height), GRID)
  end
  write(surface, left + plot.width / 2, bottom + LINE / 2 + 2, settings.xLabel, plot.width)
  write(surface, MARGIN + GAP, top + plot.height / 2, settings.yLabel, plot.height, { upright = true })
  return plot
end

---@param surface oa.plot.Surface
---@param plot oa.plot.Box
---@param series oa.plot.Series
---@param area oa.plot.Area
---@param color oa.plot.Color
local function drawSeries(surface, plot, series, area, color)
  if series.kind == "bars" then
    for _, bar in ipairs(trace.bars(series, area)) do
      local width = bar.right - bar.left
      local shape = box(plot.left + bar.left, plot.top + bar.top, width - (width > 4 and 1 or 0), plot.height - bar.top)
      surface:box(shape, color, BAR_OPACITY)
    end
  elseif series.kind == "scatter" then
    local diameter = math.max(SMALL_DOT, math.min(LARGE_DOT, 100 / math.sqrt(#series.x)))
    surface:stroke(plot, trace.scatter(series, area), diameter, color)
  else
    local runs, lone = trace.line(series, area), {}
    for _, run in ipairs(runs) do
      lone[#lone + 1] = #run == 4 and run[1] == run[3] and run[2] == run[4] and run or nil
    end
    surface:stroke(plot, runs, #series.x > plot.width and THIN_LINE or THICK_LINE, color)
    surface:stroke(plot, lone, LARGE_DOT, color)
  end
end

---@param view oa.plot.View
---@param newSurface oa.plot.NewSurface
---@param size {width?: integer, height?: integer}
---@return oa.plot.Surface
function picture.chart(view, newSurface, size)
  local surface = newSurface(size.width or WIDTH, size.height or CHART_HEIGHT)
  local plot = drawFrame(surface, view, MARGIN + GAP)
  surface:box(box(plot.left, plot.top, 1, plot.height), FAINT)
  surface:box(box(plot.left, plot.top + plot.height, plot.width, 1), FAINT)
  local area = { x = view.x, y = view.y, width = plot.width, height = plot.height }
  for index, series in ipairs(view.series) do
    drawSeries(surface, plot, series, area, pixels.seriesColor(index))
  end
  return surface
end

---Writes each value in its cell, if all of them fit.
---@param surface oa.plot.Surface
---@param plot oa.plot.Box
---@param view oa.plot.View
local function drawValues(surface, plot, view)
  local rows, columns = view.levels:size(1), view.levels:size(2)
  local width, height, cells = plot.width / columns, plot.height / rows, {}
  if height < TEXT_SIZE + 2 or width < LINE then
    return
  end
  for index, value in ipairs(view.values:read {}) do
    local format = value % 1 == 0 and math.abs(value) < 1e7 and "%.0f" or math.abs(value) < 10 and "%.2g" or "%.3g"
    cells[index] = { text = value ~= value and "NaN" or labels.number(format, value) }
  end
  if labels.widest(cells, measure) + 2 <= width then
    for index, level in ipairs(view.levels:read {}) do
      local row, column = math.floor((index - 1) / columns), (index - 1) % columns
      local x, y = plot.left + (column + 0.5) * width, plot.top + (row + 0.5) * height
      write(surface, x, y, cells[index].text, width, { color = level > 0.55 and INK or WHITE })
    end
  end
end

---@param view oa.plot.View
---@param newSurface oa.plot.NewSurface
---@param size {width?: integer, height?: integer}
---@return oa.plot.Surface
function picture.heatmap(view, newSurface, size)
  local surface = newSurface(size.width or WIDTH, size.height or HEATMAP_HEIGHT)
  local plot = drawFrame(surface, view, KEY_ROOM + MARGIN)
  if view.levels:size() > 0 then
    surface:image(plot.left, plot.top, pixels.ofHeat(pixels.resize(view.levels, plot.height, plot.width)))
    drawValues(surface, plot, view)
  end
  local left, falling = plot.left + plot.width + MARGIN, 1 - pixels.rising(plot.height):permute { 0, 2, 1 }
  surface:image(left, plot.top, pixels.ofHeat(pixels.resize(falling, plot.height, MARGIN)))
  for _, mark in ipairs(axis.fittingMarks(view.key, plot.height, 2 * LINE)) do
    write(surface, left + MARGIN + GAP, plot.top + (1 - mark.at) * plot.height, mark.text, math.huge, { anchor = 0 })
  end
  return surface
end

---The images are enlarged by a whole factor, or reduced, to fit the size; the picture is then as large as they need.
---@param view oa.plot.View
---@param newSurface oa.plot.NewSurface
---@param size {width?: integer, height?: integer}
---@return oa.plot.Surface
function picture.images(view, newSurface, size)
  local settings, count, height, width = view.settings, #view.levels, view.levels:size(2), view.levels:size(3)
  local columns = math.max(1, math.min(count, settings.columns or math.ceil(math.sqrt(count))))
  local rows = math.ceil(count / columns)
  local above, below = MARGIN + (settings.title and TITLE_ROOM or 0), settings.labels and LINE or GAP
  local scale = math.min(
    (((size.width or WIDTH) - 2 * MARGIN + GAP) / columns - GAP) / width,
    (((size.height or IMAGES_HEIGHT) - above - MARGIN) / math.max(1, rows) - below) / height
  )
  scale = scale >= 1 and math.floor(scale) or scale
  width, height = math.max(1, math.floor(width * scale)), math.max(1, math.floor(height * scale))
  local across = columns * (width + GAP) - GAP
  local surface = newSurface(math.max(across + 2 * MARGIN, 240), above + rows * (height + below) + MARGIN)
  drawTitle(surface, settings.title)
  for index = 0, count - 1 do
    local left = math.floor((surface.width - across) / 2) + index % columns * (width + GAP)
    local top = above + math.floor(index / columns) * (height + below)
    surface:image(left, top, pixels.ofImage(pixels.resize(view.levels[index], height, width)))
    write(surface, left + width / 2, top + height + LINE / 2 - 1, settings.labels and settings.labels[index + 1], width)
  end
  return surface
end

return picture
