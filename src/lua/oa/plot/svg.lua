-- A surface that gives SVG.

local oa = require "oa"
local drawing = require "oa.native.drawing"
local labels = require "oa.plot.labels"

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&apos;" }
local ANCHORS = { [0] = "start", [0.5] = "middle", [1] = "end" }
-- Readers of XML refuse a very long attribute.
local NUMBERS_PER_PATH = 100000

---@class oa.plot.Svg: oa.plot.Surface
---@field package parts string[]
local Svg = {}
Svg.__index = Svg

---@param color oa.plot.Color
---@return string
local function hex(color)
  return ("#%02x%02x%02x"):format(color[1], color[2], color[3])
end

---Adds a line. Numbers are rounded to tenths, and strings go in as they are.
---@package
---@param format string
---@param ... string|number
function Svg:add(format, ...)
  local values = { ... }
  for index, value in ipairs(values) do
    values[index] = type(value) == "number" and labels.number("%.1f", value):gsub("%.0$", "") or value
  end
  self.parts[#self.parts + 1] = format:format(table.unpack(values))
end

function Svg:box(box, color, opacity)
  local format = '<rect x="%s" y="%s" width="%s" height="%s" fill="%s" fill-opacity="%s"/>'
  self:add(format, box.left, box.top, box.width, box.height, hex(color), opacity or 1)
end

function Svg:stroke(box, runs, thickness, color)
  local format = '<g transform="translate(%s %s) scale(.1)" stroke="%s" stroke-width="%s" fill="none" %s>'
  self:add(format, box.left, box.top, hex(color), 10 * thickness, 'stroke-linecap="round" stroke-linejoin="round"')
  local points = {}
  local function flush()
    self:add('<path d="%s"/>', table.concat(points))
    points = {}
  end
  for _, run in ipairs(runs) do
    for index = 1, #run, 2 do
      local point = ("%d %d"):format(math.floor(10 * run[index] + 0.5), math.floor(10 * run[index + 1] + 0.5))
      points[#points + 1] = (index == 1 and "M" or " ") .. point
      if index > 1 and 2 * #points >= NUMBERS_PER_PATH then
        flush()
        points[1] = "M" .. point
      end
    end
  end
  flush()
  self:add "</g>"
end

function Svg:text(x, y, text, style)
  local format = '<text transform="translate(%s %s)%s" y="%s" font-size="%s" text-anchor="%s" fill="%s">%s</text>'
  local turn, escaped = style.upright and " rotate(-90)" or "", text:gsub("[&<>\"']", ENTITIES)
  self:add(format, x, y, turn, 0.35 * style.size, style.size, ANCHORS[style.anchor], hex(style.color), escaped)
end

function Svg:image(left, top, image)
  local format = '<image x="%s" y="%s" width="%s" height="%s" %s xlink:href="data:image/png;base64,%s"/>'
  local encoded = drawing.base64(oa.data.encodePng(image:round():cast "u8")):gsub("\n", "")
  self:add(format, left, top, image:size(2), image:size(1), 'style="image-rendering:pixelated"', encoded)
end

function Svg:finish()
  return table.concat(self.parts, "\n") .. "\n</svg>\n"
end

---@param width integer
---@param height integer
---@return oa.plot.Surface
return function(width, height)
  local svg = setmetatable({ width = width, height = height, parts = {} }, Svg)
  svg:add '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" xml:space="preserve"'
  svg:add('  width="%s" height="%s" viewBox="0 0 %s %s"', width, height, width, height)
  svg:add '  font-family="DejaVu Sans, Bitstream Vera Sans, Verdana, sans-serif">'
  svg:add '<rect width="100%%" height="100%%" fill="#ffffff"/>'
  return svg
end
