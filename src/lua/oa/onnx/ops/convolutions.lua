-- Convolutions. Ours have one or two axes. A third is a sum over its taps, with its positions as a batch.

local oa = require "oa"
local define = require "oa.onnx.define"
local values = require "oa.onnx.values"
local windows = require "oa.onnx.ops.windows"

local along, part = values.along, values.part

local ops = {}

---@param x oa.Matrix `[N, C, D, ...]`
---@param convolve fun(planes: oa.Matrix): oa.Matrix from `[N * D, C, ...]` to `[N * D, O, ...]`
---@return oa.Matrix `[N, O, D, ...]`
local function overPlanes(x, convolve)
  local y = convolve(values.swapped(x, 1, 2):flatten(0, 1))
  return values.swapped(y:reshape(values.joined({ x:size(0), x:size(2) }, part(y:shape(), 1))), 1, 2)
end

---@param x oa.Matrix
---@param weight oa.Matrix
---@param bias? oa.Matrix
---@param strides integer[]
---@param pads integer[] on both sides; 0 for any axis before the last two
---@param dilations integer[]
---@param groups integer
---@return oa.Matrix
local function convolve(x, weight, bias, strides, pads, dilations, groups)
  if #strides == 1 then return oa.conv1d(x, weight, bias, strides[1], pads[1], dilations[1], groups) end
  if #strides == 2 then return oa.conv2d(x, weight, bias, strides, pads, groups, dilations) end
  local taps, sum = weight:size(2), nil
  values.expect(x:size(2) > (taps - 1) * dilations[1], "the weights %s exceed the input %s", weight:shape(), x:shape())
  for tap = 0, taps - 1 do
    local seen = along(x, 2, { tap * dilations[1], x:size(2) - (taps - 1 - tap) * dilations[1], strides[1] })
    local term = overPlanes(seen, function(planes)
      return convolve(planes, along(weight, 2, tap), tap == 0 and bias or nil, part(strides, 1), part(pads, 1),
        part(dilations, 1), groups)
    end)
    sum = sum and sum + term or term
  end
  return sum
end

ops.Conv = define.op("x weight bias?", windows.attributes { group = 1 }, function(a, x, weight, bias)
  local w = windows.of(a, x, weight)
  local pads = w.before
  if not w.isSymmetric or #pads > 2 then
    x, pads = windows.padded(x, w.before, w.after, 0), values.repeated(0, #pads)
  end
  return convolve(x, weight, bias, w.strides, pads, w.dilations, a.group)
end)

---With every position that any tap reaches.
---@param x oa.Matrix
---@param weight oa.Matrix
---@param strides integer[]
---@param dilations integer[]
---@param groups integer
---@return oa.Matrix
local function spread(x, weight, strides, dilations, groups)
  if #strides == 1 then return oa.convTranspose1d(x, weight, nil, strides[1], 0, 0, groups, dilations[1]) end
  if #strides == 2 then return oa.convTranspose2d(x, weight, nil, strides, 0, 0, groups, dilations) end
  local sum
  for tap = 0, weight:size(2) - 1 do
    local term = overPlanes(x, function(planes)
      return spread(planes, along(weight, 2, tap), part(strides, 1), part(dilations, 1), groups)
    end)
    local shape = term:shape()
    shape[3] = (x:size(2) - 1) * strides[1] + (weight:size(2) - 1) * dilations[1] + 1
    sum = (sum or oa.zeros(shape, x:dtype())):indexAdd(2, oa.arange(x:size(2)) * strides[1] + tap * dilations[1], term)
  end
  return sum
end

-- Here the padding is what is cropped from the result. Where it is negative, zeros are added.
ops.ConvTranspose = define.op("x weight bias?",
  windows.attributes { group = 1, output_padding = define.INTS, output_shape = define.INTS },
  function(a, x, weight, bias)
    local w = windows.of(a, x, weight)
    local y, rank = spread(x, weight, w.strides, w.dilations, a.group), #w.kernel
    local extra, kept, before, after = windows.perAxis(a, "output_padding", rank, 0), { {}, {} }, {}, {}
    local wanted = a.output_shape and part(a.output_shape, math.max(#a.output_shape - rank, 0))
    values.expect(not wanted or #wanted == rank, "the output_shape %s does not suit the input %s", wanted, x:shape())
    for axis = 1, rank do
      local reached = y:size(axis + 1)
      local size = wanted and wanted[axis] or a.auto_pad:find "^SAME" and x:size(axis + 1) * w.strides[axis]
      if size then
        local total = reached + extra[axis] - size
        windows.share(w, axis, math.max(total, 0), a.auto_pad == "SAME_UPPER")
        w.after[axis] = w.after[axis] + math.min(total, 0)
      end
      local cropped = w.after[axis] - extra[axis]
      kept[2 + axis], before[axis], after[axis] = { w.before[axis], reached - cropped }, 0, math.max(-cropped, 0)
    end
    y = windows.padded(y, before, after, 0):subscript(kept)
    return bias and y + values.asAxis(bias, 1, rank + 2) or y
  end)

return ops
