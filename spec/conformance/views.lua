-- Runs a case with its matrices passed as views that are not dense and row-major. The answers must not change, and
-- neither may the storage around a view.
local oa = require "oa"
local check = require "spec.conformance.check"
local literal = require "spec.conformance.literal"

-- What lies around a view. As an index it is out of range, and as a float it spoils whatever reads it.
local function filler(source)
  return literal.isFloat(source) and 0 / 0 or source.dtype == "u8" and 255 or source.dtype == "bool" and 1 or -12345
end

local function copyOf(array)
  return table.move(array, 1, #array, 1, {})
end

local function elementCount(shape)
  local count = 1
  for _, size in ipairs(shape) do count = count * size end
  return count
end

-- A layout takes a shape and returns the shape of the storage, a function from an axis and a position on it to the
-- same two in the storage, and the function that takes the view.

---Every `step`th element of the first and last axes, with `margin` unused ones at each end.
local function spaced(step, margin)
  return function(shape)
    local storageShape, index = copyOf(shape), {}
    for axis, size in ipairs(shape) do
      local isOuter = axis == 1 or axis == #shape
      if isOuter then storageShape[axis] = size * step + 2 * margin end
      index[axis] = isOuter and { margin, margin + size * step, step } or { 0, size, 1 }
    end
    local function locate(axis, position) return axis, index[axis][1] + position * index[axis][3] end
    return storageShape, locate, function(storage) return oa.subscript(storage, index) end
  end
end

local function flipped(shape)
  return shape, function(axis, position) return axis, shape[axis] - 1 - position end, oa.flip
end

local function transposed(shape)
  local storageShape, axes = {}, {}
  for axis = 1, #shape do storageShape[axis], axes[axis] = shape[#shape + 1 - axis], #shape - axis end
  local function locate(axis, position) return #shape + 1 - axis, position end
  return storageShape, locate, function(storage) return oa.permute(storage, axes) end
end

local LAYOUTS = { spaced(1, 1), spaced(2, 0), flipped, transposed, spaced(1, 0) }
local LAYOUT_NAMES = { "offset", "strided", "flipped", "transposed" }

---Where each element of the view lies in the storage, counting from 1.
local function storagePlaces(shape, storageShape, locate)
  local places = { 1 }
  for axis, size in ipairs(shape) do
    local finer = {}
    for position = 0, size - 1 do
      local storageAxis, storagePosition = locate(axis, position)
      local offset = storagePosition * elementCount { table.unpack(storageShape, storageAxis + 1) }
      for i, place in ipairs(places) do finer[(i - 1) * size + position + 1] = place + offset end
    end
    places = finer
  end
  return places
end

---Returns the view, and a function that checks the storage around it.
local function uploadAsView(source, layout)
  local storageShape, locate, takeView = layout(source.shape)
  local fill, data, isInView = filler(source), {}, {}
  for i = 1, elementCount(storageShape) do data[i] = fill end
  for i, place in ipairs(storagePlaces(source.shape, storageShape, locate)) do
    data[place], isInView[place] = source.data[i], true
  end
  local storage = literal.upload(literal.new(source.dtype, storageShape, data))
  return takeView(storage), function()
    for place, value in ipairs(literal.download(storage).data) do
      local isFill = value == fill or value ~= value
      if not (isInView[place] or isFill) then check.fail("%s was written outside a view", value) end
    end
  end
end

local function runWith(case, name, layoutOf)
  local guards = {}
  local ok, message = pcall(function()
    check.run(case, function(source, number)
      local view, guard = uploadAsView(source, layoutOf(number))
      guards[#guards + 1] = guard
      return view
    end)
    for _, guard in ipairs(guards) do guard() end
  end)
  if not ok then check.fail("%s views: %s", name, message) end
end

return {
  name = "views",
  applies = function(case) return #literal.list(case.args) > 0 end,
  run = function(case)
    for i, name in ipairs(LAYOUT_NAMES) do runWith(case, name, function() return LAYOUTS[i] end) end
    -- Each argument in another layout, the first dense.
    runWith(case, "mixed", function(number) return LAYOUTS[(number - 2) % #LAYOUTS + 1] end)
  end,
}
