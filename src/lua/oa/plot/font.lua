-- The built-in font, by which SVG is laid out too.

local oa = require "oa"
local drawing = require "oa.native.drawing"

local font = {}

---How much of each pixel a clean text inks.
---@param text string
---@param size number in pixels
---@return oa.Matrix `[H, W]`
function font.cover(text, size)
  return drawing.coverText(oa.matrix({ utf8.codepoint(text, 1, -1) }, "i32"), size)
end

---A function that gives the width of a text at that size.
---@param size number
---@return fun(text: string): integer
function font.measure(size)
  return function(text)
    return font.cover(text, size):size(1)
  end
end

return font
