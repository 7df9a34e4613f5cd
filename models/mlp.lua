-- A multilayer perceptron.

local nn = require "oa.nn"
local options = require "oa.options"
local sizes = require "oa.nn.sizes"

---@class oa.models.MLPConfig
---@field inputs integer
---@field outputs integer
---@field hidden? integer[] the widths of the hidden layers
---@field dropout? number after each hidden layer

local schema = {
  inputs = options.required(options.count()),
  outputs = options.required(options.count()),
  hidden = sizes.list(0, { 128 }),
  dropout = options.fraction(0),
}

---`[..., inputs]` to `[..., outputs]`, with a ReLU after each hidden layer.
---@class oa.models.MLP: oa.nn.Module
local MLP = nn.Module:extend "MLP"

---@param given oa.models.MLPConfig
function MLP:init(given)
  local config = options.check("models.MLP", given, schema)
  local layers, width = {}, config.inputs
  for _, hidden in ipairs(config.hidden) do
    table.insert(layers, nn.Linear(width, hidden))
    table.insert(layers, nn.ReLU())
    table.insert(layers, nn.Dropout(config.dropout))
    width = hidden
  end
  table.insert(layers, nn.Linear(width, config.outputs))
  self.config, self.layers = config, nn.Sequential(layers)
end

---@param x oa.Matrix
---@return oa.Matrix
function MLP:forward(x)
  return self.layers(x)
end

return MLP
