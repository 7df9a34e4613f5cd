-- What every figure can do: turn into text, show itself and be saved.

local options = require "oa.options"
local pixels = require "oa.plot.pixels"
local raise = require("oa.native").raise

---@class oa.plot.LegendEntry
---@field text string
---@field kind? string that of its series
---@field index? integer that of its series

---All that drawing needs to know. The later fields belong to one or two kinds of figure.
---@class oa.plot.View
---@field kind "chart"|"heatmap"|"images"
---@field settings table<string, any>
---@field x oa.plot.Axis
---@field y oa.plot.Axis
---@field note? string
---@field series oa.plot.Series[]
---@field legend oa.plot.LegendEntry[]
---@field levels oa.Matrix `[1, H, W]` of a heat map, or `[N, C, H, W]` of images
---@field values oa.Matrix
---@field key oa.plot.Axis
---@field low number
---@field high number

---A plot, which `print` draws as text.
---@class oa.plot.Figure
---@field view fun(self: oa.plot.Figure): oa.plot.View private to the library
local Figure = { __name = "figure" }
Figure.__index = Figure

local NARROWEST, WIDEST_DEFAULT = 30, 100
local screenSchema = options.declare("plot.Figure:show", {
  width = options.between(NARROWEST, 1000, 78),
  height = options.between(4, 1000, 14),
})
local pictureSchema = options.declare("plot.Figure:save", {
  width = options.between(240, 8000),
  height = options.between(160, 8000),
})

---@param receiver any
---@param method string
function Figure.check(receiver, method)
  if type(receiver) ~= "table" or receiver.check ~= Figure.check then
    raise(("%s: call it with a colon, as in figure:%s(...)"):format(method, method))
  end
end

---@param figure oa.plot.Figure
---@param screen oa.plot.Screen
---@return string
local function toText(figure, screen)
  local view = figure:view()
  local lines = pixels.compute(require("oa.plot.terminal")[view.kind], view, screen)
  for index, line in ipairs(lines) do
    lines[index] = line:match "^.*[^ ]" or ""
  end
  return table.concat(lines, "\n")
end

---@return string
function Figure:__tostring()
  return toText(self, options.check("tostring", nil, screenSchema))
end

---Draws the figure on standard output, in colour if that is a terminal.
---@param given? {width?: integer, height?: integer} in characters: the whole width, and the height of the data
function Figure:show(given, ...)
  options.noMore("figure:show", 1, ...)
  Figure.check(self, "show")
  local screen = options.check("figure:show", given, screenSchema)
  local process = require "oa.cli.process"
  if process.isTerminal "stdout" and not (given and given.width) then
    screen.width = math.max(NARROWEST, math.min(process.columns() - 1, WIDEST_DEFAULT))
  end
  screen.colored = require "oa.cli.colored" "stdout"
  print(toText(self, screen))
end

---Writes the figure as SVG or PNG, by the ending of `path`, replacing an earlier file whole or not at all.
---@param path string
---@param given? {width?: integer, height?: integer} in pixels: 800 by 500 by default, and 800 by 600 for a heat map
function Figure:save(path, given, ...)
  options.noMore("figure:save", 2, ...)
  Figure.check(self, "save")
  local format = options.argument("figure:save", "the path", path, options.string()):lower():match "%.(%a+)$"
  if format ~= "svg" and format ~= "png" then
    raise(("figure:save: the path must end in .svg or .png, got %s"):format(options.show(path)))
  end
  local size, view = options.check("figure:save", given, pictureSchema), self:view()
  local bytes = pixels.compute(function()
    return require("oa.plot.picture")[view.kind](view, require("oa.plot." .. format), size):finish()
  end)
  require("oa.native.files").writeBytes(path, bytes)
end

return Figure
