-- Builds a module around weights that exist already, without drawing or copying any. Private to the library.

local oa = require "oa"
local tree = require "oa.nn.tree"

local adopt = {}

local building = false

---A layer's weight, `draw(shape)`. Inside `adopt.build` it is a stand-in that takes no memory.
---@param draw fun(shape: integer[]): oa.Matrix
---@param shape integer[]
---@return oa.Matrix
function adopt.initialWeight(draw, shape)
  if not building then
    return draw(shape)
  end
  local standIn = oa.zeros({ 1 }):expand(shape)
  tree.roles[standIn] = "parameter"
  return standIn
end

---Makes `Class(config)`, and puts `supply(path, shape)` in the place of each parameter, once for a tied one. A matrix
---becomes a parameter as it is, even if it is a strided view. Quantized weights are not trained.
---@param Class fun(config: table): oa.nn.Module
---@param config table
---@param supply fun(path: string, shape: integer[]): oa.Matrix
---@return any module
function adopt.build(Class, config, supply)
  building = true
  local ok, module = pcall(Class, config)
  building = false
  if not ok then
    error(module, 0)
  end
  tree.replace(module, "parameter", function(path, standIn)
    local weight = oa.scope(supply, path, standIn:shape()):keep()
    tree.roles[weight] = oa.isMatrix(weight) and "parameter" or "quantized"
    return oa.isMatrix(weight) and weight:requiresGrad(true) or weight
  end)
  return module
end

return adopt
