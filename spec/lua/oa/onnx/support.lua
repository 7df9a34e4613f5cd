-- Writes small ONNX files.
local oa = require "oa"
local files = require "oa.native.onnx"
local types = require "oa.onnx.types"

local graphs = {}

---"x:f32[n,3]" is an input or an output. Without brackets it has any shape, and without the colon any dtype.
local function portOf(text)
  local name, dtype, sizes = text:match "^([^:]+):?(%w*)(.*)$"
  local dims = {}
  for size in sizes:gmatch "%w+" do
    table.insert(dims, tonumber(size) and { dim_value = tonumber(size) } or { dim_param = size })
  end
  local tensor = { elem_type = types.numbers[dtype] or tonumber(dtype), shape = sizes ~= "" and { dim = dims } or nil }
  return { name = name, type = { tensor_type = tensor } }
end

function graphs.tensor(name, m, dims)
  return { name = name, dims = dims or m:shape(), data_type = types.numbers[m:dtype()], raw_data = m }
end

local function attributeOf(name, value)
  if type(value) == "table" and value.output then return { name = name, type = 5, g = value } end
  if type(value) == "table" then return { name = name, type = 7, ints = value } end
  if type(value) == "string" then return { name = name, type = 3, s = value } end
  return math.type(value) == "float" and { name = name, type = 1, f = value } or { name = name, type = 2, i = value }
end

---A node is "y = Add x b", or a table of that and its attributes. A dash is an input that is left out.
local function nodeOf(given)
  given = type(given) == "string" and { given } or given
  local outputs, op, inputs = given[1]:match "^(.-) = (%S+)(.*)$"
  local node = { op_type = op:match "[^.]*$", domain = op:match "^(.*)%.", input = {}, output = {}, attribute = {} }
  for name in inputs:gmatch "%S+" do table.insert(node.input, name == "-" and "" or name) end
  for name in outputs:gmatch "%S+" do table.insert(node.output, name) end
  for name, value in pairs(given) do
    if name ~= 1 then table.insert(node.attribute, attributeOf(name, value)) end
  end
  return node
end

---The array holds the nodes. `inputs` and `outputs` are words, and `weights` has matrices, numbers or whole tensors.
function graphs.graph(given)
  local graph = { node = {}, input = {}, output = {}, initializer = {} }
  for position, node in ipairs(given) do graph.node[position] = nodeOf(node) end
  for port in (given.inputs or ""):gmatch "%S+" do table.insert(graph.input, portOf(port)) end
  for port in (given.outputs or "y"):gmatch "%S+" do table.insert(graph.output, portOf(port)) end
  for _, name in ipairs(require("oa.options").sortedKeys(given.weights or {})) do
    local weight = given.weights[name]
    if type(weight) == "number" then
      weight = graphs.tensor(name, oa.matrix({ weight }, math.type(weight) == "float" and "f32" or "i64"), {})
    end
    weight = oa.isMatrix(weight) and graphs.tensor(name, weight) or weight
    weight.name = name
    table.insert(graph.initializer, weight)
  end
  return graph
end

function graphs.bytes(given)
  return files.serialize {
    ir_version = 8, opset_import = { { version = given.opset or 17 } }, graph = graphs.graph(given),
  }
end

function graphs.load(given, options) return oa.onnx.load({ bytes = graphs.bytes(given) }, options) end

function graphs.integers(list) return oa.matrix(list, "i64") end

return graphs
