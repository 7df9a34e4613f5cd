-- PReLU, Embedding's padding, the recurrent cells and padded batches. ../rows.lua says what a row holds.
local oa = require "oa"
local nn = oa.nn

local function call(layer, ...) return layer(...) end
local CALL = "lambda layer, *inputs: layer(*inputs)"

---@type bench.Row[]
local rows = {
  {
    name = "PReLU",
    inputs = { { 16, 32, 28, 28 } },
    layer = { lua = function() return nn.PReLU(32) end, python = "nn.PReLU(32)" },
    lua = call,
    python = CALL,
  },
  {
    name = "paddingIdx",
    inputs = { { 64, 32, kind = "index", below = 4000 } },
    layer = {
      lua = function() return nn.Embedding(4000, 128, { paddingIdx = 0 }) end,
      python = "nn.Embedding(4000, 128, padding_idx=0)",
    },
    lua = call,
    python = CALL,
  },
  {
    name = "LSTMCell",
    inputs = { { 64, 128 }, { 64, 256 }, { 64, 256 } },
    layer = { lua = function() return nn.LSTMCell(128, 256) end, python = "nn.LSTMCell(128, 256)" },
    lua = function(cell, x, h, c) return oa.add(cell(x, { h, c })) end,
    python = "lambda cell, x, h, c: torch.add(*cell(x, (h, c)))",
  },
}

for _, name in ipairs { "RNNCell", "GRUCell" } do
  table.insert(rows, {
    name = name,
    inputs = { { 64, 128 }, { 64, 256 } },
    layer = { lua = function() return nn[name](128, 256) end, python = ("nn.%s(128, 256)"):format(name) },
    lua = call,
    python = CALL,
  })
end

-- The lengths are spread evenly from 1 to all 32 positions, so half of the batch is padding.
for _, name in ipairs { "RNN", "GRU", "LSTM" } do
  local bidirectional = name == "LSTM"
  table.insert(rows, {
    ops = name:lower() .. "Scan",
    name = name .. "_lengths",
    inputs = { { 32, 32, 64 }, function() return (oa.arange(32) * 13 % 32 + 1):cast "i32" end },
    layer = {
      lua = function() return nn[name](64, 128, { bidirectional = bidirectional }) end,
      python = ("nn.%s(64, 128, bidirectional=%s)"):format(name, bidirectional and "True" or "False"),
    },
    lua = function(layer, x, lengths) return (layer(x, { lengths = lengths })) end,
    python = [[lambda layer, x, lengths: nn.utils.rnn.pad_packed_sequence(
      layer(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[0], True)[0] ]],
  })
end

return rows
