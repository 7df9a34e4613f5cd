-- An imported model is exported as the graph that it came with. So it keeps its names, its varying sizes and its random
-- draws, which the program that it goes back to may count on.

local gates = require "oa.onnx.gates"
local hooksOf = require("oa.nn.hooks").of
local model = require "oa.onnx.model"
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
  return replaced(import.file, replacements)
end
