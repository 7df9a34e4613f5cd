-- Lays a figure out as lines of text. Curves are Braille dots, two by four to a cell. Without colour, later series
-- are told apart by their characters, and levels by shades.

local axis = require "oa.plot.axis"
local labels = require "oa.plot.labels"
local pixels = require "oa.plot.pixels"
local trace = require "oa.plot.trace"

local terminal = {}

---@class oa.plot.Screen
---@field width integer
---@field height integer of the data's area
---@field colored? boolean

local BRAILLE = 0x2800
-- The bit of each dot, by its column and then its row in the cell.
local DOT_BITS = { [0] = { [0] = 1, 2, 4, 64 }, { [0] = 8, 16, 32, 128 } }
local SWATCHES = { line = "⠒⠒", scatter = "⠐⠂", bars = "⣿⣿" }
local MARKERS = { "o", "x", "+", "*", "#", "@", "%", "=" }
local SHADES = { " ", "░", "▒", "▓", "█" }
local RESET = "\27[0m"
local KEY_WIDTH, WIDEST_CELL, TALLEST_CELL = 20, 6, 2

local cells = labels.cells

---Which of `count` places, from 0, a position falls in or is nearest to.
---@param position number
---@param count integer
---@return integer
local function indexOf(position, count)
  return math.floor(math.max(0, math.min(position, count - 1)))
end

---@param text string
---@param width integer
---@param anchor number the share of the spare room that goes in front
---@return string
local function align(text, width, anchor)
  text = labels.fit(text, width, cells)
  local spare = width - cells(text)
  return (" "):rep(math.floor(anchor * spare)) .. text .. (" "):rep(spare - math.floor(anchor * spare))
end

---The escape sequence for a colour.
---@param layer 38|48 the foreground or the background
---@param red number
---@param green number
---@param blue number
---@return string
local function ink(layer, red, green, blue)
  return ("\27[%d;2;%d;%d;%dm"):format(layer, math.floor(red + 0.5), math.floor(green + 0.5), math.floor(blue + 0.5))
end

