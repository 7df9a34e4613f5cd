-- What a graph's values are beyond matrices, and the arithmetic on shapes that translations share.
--
-- A scalar has no axes in ONNX, and the shape [1] here, so its handle is marked. A value is *known* if it follows from
-- constants and shapes alone. It then lies on the CPU, and its elements may be read even inside a captured step.

local oa = require "oa"
local atOnce = require("oa.native.onnx").atOnce
local raise = require("oa.native").raise
local showShape = require("oa.options").showShape
local types = require "oa.onnx.types"

local values = {}

local weakKeys = { __mode = "k" }
local scalars, numbers = setmetatable({}, weakKeys), setmetatable({}, weakKeys)

---For each known value, what has been made of it: its elements as `list`, and its copies by their devices' names.
---@type table<oa.Matrix, table>
local known = setmetatable({}, weakKeys)

local LARGEST_SETTING, LARGEST_I32 = math.floor(2 ^ 52), math.floor(2 ^ 31 - 1)

---@param condition any
---@param format string
---@param ... any an array is shown as a shape
---@return any condition
function values.expect(condition, format, ...)
  if condition then return condition end
  local shown = table.pack(...)
  for index = 1, shown.n do
    shown[index] = type(shown[index]) == "table" and showShape(shown[index]) or shown[index]
  end
  raise(format:format(table.unpack(shown, 1, shown.n)))
end

--- Shapes

---@param m oa.Matrix
---@return integer[] a new array, which is empty for a scalar
function values.shapeOf(m) return scalars[m] and {} or m:shape() end

---@param m oa.Matrix
---@return boolean
function values.isScalar(m) return scalars[m] == true end

---@param m oa.Matrix
---@param shape integer[] empty for a scalar
---@return oa.Matrix a new handle
function values.shaped(m, shape)
  m = m:reshape(shape[1] and shape or { 1 })
  scalars[m] = not shape[1] or nil
  return m
end

---A result that has the shape of `like`, and so is a scalar if that is.
---@param m oa.Matrix
---@param like oa.Matrix
---@return oa.Matrix
function values.like(m, like) return scalars[like] and values.shaped(m, {}) or m end

---@param m oa.Matrix
---@param dtype string
---@return oa.Matrix
function values.as(m, dtype) return m:dtype() == dtype and m or values.like(m:cast(dtype), m) end

---Positions and sizes, which are int64 in ONNX.
---@param m oa.Matrix
---@return oa.Matrix
function values.asIndices(m) return values.as(m, types.here "i64") end

---@param axis integer
---@param rank integer
---@return integer from 0
function values.axisOf(axis, rank)
  values.expect(axis >= -rank and axis < rank, "the axis %d is out of range for %d axes", axis, rank)
  return axis % rank
end

---@param axes? integer[] all by default
---@param rank integer
---@return integer[] axes from 0
---@return table<integer, integer> positions of each in that array
function values.axesOf(axes, rank)
  local list, positions = {}, {}
  for position = 1, axes and #axes or rank do
    list[position] = axes and values.axisOf(axes[position], rank) or position - 1
    values.expect(not positions[list[position]], "the axes %s name one twice", axes)
    positions[list[position]] = position
  end
  return list, positions
end

---The sizes of the axes from `first` to before `stop`.
---@param shape integer[]
---@param first integer
---@param stop? integer
---@return integer[]
function values.part(shape, first, stop) return { table.unpack(shape, first + 1, stop or #shape) } end

---The product of those.
---@param shape integer[]
---@param first? integer
---@param stop? integer
---@return integer
function values.count(shape, first, stop)
  local count = 1
  for axis = (first or 0) + 1, stop or #shape do count = count * shape[axis] end
  return count
end

---@param ... any[]
---@return any[]
function values.joined(...)
  local all = {}
  for _, array in ipairs { ... } do table.move(array, 1, #array, #all + 1, all) end
  return all
end

---@param value any
---@param count integer
---@return any[]
function values.repeated(value, count)
  local array = {}
  for position = 1, count do array[position] = value end
  return array
end

---A subscript of one axis.
---@param m oa.Matrix
---@param axis integer from 0
---@param entry any an integer, a range or a matrix, as `subscript` takes them
---@return oa.Matrix
function values.along(m, axis, entry) return m:subscript(values.joined(values.repeated({}, axis), { entry })) end

---A vector as that axis of so many, with the others of size 1.
---@param vector oa.Matrix
---@param axis integer
---@param rank integer
---@return oa.Matrix
function values.asAxis(vector, axis, rank)
  local shape = values.repeated(1, rank)
  shape[axis + 1] = vector:size()
  return vector:reshape(shape)
end

---A view with two axes swapped.
---@param m oa.Matrix
---@param first integer
---@param second integer
---@return oa.Matrix
function values.swapped(m, first, second)
  local rank = #m:shape()
  local order = values.axesOf(nil, rank)
  order[first % rank + 1], order[second % rank + 1] = second % rank, first % rank
  return m:permute(order)
end

---Gives a file's tensor what `make(...)` returns as its elements. The old ones go at once, as they may be large.
---@param tensor table
---@param make fun(...): oa.Matrix
function values.replace(tensor, make, ...)
  local elements = oa.scope(make, ...):keep()
  tensor.raw_data:free()
  tensor.raw_data = elements
end

--- Known values

---Call it inside `atOnce`.
---@param m oa.Matrix
---@return oa.Matrix m
function values.know(m)
  known[m] = known[m] or {}
  numbers[m] = m:size() == 1 and m:scalar() or nil
  return m:keep()
end

---@param m oa.Matrix
---@return boolean
function values.isKnown(m) return known[m] ~= nil end

---The element of a known value that has just one, or of its copy on a device.
---@param m? oa.Matrix
---@return number?
function values.numberIn(m) return numbers[m] end

---Files write "to the end" as the largest int64, which LuaJIT's numbers do not hold.
---@param integer any
---@return integer
function values.bounded(integer)
  return integer > LARGEST_SETTING and LARGEST_SETTING or integer < -LARGEST_SETTING and -LARGEST_SETTING or integer
end

---@param m oa.Matrix
---@return number[]
local function read(m)
  local list = m:read {}
  for position = 1, m:dtype() == "i64" and #list or 0 do list[position] = values.bounded(list[position]) end
  return list
end

---The elements, in an array that must not be changed.
---@param m oa.Matrix
---@return number[]
function values.listOf(m)
  local facts = known[m]
  if not facts then return read(m) end
  facts.list = facts.list or atOnce(read, m)
  return facts.list
end

---@param m oa.Matrix
---@param device string
---@return oa.Matrix
local function upload(m, device)
  if m:dtype() == "i64" and m:size() > 0 then
    local least, most = m:min():scalar(), m:max():scalar()
    values.expect(least >= -LARGEST_I32 - 1 and most <= LARGEST_I32, "%s holds int64 in 32 bits, which %s does not fit",
      device, tostring(most > LARGEST_I32 and most or least))
  end
  local copy = (m:dtype() == "i64" and m:cast "i32" or m):to(device):keep()
  scalars[copy], numbers[copy] = scalars[m], numbers[m]
  return copy
end

---A value as an operand on the device where the graph runs.
---@param m oa.Matrix
---@param device string
---@return oa.Matrix
function values.on(m, device)
  local facts = device ~= "cpu" and known[m]
  if not facts then return m end
  facts[device] = facts[device] or atOnce(upload, m, device)
  return facts[device]
end

return values
