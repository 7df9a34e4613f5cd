-- A surface that gives PNG.

local oa = require "oa"
local drawing = require "oa.native.drawing"
local font = require "oa.plot.font"
local pixels = require "oa.plot.pixels"

---@class oa.plot.Png: oa.plot.Surface
---@field package canvas oa.Matrix pixels
local Png = {}
Png.__index = Png

---Mixes a colour into the canvas through a mask `[H, W]`, which may reach over the edges.
---@param png oa.plot.Png
---@param left number
---@param top number
---@param mask oa.Matrix
---@param color oa.plot.Color
local function blend(png, left, top, mask, color)
  left, top = math.floor(left + 0.5), math.floor(top + 0.5)
  local rows = { math.max(top, 0), math.min(top + mask:size(0), png.height) }
  local columns = { math.max(left, 0), math.min(left + mask:size(1), png.width) }
  if rows[1] < rows[2] and columns[1] < columns[2] then
    oa.scope(function()
      local region = png.canvas:subscript { {}, rows, columns }
      local inside = mask:subscript { { rows[1] - top, rows[2] - top }, { columns[1] - left, columns[2] - left } }
      region:addInPlace((pixels.solid(color) - region) * inside)
    end)
  end
  mask:free()
end

function Png:box(box, color, opacity)
  blend(self, box.left, box.top, oa.full({ box.height, box.width }, opacity or 1), color)
end

function Png:stroke(box, runs, thickness, color)
  local margin, ends, count = math.ceil(thickness), {}, 0
  for _, run in ipairs(runs) do
    for index = 1, #run - 2, 2 do
      table.move(run, index, index + 3, count + 1, ends)
      count = count + 4
    end
  end
  local segments = oa.matrix(ends):reshape { -1, 4 } + margin
  local mask = drawing.coverSegments(segments, thickness / 2, box.height + 2 * margin, box.width + 2 * margin)
  blend(self, box.left - margin, box.top - margin, mask, color)
end

function Png:text(x, y, text, style)
  local mask = font.cover(text, style.size)
  local height, length = mask:size(0), mask:size(1)
  if style.upright then
    blend(self, x - height / 2, y - (1 - style.anchor) * length, mask:transpose():flip(0), style.color)
  else
    blend(self, x - style.anchor * length, y - height / 2, mask, style.color)
  end
end

function Png:image(left, top, image)
  local region = self.canvas:subscript { {}, { top, top + image:size(1) }, { left, left + image:size(2) } }
  region:assign(image:subscript { {}, { 0, region:size(1) }, { 0, region:size(2) } })
end

function Png:finish()
  return oa.data.encodePng(self.canvas:round():cast "u8")
end

---@param width integer
---@param height integer
---@return oa.plot.Surface
return function(width, height)
  return setmetatable({ width = width, height = height, canvas = oa.full({ 3, height, width }, 255) }, Png)
end
