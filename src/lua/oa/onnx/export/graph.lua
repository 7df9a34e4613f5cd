-- Makes one graph for every batch size from those that were built at two.
--
-- The two must have the same nodes. A size that differs is taken to be `base + slope * batch`, and is computed from the
-- first input's shape. A constant that differs must repeat along the axes that do.

local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

---One of the two.
---@class oa.onnx.Build
---@field builder oa.onnx.Builder
---@field batch integer
---@field inputs oa.onnx.Value[]
---@field outputs oa.onnx.Value[]

local ATTRIBUTE_TYPES = { f = 1, i = 2, s = 3, ints = 7 }

---@param what string
local function refuse(what)
  raise("onnx.export: " .. what .. " with the batch or its values; if its size is fixed, say batchAxes = { false }")
end

---@param node table
---@return table proto
---@return string summary which is equal for equal nodes
local function nodeProto(node)
  local attributes, shown = {}, { node.op, table.concat(node.inputs, " ") }
  for position, name in ipairs(options.sortedKeys(node.attributes)) do
    local value = node.attributes[name]
    local field = type(value) == "number" and "i" or type(value) == "string" and "s" or value.f and "f" or "ints"
    value = field == "f" and value.f or value
    attributes[position] = { name = name, type = ATTRIBUTE_TYPES[field], [field] = value }
    table.insert(shown, field == "ints" and table.concat(value, " ") or value)
  end
  return { op_type = node.op, input = node.inputs, output = node.outputs, attribute = attributes },
    table.concat(shown, ";")
end

---@param name string
---@param m oa.Matrix
---@param isScalar? boolean
---@return table
local function tensorProto(name, m, isScalar)
  return { name = name, dims = isScalar and {} or m:shape(), data_type = types.numbers[m:dtype()], raw_data = m }
end

---@param name string
---@param first oa.Matrix
---@param second oa.Matrix at the other batch size
---@param batch integer the first's
---@return table
local function portProto(name, first, second, batch)
  local dims = {}
  for axis, size in ipairs(first:shape()) do
    local varying = size == batch and "batch" or ("%s_%d"):format(name, axis - 1)
    dims[axis] = size == second:size(axis - 1) and { dim_value = size } or { dim_param = varying }
  end
  return { name = name, type = { tensor_type = { elem_type = types.numbers[first:dtype()], shape = { dim = dims } } } }
end

---The part of the graph that comes before the traced nodes.
---@class oa.onnx.Preamble
---@field builder oa.onnx.Builder for names
---@field nodes table[]
---@field tensors table[]
---@field batchSize fun(): string its name
---@field batches integer[] the two
local Preamble = {}
Preamble.__index = Preamble

---@param op string
---@param inputs string[]
---@param output? string
---@param attributes? table
---@return string
function Preamble:node(op, inputs, output, attributes)
  output = output or self.builder:newName()
  local node = { op = op, inputs = inputs, outputs = { output }, attributes = attributes or {} }
  table.insert(self.nodes, (nodeProto(node)))
  return output
end

---@param m oa.Matrix
---@param name? string
---@param isScalar? boolean
---@return string
function Preamble:tensor(m, name, isScalar)
  table.insert(self.tensors, tensorProto(name or self.builder:newName(), m, isScalar))
  return self.tensors[#self.tensors].name
end

---@param first integer[]
---@param second integer[]
---@param name? string
---@param isShape? boolean
---@return string
function Preamble:sizes(first, second, name, isShape)
  local bases, slopes, varying, inferred = {}, {}, 0, {}
  for position, size in ipairs(first) do
    local slope = #first == #second and (second[position] - size) / (self.batches[2] - self.batches[1])
    slopes[position] = math.tointeger(slope) or refuse "a shape changes in no simple way"
    bases[position], inferred[position] = size - slopes[position] * self.batches[1], slope == 0 and size or -1
    varying = varying + (slope == 0 and 0 or 1)
  end
  if varying == 0 or varying == 1 and isShape then return self:tensor(oa.matrix(inferred, "i64"), name) end
  local growth = self:node("Mul", { self:tensor(oa.matrix(slopes, "i64")), self.batchSize() })
  return self:node("Add", { self:tensor(oa.matrix(bases, "i64")), growth }, name)
end

---@param a oa.Matrix
---@param b oa.Matrix which broadcasts to it
---@return boolean
local function areEqual(a, b) return oa.bitwiseOr(a:eq(b), oa.bitwiseAnd(a:ne(a), b:ne(b))):all():scalar() == 1 end

---@param first oa.onnx.Tensor
---@param second oa.onnx.Tensor
function Preamble:constant(first, second)
  if first.sizes then
    self:sizes(first.sizes, second.sizes, first.name, first.isShape)
    return
  end
  local m, other, corner, varies = first.matrix --[[@as oa.Matrix]], second.matrix --[[@as oa.Matrix]], {}, false
  for axis, size in ipairs(m:shape()) do
    corner[axis] = size ~= other:shape()[axis] and { 0, 1 } or {}
    varies = varies or size ~= other:shape()[axis]
  end
  local part = m:subscript(corner)
  if not (first.isWeight or #corner == #other:shape() and areEqual(m, part) and areEqual(other, part)) then
    refuse(("the model makes a matrix %s in Lua, or at random, that changes"):format(options.showShape(m:shape())))
  end
  if varies then
    self:node("Expand", { self:tensor(part), self:sizes(m:shape(), other:shape()) }, first.name)
  else
    self:tensor(m, first.name, first.isScalar)
  end
end

---@param first oa.onnx.Build
---@param second oa.onnx.Build
---@param names {inputs: string[], outputs: string[]}
---@param batchAxes (integer|false)[]
---@return table a GraphProto
return function(first, second, names, batchAxes)
  local builder, nodes, ports, batchSize = first.builder, {}, { inputs = {}, outputs = {} }, nil
  if #builder.nodes ~= #second.builder.nodes or #builder.tensors ~= #second.builder.tensors then
    refuse "the ops change"
  end
  for position, node in ipairs(builder.nodes) do
    local proto, summary = nodeProto(node)
    nodes[position] = summary == select(2, nodeProto(second.builder.nodes[position])) and proto
      or refuse "the ops change"
  end
  local preamble = setmetatable({ builder = builder, nodes = {}, tensors = {} }, Preamble)
  preamble.batches = { first.batch, second.batch }
  function preamble.batchSize()
    for position, axis in ipairs(batchAxes) do
      batchSize = batchSize or axis
        and preamble:node("Shape", { names.inputs[position] }, nil, { start = axis, ["end"] = axis + 1 })
    end
    if not batchSize then refuse "a shape changes" end
    return batchSize
  end
  for position, tensor in ipairs(builder.tensors) do preamble:constant(tensor, second.builder.tensors[position]) end
  for side, list in pairs(ports) do
    for position, name in ipairs(names[side]) do
      list[position] = portProto(name, first[side][position].matrix, second[side][position].matrix, first.batch)
    end
  end
  return {
    name = "model", node = values.joined(preamble.nodes, nodes), initializer = preamble.tensors, input = ports.inputs,
    output = ports.outputs,
  }
end
