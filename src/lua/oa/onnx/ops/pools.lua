-- Pools. The usual ones are ops of ours. Any other stacks a view of the input for each tap, and reduces the stack.

local oa = require "oa"
local define = require "oa.onnx.define"
local native = require "oa.native"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"
local windows = require "oa.onnx.ops.windows"

local ops = {}

local MAX_POOLS = { native["nn.MaxPool1d"], native["nn.MaxPool2d"] }
local AVERAGE_POOLS = { native["nn.AvgPool1d"], oa.avgPool2d }

---@param w oa.onnx.Windows
---@param x oa.Matrix
---@return boolean
local function isUsual(w, x)
  local isPlain = w.isSymmetric and #w.kernel <= 2 and types.isFloat(x) and math.max(table.unpack(w.dilations)) == 1
  for axis, size in ipairs(w.kernel) do isPlain = isPlain and w.before[axis] < size end
  return isPlain
end

---@param sizes integer[]
---@return integer|integer[]
local function oneOrTwo(sizes) return sizes[2] and sizes or sizes[1] end

---@param a table
---@param w oa.onnx.Windows
---@param x oa.Matrix
---@param fill number in the padding
---@param beyond? number behind it, where `ceil_mode` lets the last window reach; by default the same
---@return oa.Matrix `[taps, N, C, ...]`
local function tapsOf(a, w, x, fill, beyond)
  local counts, overhangs = {}, {}
  for axis, stride in ipairs(w.strides) do
    local size = x:size(axis + 1) + w.before[axis]
    local room = size + w.after[axis] - w.spans[axis]
    values.expect(room >= 0, "the kernel %s exceeds the input %s", w.kernel, x:shape())
    local last = math.floor(room / stride) -- No window starts in the padding behind the input.
    if a.ceil_mode and a.auto_pad == "NOTSET" then
      last = math.ceil(room / stride)
      last = last * stride >= size and last - 1 or last
    end
    counts[axis], overhangs[axis] = last + 1, math.max(last * stride - room, 0)
  end
  x = windows.padded(windows.padded(x, w.before, w.after, fill), values.repeated(0, #counts), overhangs, beyond or fill)
  local taps = { x }
  for axis, stride in ipairs(w.strides) do
    local finer = {}
    for _, view in ipairs(taps) do
      for first = 0, w.spans[axis] - 1, w.dilations[axis] do
        table.insert(finer, values.along(view, axis + 1, { first, first + (counts[axis] - 1) * stride + 1, stride }))
      end
    end
    taps = finer
  end
  return oa.stack(taps, 0)
end

---The offset of each element in all of x, with the axes of a plane in reverse order if `columnMajor`.
---@param x oa.Matrix
---@param columnMajor boolean
---@return oa.Matrix
local function offsetsIn(x, columnMajor)
  local shape, order, stored = x:shape(), {}, {}
  for axis = 1, #shape do
    order[axis] = columnMajor and axis > 2 and #shape + 2 - axis or axis - 1
    stored[axis] = shape[order[axis] + 1]
  end
  return oa.arange(x:size()):reshape(stored):permute(order)
end

local LOWEST = { u8 = 0, i32 = math.floor(-2 ^ 31) }

ops.MaxPool = define.op("x", windows.attributes { ceil_mode = false, storage_order = false }, function(a, x)
  local w = windows.of(a, x)
  if isUsual(w, x) and not a.outputs[2] then
    local ceils = a.ceil_mode and a.auto_pad == "NOTSET"
    return MAX_POOLS[#w.kernel](x, oneOrTwo(w.kernel), oneOrTwo(w.strides), oneOrTwo(w.before), 1, ceils)
  end
  local taps = tapsOf(a, w, x, LOWEST[x:dtype()] or -math.huge)
  if not a.outputs[2] then return taps:reduceMax(0) end
  local largest, offsets = taps:reduceMax(0), tapsOf(a, w, offsetsIn(x, a.storage_order), -1)
  local first = oa.bitwiseAnd(oa.bitwiseOr(taps:eq(largest), taps:ne(taps)), offsets:ge(0)):argMaxAlong(0, true)
  return largest, values.asIndices(offsets:gatherAlong(first, 0)[0])
end, { outputs = 2 })

ops.AveragePool = define.op("x", windows.attributes { ceil_mode = false, count_include_pad = false }, function(a, x)
  local w = windows.of(a, x)
  if isUsual(w, x) then
    local ceils = a.ceil_mode and a.auto_pad == "NOTSET"
    return AVERAGE_POOLS[#w.kernel](x, oneOrTwo(w.kernel), oneOrTwo(w.strides), oneOrTwo(w.before), ceils,
      a.count_include_pad)
  end
  local plane = oa.ones(values.joined({ 1, 1 }, values.part(x:shape(), 2)), x:dtype())
  return tapsOf(a, w, x, 0):reduceSum(0) / tapsOf(a, w, plane, a.count_include_pad and 1 or 0, 0):reduceSum(0)
end, {
  widens = true,
  -- ONNX's own tests then count what lies beyond the padding. ONNX Runtime and PyTorch never do.
  refuses = function(a)
    local isDilated = math.max(1, table.unpack(a.dilations or {})) > 1
    return isDilated and a.ceil_mode and a.count_include_pad
      and "with all of dilations and ceil_mode and count_include_pad"
  end,
})

ops.LpPool = define.op("x", windows.attributes { ceil_mode = false, p = define.float(2) }, function(a, x)
  return tapsOf(a, windows.of(a, x), x, 0):norm(0, false, a.p)
end)

---@param x oa.Matrix
---@return integer[]
local function planeAxes(x) return values.part(values.axesOf(nil, #x:shape()), 2) end

ops.GlobalAveragePool = define.op("x", {}, function(_, x) return x:reduceMean(planeAxes(x), true) end)
ops.GlobalMaxPool = define.op("x", {}, function(_, x) return x:reduceMax(planeAxes(x), true) end)
ops.GlobalLpPool = define.op("x", { p = define.float(2) }, function(a, x) return x:norm(planeAxes(x), true, a.p) end)

return ops
