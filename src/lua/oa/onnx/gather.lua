-- The newer of PyTorch's exporters cuts a recurrent layer's weights apart, and joins them again in ONNX's order, by
-- nodes. Those would copy the weights at every call. So they run once, here, and their result replaces them in the
-- file.

local oa = require "oa"
local execute = require "oa.onnx.execute"
local gates = require "oa.onnx.gates"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local REARRANGES = { Concat = true, Constant = true, Reshape = true, Slice = true, Transpose = true, Unsqueeze = true }
local MOST_NODES = 64

---@class oa.onnx.Origins of a graph's values, by their names
---@field makers table<string, oa.onnx.Node>
---@field tensors table<string, table>
---@field readers table<string, integer>

---@class oa.onnx.Rearrangement
---@field nodes oa.onnx.Node[] in order
---@field weight? table the tensor of floats that they start from
---@field scope oa.onnx.Scope the initializers that they read
---@field reads table<string, integer> how often they read each value

---Adds what a value is made from, and says whether that only rearranges one weight.
---@param found oa.onnx.Rearrangement
---@param name string
---@param origins oa.onnx.Origins
---@param depth integer
---@return boolean
local function collect(found, name, origins, depth)
  local node, tensor = origins.makers[name], origins.tensors[name]
  found.reads[name] = (found.reads[name] or 0) + 1
  if found.reads[name] > 1 then return true end
  if tensor then
    found.scope[name] = tensor.raw_data
    found.weight = found.weight or types.isFloat(tensor.raw_data) and tensor or nil
    return found.weight == tensor or not types.isFloat(tensor.raw_data)
  end
  if not (node and REARRANGES[node.type]) or depth + #found.nodes > MOST_NODES then return false end
  for _, read in ipairs(node.reads) do
    if not collect(found, read, origins, depth + 1) then return false end
  end
  table.insert(found.nodes, node)
  return true
end

---@param array any[]
---@param isGone table<any, true>
---@return any[]
local function without(array, isGone)
  local kept = {}
  for _, item in ipairs(array) do kept[#kept + 1] = not isGone[item] and item or nil end
  return kept
end

---@param layer oa.onnx.Node
---@param position integer of the operand
---@param origins oa.onnx.Origins
---@param run oa.onnx.Run
---@return oa.onnx.Node[]? nodes those that have done their work
local function gatherOperand(layer, position, origins, run)
  local name, found = layer.operands[position], { nodes = {}, scope = {}, reads = {} }
  if not (name and origins.makers[name] and collect(found, name, origins, 0) and found.weight) then return end
  if found.reads[found.weight.name] ~= origins.readers[found.weight.name] then return end
  for _, node in ipairs(found.nodes) do
    if node.type ~= "Constant" and found.reads[node.outputs[1]] ~= origins.readers[node.outputs[1]] then return end
  end
  local weight, gathered = found.weight, oa.scope(function()
    for _, node in ipairs(found.nodes) do execute.node(node, found.scope, run) end
    return found.scope[name]
  end)
  if gathered:size() ~= weight.raw_data:size() then return end
  weight.dims = values.shapeOf(gathered)
  values.replace(weight, oa.detach, gathered)
  gathered:free()
  layer.operands[position], layer.proto.input[position] = weight.name, weight.name
  for place, read in ipairs(layer.reads) do layer.reads[place] = read == name and weight.name or read end
  return found.nodes
end

---@param graph oa.onnx.Graph
---@param run oa.onnx.Run
return function(graph, run)
  local origins, layers = { makers = {}, tensors = {}, readers = {} }, {}
  local function noteRead(name) origins.readers[name] = (origins.readers[name] or 0) + 1 end
  for _, tensor in ipairs(graph.tensors) do origins.tensors[tensor.name] = tensor end
  for _, port in ipairs(values.joined(graph.proto.input or {}, graph.outputs)) do noteRead(port.name or "") end
  for _, node in ipairs(graph.nodes) do
    layers[#layers + 1] = gates.ORDERS[node.type] and node or nil
    for _, name in ipairs(node.outputs) do
      if name then origins.makers[name] = node end
    end
    for _, name in ipairs(node.reads) do noteRead(name) end
  end
  local isGone = {}
  for _, layer in ipairs(layers) do
    for position = 2, 4 do
      for _, node in ipairs(gatherOperand(layer, position, origins, run) or {}) do
        isGone[node], isGone[node.proto] = node.type ~= "Constant", node.type ~= "Constant"
      end
    end
  end
  graph.nodes, graph.proto.node = without(graph.nodes, isGone), without(graph.proto.node or {}, isGone)
end
