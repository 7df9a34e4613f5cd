-- Neural-network modules. Each family's file returns a table of its public names.

---Layers, and the class that models are built from. The order of arguments, the weights' layouts, their initial values
---and the keys of state dicts are PyTorch's. Options go in a trailing table.
---@class oa.nn
---@field [string] any
local nn = {}

for _, family in ipairs {
  "oa.nn.module",
  "oa.nn.containers",
  "oa.nn.linear",
  "oa.nn.activations",
  "oa.nn.dropout",
  "oa.nn.norms",
  "oa.nn.attention",
  "oa.nn.transformer",
  "oa.nn.conv",
  "oa.nn.pools",
  "oa.nn.channelnorms",
  "oa.nn.recurrent",
  "oa.nn.cells",
  "oa.nn.moe",
  "oa.nn.quantizer",
  "oa.nn.mamba",
  "oa.nn.lora",
  "oa.nn.initializers",
} do
  for name, value in pairs(require(family)) do
    nn[name] = value
  end
end

return nn
