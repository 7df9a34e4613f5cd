-- Ops that nearly every model uses. ../ops.lua says what a row holds.
local oa = require "oa"

---@type bench.Row[]
return {
  { name = "mul", inputs = { { 256, 1024 }, { 1024 } }, lua = oa.mul, python = "torch.mul" },
  { name = "log", inputs = { { 256, 1024, kind = "positive" } }, lua = oa.log, python = "torch.log" },
  {
    name = "argMaxAlong",
    inputs = { { 256, 1024 } },
    lua = function(x) return x:argMaxAlong(1) end,
    python = "lambda x: x.argmax(1)",
  },
  {
    name = "crossEntropy",
    inputs = { { 256, 1000 }, { 256, kind = "index", below = 1000 } },
    lua = oa.crossEntropy,
    python = "F.cross_entropy",
  },
  {
    name = "Dropout",
    inputs = { { 256, 1024 } },
    layer = { lua = function() return oa.nn.Dropout(0.1) end, python = "nn.Dropout(0.1)" },
    lua = function(layer, x) return layer(x) end,
    python = "lambda layer, x: layer(x)",
    random = true,
  },
  {
    name = "Conv2d",
    inputs = { { 16, 32, 14, 14 } },
    layer = { lua = function() return oa.nn.Conv2d(32, 32, 3) end, python = "nn.Conv2d(32, 32, 3)" },
    lua = function(layer, x) return layer(x) end,
    python = "lambda layer, x: layer(x)",
  },
}
