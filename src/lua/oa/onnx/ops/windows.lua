-- Where the windows of convolutions and pools lie, along each axis after the batch and the channels.

local define = require "oa.onnx.define"
local values = require "oa.onnx.values"

local expect = values.expect

local windows = {}

---@class oa.onnx.Windows
---@field kernel integer[]
---@field strides integer[]
---@field dilations integer[]
---@field before integer[] padding
---@field after integer[]
---@field spans integer[] from a window's first tap to its last, both included
---@field isSymmetric boolean

---The attributes that `windows.of` reads, and some more.
---@param more table<string, any>
---@return table<string, any>
function windows.attributes(more)
  more.auto_pad = { "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID" }
  more.kernel_shape, more.strides, more.dilations, more.pads = define.INTS, define.INTS, define.INTS, define.INTS
  return more
end

---@param a table
---@param name string
---@param count integer
---@param default integer the least value too
---@return integer[]
function windows.perAxis(a, name, count, default)
  local given = a[name] and a[name][1] and a[name] or values.repeated(default, count)
  expect(#given == count and math.min(table.unpack(given)) >= default,
    "%s must be %d numbers of at least %d, got %s", name, count, default, given)
  return given
end

---Shares a padding between the two ends of an axis.
---@param w oa.onnx.Windows
---@param axis integer from 1
---@param total integer
---@param moreAfter boolean
function windows.share(w, axis, total, moreAfter)
  w.before[axis] = (moreAfter and math.floor or math.ceil)(total / 2)
  w.after[axis] = total - w.before[axis]
end

---@param a table
---@param x oa.Matrix
---@param weight? oa.Matrix
---@return oa.onnx.Windows
function windows.of(a, x, weight)
  local sizes = values.part(values.shapeOf(x), 2)
  local rank, kernel = #sizes, weight and values.part(weight:shape(), 2) or a.kernel_shape or {}
  expect(rank > 0 and #kernel == rank and table.concat(a.kernel_shape or kernel, " ") == table.concat(kernel, " "),
    "the kernel %s does not suit the input %s, or the weights", a.kernel_shape or kernel, x:shape())
  local pads = windows.perAxis(a, "pads", 2 * rank, 0)
  expect(a.auto_pad == "NOTSET" or math.max(table.unpack(pads)) == 0, "it has both pads and the auto_pad %s",
    a.auto_pad)
  local w = {
    kernel = windows.perAxis({ kernel_shape = kernel }, "kernel_shape", rank, 1),
    strides = windows.perAxis(a, "strides", rank, 1), dilations = windows.perAxis(a, "dilations", rank, 1),
    before = values.part(pads, 0, rank), after = values.part(pads, rank), spans = {}, isSymmetric = true,
  }
  for axis, size in ipairs(sizes) do
    w.spans[axis] = w.dilations[axis] * (kernel[axis] - 1) + 1
    if a.auto_pad:find "^SAME" then
      local covered = (math.ceil(size / w.strides[axis]) - 1) * w.strides[axis] + w.spans[axis]
      windows.share(w, axis, math.max(covered - size, 0), a.auto_pad == "SAME_UPPER")
    end
    w.isSymmetric = w.isSymmetric and w.before[axis] == w.after[axis]
  end
  return w
end

---@param x oa.Matrix
---@param before integer[]
---@param after integer[]
---@param fill number
---@return oa.Matrix
function windows.padded(x, before, after, fill)
  local widths = { 0, 0 } ---@type (integer|integer[])[]
  for axis in ipairs(before) do widths[2 + axis] = { before[axis], after[axis] } end
  return x:pad(widths, fill)
end

return windows
