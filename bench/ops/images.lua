-- Convolutions, pools and norms over channels. ../rows.lua says what a row holds.
local nn = require("oa").nn

---@param name string
---@param shape integer[] of the input
---@param make fun(): oa.nn.Module
---@param python string the same layer
---@return bench.Row
local function row(name, shape, make, python)
  return {
    name = name,
    ops = name:match("%w+"):gsub("^%u", string.lower),
    inputs = { shape },
    layer = { lua = make, python = python },
    lua = function(layer, x) return layer(x) end,
    python = "lambda layer, x: layer(x)",
  }
end

local images, sequences = { 32, 32, 28, 28 }, { 32, 64, 128 }

---@type bench.Row[]
return {
  row("GroupNorm", images, function() return nn.GroupNorm(8, 32) end, "nn.GroupNorm(8, 32)"),
  row("GroupNorm-7x7", { 32, 128, 7, 7 }, function() return nn.GroupNorm(8, 128) end, "nn.GroupNorm(8, 128)"),
  row("InstanceNorm2d", images, function() return nn.InstanceNorm2d(32) end, "nn.InstanceNorm2d(32)"),
  row("BatchNorm1d", { 256, 512 }, function() return nn.BatchNorm1d(512) end, "nn.BatchNorm1d(512)"),
  row("BatchNorm1d-sequences", sequences, function() return nn.BatchNorm1d(64) end, "nn.BatchNorm1d(64)"),
  row("Conv1d-same", sequences, function() return nn.Conv1d(64, 64, 4, { padding = "same" }) end,
    "nn.Conv1d(64, 64, 4, padding='same')"),
  row("ConvTranspose1d", sequences, function() return nn.ConvTranspose1d(64, 32, 4, { stride = 2, padding = 1 }) end,
    "nn.ConvTranspose1d(64, 32, 4, 2, 1)"),
  row("MaxPool1d", sequences, function() return nn.MaxPool1d(2) end, "nn.MaxPool1d(2)"),
  row("AvgPool1d", sequences, function() return nn.AvgPool1d(2) end, "nn.AvgPool1d(2)"),
  row("MaxPool2d-dilated", images, function() return nn.MaxPool2d(3, { stride = 2, dilation = 2, ceilMode = true }) end,
    "nn.MaxPool2d(3, 2, dilation=2, ceil_mode=True)"),
}