---How a series looks: the characters that stand for it, or else its dots.
---@param screen oa.plot.Screen
---@param index integer
---@param dots string
---@return string
local function styled(screen, index, dots)
  if screen.colored then
    return ink(38, table.unpack(pixels.seriesColor(index))) .. dots .. RESET
  end
  return index == 1 and dots or MARKERS[(index - 2) % #MARKERS + 1]:rep(cells(dots))
end

---The axis below the data, and the row of its marks.
---@param along oa.plot.Axis
---@param width integer
---@param indent integer
---@return string rule
---@return string texts
local function bottomAxis(along, width, indent)
  local room = along.names and math.max(3, math.floor(width / #along.names) - 1) or math.huge
  local gap = along.names and 1 or 3
  local rule, texts = {}, ""
  for column = 1, width do
    rule[column] = "─"
  end
  for _, mark in ipairs(axis.fittingMarks(along, width, function(text) return math.min(cells(text), room) + gap end)) do
    local column, text = indexOf(mark.at * width, width), labels.fit(mark.text, room, cells)
    local start = math.min(indent + column - math.floor(cells(text) / 2), indent + width - cells(text))
    if start > cells(texts) or texts == "" then
      rule[column + 1], texts = "┬", texts .. (" "):rep(start - cells(texts)) .. text
    end
  end
  return (" "):rep(indent - 1) .. "└" .. table.concat(rule), texts
end

---Puts the title, the legend and the axes around the data.
---@param view oa.plot.View
---@param screen oa.plot.Screen
---@param height integer
---@param draw fun(width: integer): string[], integer the rows of the data, and how much of the width they take
---@return string[] lines
local function frame(view, screen, height, draw)
  local settings, isChart, lines, rowTexts = view.settings, view.series ~= nil, {}, {}
  local marks = axis.fittingMarks(view.y, height, isChart and 2 or 1)
  for _, mark in ipairs(marks) do
    rowTexts[indexOf((isChart and 1 - mark.at or mark.at) * height, height) + 1] = mark.text
  end
  local indent = math.min(labels.widest(marks, cells), math.floor(screen.width / 2)) + 2
  local rows, width = draw(screen.width - indent)
  local margin, textWidth = (" "):rep(indent), screen.width - indent
  local function centered(text)
    return text and margin .. align(text, math.min(math.max(width, cells(text)), textWidth), 0.5)
  end

  lines[#lines + 1] = centered(settings.title)
  for _, row in ipairs(labels.flow(view.legend or {}, textWidth, 5, cells, 4)) do
    local entries = {}
    for position, entry in ipairs(row) do
      entries[position] = (entry.kind and styled(screen, entry.index, SWATCHES[entry.kind]) .. " " or "") .. entry.text
    end
    lines[#lines + 1] = margin .. table.concat(entries, "  ")
  end
  lines[#lines + 1] = settings.yLabel and labels.fit(settings.yLabel, screen.width, cells)
  for row = 1, height do
    local edge = rowTexts[row] and " ┤" or " │"
    lines[#lines + 1] = align(rowTexts[row] or "", indent - 2, 1) .. edge .. (rows[row] or "")
  end
  local rule, texts = bottomAxis(view.x, width, indent)
  lines[#lines + 1] = rule
  lines[#lines + 1] = texts
  lines[#lines + 1] = centered(settings.xLabel)
  lines[#lines + 1] = view.note and labels.fit(view.note, screen.width, cells)
  return lines
end

---Calls `dot(x, y)` for the dots of a series. Only the first histogram is filled, so that it does not vanish.
---@param series oa.plot.Series
---@param area oa.plot.Area
---@param filled boolean
---@param dot fun(x: number, y: number)
local function visitDots(series, area, filled, dot)
  if series.kind == "bars" then
    for _, bar in ipairs(trace.bars(series, area)) do
      for x = bar.left, bar.right - 1 do
        for y = bar.top, filled and area.height - 1 or bar.top do
          dot(x, y)
        end
      end
    end
    return
  end
  for _, run in ipairs(trace[series.kind](series, area)) do
    for index = 1, #run - 2, 2 do
      local x, y = run[index], run[index + 1]
      local dx, dy = run[index + 2] - x, run[index + 3] - y
      local steps = math.max(1, math.ceil(math.max(math.abs(dx), math.abs(dy))))
      for step = 0, steps do
        dot(x + dx * step / steps, y + dy * step / steps)
      end
    end
  end
end

---@param view oa.plot.View
---@param screen oa.plot.Screen
---@param width integer
---@return string[] rows
local function drawSeries(view, screen, width)
  local area = { x = view.x, y = view.y, width = 2 * width, height = 4 * screen.height }
  local owners, dots = {}, {} -- by cell; the last series to reach a cell has it to itself
  for index, series in ipairs(view.series) do
    visitDots(series, area, index == 1, function(x, y)
      x, y = indexOf(x, area.width), indexOf(y, area.height)
      local cell, bit = math.floor(y / 4) * width + math.floor(x / 2), DOT_BITS[x % 2][y % 4]
      local bits = owners[cell] == index and dots[cell] or 0
      owners[cell], dots[cell] = index, bits % (2 * bit) >= bit and bits or bits + bit
    end)
  end
  local rows = {}
  for row = 1, screen.height do
    local line = {}
    for cell = (row - 1) * width, row * width - 1 do
      line[#line + 1] = owners[cell] and styled(screen, owners[cell], utf8.char(BRAILLE + dots[cell])) or " "
    end
    rows[row] = table.concat(line)
  end
  return rows
end

---@param view oa.plot.View
---@param screen oa.plot.Screen
---@return string[] lines
function terminal.chart(view, screen)
  return frame(view, screen, screen.height, function(width)
    return drawSeries(view, screen, width), width
  end)
end

---Levels `[C, H, W]` as rows of cells: two pixels to a cell in colour, and else one shade.
---@param levels oa.Matrix
---@param height integer
---@param width integer
---@param colorize? fun(levels: oa.Matrix): oa.Matrix
---@return string[] rows
local function paint(levels, height, width, colorize)
  local rows = {}
  if colorize then
    local colors = colorize(pixels.resize(levels, 2 * height, width)):permute({ 1, 2, 0 }):toTable()
    for row = 1, height do
      local line = {}
      for column, upper in ipairs(colors[2 * row - 1]) do
        line[column] = ink(38, table.unpack(upper)) .. ink(48, table.unpack(colors[2 * row][column])) .. "▀"
      end
      rows[row] = table.concat(line) .. RESET
    end
    return rows
  end
  for row, line in ipairs(pixels.resize(levels, height, width):reduceMean(0):toTable()) do
    for column, level in ipairs(line) do
      line[column] = level ~= level and "?" or SHADES[indexOf(level * #SHADES, #SHADES) + 1]
    end
    rows[row] = table.concat(line)
  end
  return rows
end

---`count` cells take a whole number of characters each, at most `widest`, or else share `room`.
---@param count integer
---@param room integer
---@param widest integer
---@return integer
local function extentOfCells(count, room, widest)
  return count > room and room or math.max(1, count) * math.min(math.floor(room / math.max(1, count)), widest)
end

---@param view oa.plot.View
---@param screen oa.plot.Screen
---@return string[] lines
function terminal.heatmap(view, screen)
  local levels, colorize = view.levels, screen.colored and pixels.ofHeat or nil
  local height = extentOfCells(levels:size(1), screen.height, TALLEST_CELL)
  local lines = frame(view, screen, height, function(room)
    local width = extentOfCells(levels:size(2), room, view.x.names and 2 * WIDEST_CELL or WIDEST_CELL)
    return levels:size() > 0 and paint(levels, height, width, colorize) or {}, width
  end)
  local low, high = labels.number("%.4g", view.low), labels.number("%.4g", view.high)
  local keyWidth = math.max(#SHADES, math.min(KEY_WIDTH, screen.width - #low - #high - 4))
  lines[#lines + 1] = ("%s [%s] %s"):format(low, paint(pixels.rising(keyWidth), 1, keyWidth, colorize)[1], high)
  return lines
end

---A pixel is a cell wide and half a cell high. Images are reduced only if a row of them does not fit.
---@param view oa.plot.View
---@param screen oa.plot.Screen
---@return string[] lines
function terminal.images(view, screen)
  local settings, count, imageWidth = view.settings, #view.levels, view.levels:size(3)
  local width = imageWidth * math.ceil(WIDEST_CELL / imageWidth)
  local columns = settings.columns or math.floor((screen.width + 1) / (width + 1))
  columns = math.max(1, math.min(columns, count, math.floor(screen.width / 2)))
  width = math.min(width, math.floor((screen.width + 1) / columns) - 1)
  local height = math.min(math.ceil(view.levels:size(2) * width / imageWidth / 2), screen.width)

  local lines = { settings.title and labels.fit(settings.title, screen.width, cells) }
  for first = 0, count - 1, columns do
    local top = #lines
    for index = first, math.min(first + columns, count) - 1 do
      local rows = paint(view.levels[index], height, width, screen.colored and pixels.ofImage or nil)
      rows[height + 1] = align(settings.labels and settings.labels[index + 1] or "", width, 0.5)
      for row, text in ipairs(rows) do
        lines[top + row] = index == first and text or lines[top + row] .. " " .. text
      end
    end
  end
  return lines
end

return terminal
