-- Decides what each initializer is: a parameter, a buffer, or a constant of the graph.

local gates = require "oa.onnx.gates"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

---@class oa.onnx.Weight
---@field name string
---@field tensor table as the file has it. Its `raw_data` goes to the module.
---@field isTrained boolean
---@field gates? string the kind of recurrent layer into whose order of gates it has been put
---@field key? string the module's field

---Exporters make up such names for numbers that the model's code had, and for weights that they have transposed.
---@param name string
---@return boolean
local function isMadeUp(name)
  return (name:find "^val_%d+$" or name:find "^onnx::" or name:find "Constant" or name:find "^scalar_tensor") ~= nil
end

---Under such a name, one element is a weight only in these ops.
local WEIGHS = { Conv = true, ConvTranspose = true, Gemm = true, MatMul = true, PRelu = true }
---And in these it is what a normaliser has measured, or the plain ones and zeros behind a group norm.
local STANDARDISES = { Div = true, InstanceNormalization = true, Sub = true }

---The initializers from which shapes, scales and the like are computed without looking at any input's elements.
---@param graph oa.onnx.Graph
---@return table<string, true>
local function findSettings(graph)
  local isFixed, isSetting = {}, {}
  for _, tensor in ipairs(graph.tensors) do isFixed[tensor.name] = true end
  for _, node in ipairs(graph.nodes) do
    local fixed = true
    for _, name in ipairs(node.translation.measures and {} or node.reads) do fixed = fixed and isFixed[name] end
    for _, name in ipairs(node.outputs) do
      if name then isFixed[name] = fixed end
    end
  end
  for place = #graph.nodes, 1, -1 do
    local node = graph.nodes[place]
    for _, setting in pairs(node.settings) do isSetting[setting.name] = isFixed[setting.name] end
    for _, output in ipairs(node.translation.measures and {} or node.outputs) do
      for _, name in ipairs(isSetting[output] and node.reads or {}) do isSetting[name] = true end
    end
  end
  return isSetting
end

---Reordering the gates at every call would cost as much as a step of the layer. So it is done here, if the layer is the
---only reader of its weights.
---@param node oa.onnx.Node
---@param byName table<string, oa.onnx.Weight>
---@param readers table<string, integer>
---@param run oa.onnx.Run
local function reorderGates(node, byName, readers, run)
  local names = { node.operands[2], node.operands[3], node.operands[4] or nil }
  for _, name in ipairs(names) do
    if not byName[name] or readers[name] > 1 then return end
  end
  run.node = node
  for _, name in ipairs(names) do
    local tensor = byName[name].tensor
    values.replace(tensor, gates.reordered, node.type, tensor.raw_data)
    byName[name].gates = node.type
  end
  node.attributes.isReordered = true
end

---Fills the graph's `weights`, and adds the other initializers to its `constants`.
---@param graph oa.onnx.Graph
---@param run oa.onnx.Run
return function(graph, run)
  local isSetting, isUntrained, isWeight, readers, byName = findSettings(graph), {}, {}, {}, {}
  for _, node in ipairs(graph.nodes) do
    for _, name in ipairs(node.untrained) do isUntrained[name] = true end
    for _, name in ipairs(node.reads) do
      isUntrained[name] = isUntrained[name] or STANDARDISES[node.type] and isMadeUp(name)
      isWeight[name] = isWeight[name] or WEIGHS[node.type]
    end
    for _, name in ipairs(node.reads) do readers[name] = (readers[name] or 0) + 1 end
  end
  for _, port in ipairs(graph.outputs) do readers[port.name] = (readers[port.name] or 0) + 1 end
  for _, tensor in ipairs(graph.tensors) do
    local name, elements = tensor.name, tensor.raw_data
    local isNumber = values.isScalar(elements) or elements:size() <= 1 and isMadeUp(name) and not isWeight[name]
    if isSetting[name] or isNumber or not types.isFloat(elements) then
      graph.constants[name] = values.know(elements)
    else
      byName[name] = { name = name, tensor = tensor, isTrained = not (isUntrained[name] or name:find "running_[mv]") }
      table.insert(graph.weights, byName[name])
    end
  end
  for _, node in ipairs(graph.nodes) do
    if gates.ORDERS[node.type] then reorderGates(node, byName, readers, run) end
    if node.type == "BatchNormalization" then
      node.attributes.keepsStatistics = byName[node.operands[4]] ~= nil and byName[node.operands[5]] ~= nil
    end
  end
end
