-- A multilayer perceptron.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn

---@class oa.models.MLPConfig
---@field inputs integer the width of an input
---@field outputs integer the width of an output
---@field hidden? integer[] the widths of the hidden layers
---@field dropout? number after each hidden layer

---`[..., inputs]` to `[..., outputs]`, with a ReLU after each hidden layer.
---@class oa.models.MLP: oa.models.Model
local MLP = models.Model:extend "MLP"

MLP.schema = {
  inputs = check.required(check.count()),
  outputs = check.required(check.count()),
  hidden = check.counts(0, { 128 }),
  dropout = check.fraction(0),
}

---@param given oa.models.MLPConfig
function MLP:init(given)
  local config = self:configure(given)
  local layers, width = {}, config.inputs
  for _, hidden in ipairs(config.hidden) do
    table.insert(layers, nn.Linear(width, hidden))
    table.insert(layers, nn.ReLU())
    table.insert(layers, nn.Dropout(config.dropout))
    width = hidden
  end
  table.insert(layers, nn.Linear(width, config.outputs))
  self.layers = nn.Sequential(layers)
end

---@param x oa.Matrix `[..., inputs]`
---@return oa.Matrix outputs `[..., outputs]`
function MLP:forward(x)
  return self.layers(x)
end

models.register("mlp", MLP)

return MLP
