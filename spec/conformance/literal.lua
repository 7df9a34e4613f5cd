-- A literal is a matrix as a case writes it: { dtype, shape, data (flat, row-major), grad }.
local oa = require "oa"

local literal = {}
local Literal = {}

local WORD = { f32 = "<f", f64 = "<d", i32 = "<i4", i64 = "<i8", u8 = "B", bool = "B" }

function literal.new(dtype, shape, data, grad)
  return setmetatable({ dtype = dtype, shape = shape, data = data, grad = grad }, Literal)
end

function literal.is(value)
  return getmetatable(value) == Literal
end

function literal.isFloat(value)
  return literal.is(value) and value.dtype:find("f") ~= nil
end

---The matrix that a literal describes, on the current device.
function literal.upload(source)
  local stored = WORD[source.dtype] and source.dtype or "f32"
  local words = {}
  for i, value in ipairs(source.data) do words[i] = string.pack(WORD[stored], value) end
  local matrix = oa.fromBytes(table.concat(words), source.shape, stored)
  return stored == source.dtype and matrix or oa.cast(matrix, source.dtype)
end

---The literal that describes a matrix.
function literal.download(matrix)
  local readable = WORD[matrix:dtype()] and matrix or oa.cast(oa.detach(matrix), "f32")
  local bytes, word, data, position = oa.copyToHost(readable), WORD[readable:dtype()], {}, 1
  for i = 1, matrix:size() do data[i], position = string.unpack(word, bytes, position) end
  return literal.new(matrix:dtype(), matrix:shape(), data)
end

---The same values, rounded to the float dtype `precision` and labelled as `dtype`.
function literal.round(source, precision, dtype)
  local rounded = literal.download(literal.upload(literal.new(precision, source.shape, source.data)))
  return literal.new(dtype, source.shape, rounded.data, source.grad)
end

---Copies nested tables with each literal or matrix replaced by `replace(it, number)`. They are numbered from 1 as
---the reference numbers them: arrays in order, records by sorted key.
function literal.map(root, replace)
  local count = 0
  local function visit(value)
    if literal.is(value) or type(value) == "userdata" then
      count = count + 1
      return replace(value, count)
    end
    if type(value) ~= "table" then return value end
    local keys, copy = {}, {}
    for key in pairs(value) do keys[#keys + 1] = key end
    table.sort(keys, function(a, b)
      if type(a) ~= type(b) then return type(a) < type(b) end
      return a < b
    end)
    for _, key in ipairs(keys) do copy[key] = visit(value[key]) end
    return copy
  end
  return visit(root)
end

---The literals in nested tables, by their numbers.
function literal.list(root)
  local found = {}
  literal.map(root, function(value, number) found[number] = value end)
  return found
end

return literal
