-- Neural-network modules. Each family's file returns a table of its public names.

---@class oa.nn
---@field [string] any
local nn = {}

for _, family in ipairs {
  require "oa.nn.module",
  require "oa.nn.containers",
  require "oa.nn.linear",
  require "oa.nn.activations",
  require "oa.nn.dropout",
  require "oa.nn.norms",
  require "oa.nn.attention",
  require "oa.nn.transformer",
  require "oa.nn.conv",
  require "oa.nn.pools",
  require "oa.nn.channelnorms",
  require "oa.nn.recurrent",
  require "oa.nn.moe",
  require "oa.nn.quantizer",
  require "oa.nn.mamba",
} do
  for name, value in pairs(family) do
    nn[name] = value
  end
end

return nn
