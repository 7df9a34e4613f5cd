local grids = require "oa.plot.grids"
local newChart = require "oa.plot.chart"
local options = require "oa.options"
local pixels = require "oa.plot.pixels"

---Plots, in the terminal and as SVG or PNG. A figure copies its data, so later changes do not reach it.
---@class oa.plot
local plot = {}

---A figure of a line through points. Without `x`, the values are drawn against their indices.
---@param x oa.plot.Values may be left out
---@param y? oa.plot.Values|oa.plot.ChartOptions
---@param given? oa.plot.ChartOptions
---@return oa.plot.Chart
function plot.line(x, y, given, ...)
  options.noMore("plot.line", 3, ...)
  return newChart():line(x, y, given)
end

---A figure of separate points. Without `x`, the values are drawn against their indices.
---@param x oa.plot.Values may be left out
---@param y? oa.plot.Values|oa.plot.ChartOptions
---@param given? oa.plot.ChartOptions
---@return oa.plot.Chart
function plot.scatter(x, y, given, ...)
  options.noMore("plot.scatter", 3, ...)
  return newChart():scatter(x, y, given)
end

---A figure of how many values fall in each of some equal bins.
---@param values oa.plot.Values a matrix may have any shape
---@param given? oa.plot.ChartOptions
---@return oa.plot.Chart
function plot.histogram(values, given, ...)
  options.noMore("plot.histogram", 2, ...)
  return newChart():histogram(values, given)
end

---@class oa.plot.HeatmapOptions
---@field title? string
---@field xLabel? string
---@field yLabel? string
---@field rows? string[] their names
---@field columns? string[] their names
---@field range? number[] the values of the darkest and the lightest colour; the default spans the finite values

---A figure of a matrix as colours, with row 0 at the top.
---@param values oa.Matrix|number[][]
---@param given? oa.plot.HeatmapOptions
---@return oa.plot.Figure
function plot.heatmap(values, given, ...)
  options.noMore("plot.heatmap", 2, ...)
  return pixels.compute(grids.heatmap, values, given)
end

---@class oa.plot.ImagesOptions
---@field title? string
---@field columns? integer images in a row; the default makes a picture about square, and fills a terminal's width
---@field labels? string[]|oa.Matrix one for each image
---@field range? number[] of black and white; by default 0 to 255 for "u8", 0 to 1 if all lie there, or else their span

---A figure of images side by side.
---@param images oa.Matrix|oa.Matrix[] `[H, W]`, `[N, H, W]` or `[N, C, H, W]`, or an array of `[H, W]` or `[C, H, W]`
---@param given? oa.plot.ImagesOptions
---@return oa.plot.Figure
function plot.images(images, given, ...)
  options.noMore("plot.images", 2, ...)
  return pixels.compute(grids.images, images, given)
end

return plot
