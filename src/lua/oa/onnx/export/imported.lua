-- An imported model is exported as the graph that it came with. So it keeps its names, its varying sizes and its random
-- draws, which the program that it goes back to may count on.

local oa = require "oa"
local gates = require "oa.onnx.gates"
local hooksOf = require("oa.nn.hooks").of
local model = require "oa.onnx.model"
local try = require("oa.sources").try
local types = require "oa.onnx.types"

---A copy of nested tables, with `replacements` in the place of some.
---@param item any
---@param replacements table<table, table>
---@return any
local function replaced(item, replacements)
  if type(item) ~= "table" or replacements[item] then return replacements[item] or item end
  local copy = {}
  for key, field in pairs(item) do copy[key] = replaced(field, replacements) end
  return copy
end

---Where a file for one example serves any batch as it is, it now says so.
---@param module oa.nn.Module
---@param import oa.onnx.Import
---@param replacements table<table, table>
local function freeBatch(module, import, replacements)
  local pair, varies, device = {}, {}, import.weights[1] and module[import.weights[1].key]:device() or oa.device()
  for position, port in ipairs(import.graph.inputs) do
    if not (port.shape and port.shape[1] == 1 and port.dtype) then return end
    local shape = { 2 }
    for axis = 2, #port.shape do shape[axis] = type(port.shape[axis]) == "number" and port.shape[axis] or 1 end
    pair[position], varies[port.name] = oa.zeros(shape, port.dtype == "i64" and "i32" or port.dtype):to(device), true
  end
  if not try(oa.noGrad, module, table.unpack(pair)) or import.goesByExample then return end
  for _, node in ipairs(import.graph.nodes) do
    for _, name in ipairs(node.outputs) do varies[name] = node.varies end
  end
  for _, side in ipairs { "input", "output" } do
    for _, info in ipairs(import.file.graph[side] or {}) do
      local shape = varies[info.name] and info.type and info.type.tensor_type and info.type.tensor_type.shape
      local first = shape and shape.dim and shape.dim[1]
      if first and first.dim_value == 1 then replacements[first] = { dim_param = "batch" } end
    end
  end
end

---@param module any
---@return table? file a ModelProto; nil if the module is no import, or has been changed beyond its weights' values
return function(module)
  local import, replacements = model.importOf(module), {}
  if not import or hooksOf(module) or rawget(module, "forward") then return nil end
  for _, weight in ipairs(import.weights) do
    local m, tensor = module[weight.key]:detach(), weight.tensor
    if table.concat(m:shape(), " ") ~= table.concat(tensor.dims, " ")
      or types.numbers[m:dtype()] ~= tensor.data_type then
      return nil
    end
    local elements = weight.gates and gates.reordered(weight.gates, m, true) or m
    replacements[tensor] = { name = tensor.name, dims = tensor.dims, data_type = tensor.data_type, raw_data = elements }
  end
  if not import.isPart then freeBatch(module, import, replacements) end
  return replaced(import.file, replacements)
end
