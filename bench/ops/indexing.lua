-- Subscripts that hold matrices; finding and counting. ../rows.lua says what a row holds.
local oa = require "oa"

local GRID, MASK = { 256, 1024 }, { 256, 1024, kind = "mask" }
local function constant(shape) return { constant = true, table.unpack(shape) } end
local function ids(count, below) return { count, kind = "index", below = below } end

---@type bench.Row[]
return {
  { name = "x[mask]", inputs = { GRID, MASK }, lua = function(x, m) return x[m] end, python = "lambda x, m: x[m]" },
  {
    name = "x[ids]",
    ops = "subscript",
    inputs = { { 4096, 256 }, ids(1024, 4096) },
    lua = function(x, rows) return x[rows] end,
    python = "lambda x, rows: x[rows]",
  },
  {
    name = "x[:,ids]",
    inputs = { GRID, ids(256, 1024) },
    lua = function(x, columns) return x[{ {}, columns }] end,
    python = "lambda x, columns: x[:, columns]",
  },
  {
    name = "x[rows,columns]",
    inputs = { GRID, ids(16384, 256), ids(16384, 1024) },
    lua = function(x, rows, columns) return x[{ rows, columns }] end,
    python = "lambda x, rows, columns: x[rows, columns]",
  },
  {
    name = "x[mask]=0",
    inputs = { constant(GRID), MASK },
    lua = function(x, m)
      x[m] = 0
      return x
    end,
    python = "lambda x, m: x.__setitem__(m, 0) or x",
  },
  {
    name = "x[ids]=rows",
    inputs = { constant { 4096, 256 }, function() return oa.arange(1024) * 3 end, constant { 1024, 256 } },
    lua = function(x, rows, values)
      x[rows] = values
      return x
    end,
    python = "lambda x, rows, values: x.__setitem__(rows, values) or x",
  },
  {
    name = "maskedFill",
    inputs = { GRID, MASK },
    lua = function(x, m) return x:maskedFill(m, -1) end,
    python = "lambda x, m: x.masked_fill(m, -1)",
  },
  {
    name = "indexAdd",
    inputs = { { 1024, 128 }, ids(4096, 1024), { 4096, 128 } },
    lua = function(x, rows, values) return x:indexAdd(0, rows, values) end,
    python = "lambda x, rows, values: x.index_add(0, rows, values)",
  },
  { name = "nonzero", inputs = { MASK }, lua = oa.nonzero, python = "torch.nonzero" },
  { name = "unique", inputs = { ids(65536, 1000) }, lua = oa.unique, python = "torch.unique" },
  { name = "uniqueFloats", inputs = { constant { 65536 } }, lua = oa.unique, python = "torch.unique" },
  { name = "bincount", inputs = { ids(65536, 1000) }, lua = oa.bincount, python = "torch.bincount" },
  {
    name = "searchSorted",
    inputs = { function() return oa.linspace(-3, 3, 1000) end, constant { 65536 } },
    lua = oa.searchSorted,
    python = "lambda sequence, values: torch.searchsorted(sequence.detach(), values)",
  },
  {
    name = "allClose",
    inputs = { constant(GRID), constant(GRID) },
    lua = function(a, b) return oa.matrix { oa.allClose(a, b) and 1 or 0 } end,
    python = "lambda a, b: torch.tensor([float(torch.allclose(a, b))])",
  },
}
