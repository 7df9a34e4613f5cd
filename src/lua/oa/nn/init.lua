-- Neural-network modules. Each family's file returns a table of its public names.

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
  "oa.nn.moe",
  "oa.nn.quantizer",
  "oa.nn.mamba",
  "oa.nn.lora",
} do
  for name, value in pairs(require(family)) do
    nn[name] = value
  end
end

return nn
