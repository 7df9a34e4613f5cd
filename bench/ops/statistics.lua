-- Norms of any p, statistics of the order, rearrangements and random choices. ../rows.lua says what a row holds.
local oa = require "oa"

local ROWS, IMAGES, WEIGHTS = { 256, 1024 }, { 16, 16, 32, 32 }, { 256, 1000, kind = "unit", constant = true }

---A row that calls the op of its name's first word, with one input and then the given arguments.
---@param name string
---@param input bench.Input
---@param python string an expression in x
---@return bench.Row
local function row(name, input, python, ...)
  local op, arguments = oa[name:match "%w+"], table.pack(...)
  local function call(x) return op(x, table.unpack(arguments, 1, arguments.n)) end
  return { name = name, inputs = { input }, lua = call, python = "lambda x: " .. python }
end

---@param plain bench.Row
---@return bench.Row
local function random(plain)
  plain.random = true
  return plain
end

local BORDERS, SAMPLES = { 0, 0, 2, 2 }, { 50000, kind = "unit", constant = true }

---@type bench.Row[]
return {
  row("norm-1", ROWS, "x.norm(1, 1)", 1, { p = 1 }),
  row("norm-3", ROWS, "x.norm(3, 1)", 1, { p = 3 }),
  row("norm-inf", ROWS, "x.norm(torch.inf, 1)", 1, { p = math.huge }),
  row("median-whole", ROWS, "x.median().reshape(1)"),
  row("quantile", ROWS, "x.quantile(torch.tensor([0.25, 0.75]), 1)", { 0.25, 0.75 }, 1),
  row("roll", IMAGES, "x.roll((3, 3), (2, 3))", { 3, 3 }, { 2, 3 }),
  row("tile", { 128, 256 }, "x.tile(2, 4)", { 2, 4 }),
  { -- Alone, a view would time only how a leaf stores its gradient.
    name = "flatten",
    inputs = { IMAGES },
    lua = function(x) return x:relu():flatten(1) end,
    python = "lambda x: x.relu().flatten(1)",
  },
  {
    name = "repeatInterleave-unevenly",
    inputs = { { 512, 256 }, { 512, kind = "index", below = 5 } },
    lua = function(x, repeats) return x:repeatInterleave(repeats, 0) end,
    python = "lambda x, repeats: x.repeat_interleave(repeats, 0)",
  },
  {
    name = "meshgrid",
    inputs = { { 256 }, { 512 } },
    lua = function(a, b) return oa.stack(oa.meshgrid { a, b }) end,
    python = "lambda a, b: torch.stack(torch.meshgrid(a, b, indexing='ij'))",
  },
  row("tril", { 16, 128, 128 }, "x.tril()"),
  row("triu", { 512, 512 }, "x.triu(1)", 1),
  row("pad-reflect", IMAGES, "F.pad(x, (2, 2, 2, 2), 'reflect')", BORDERS, { mode = "reflect" }),
  row("pad-replicate", IMAGES, "F.pad(x, (2, 2, 2, 2), 'replicate')", BORDERS, { mode = "replicate" }),
  row("pad-circular", IMAGES, "F.pad(x, (2, 2, 2, 2), 'circular')", BORDERS, { mode = "circular" }),
  row("zerosLike", ROWS, "torch.zeros_like(x)"),
  row("onesLike", ROWS, "torch.ones_like(x)"),
  random(row("bernoulli", WEIGHTS, "x.bernoulli()")),
  random(row("multinomial", WEIGHTS, "x.multinomial(1)")),
  random(row("multinomial-distinct", WEIGHTS, "x.multinomial(32)", 32)),
  random(row("multinomial-replacement", WEIGHTS, "x.multinomial(32, True)", 32, true)),
  random(row("multinomial-sampler", SAMPLES, "x.multinomial(50000, True)", 50000, true)),
  random {
    name = "randInt",
    inputs = {},
    lua = function() return oa.randInt(0, 1000, ROWS) end,
    python = "lambda: torch.randint(0, 1000, (256, 1024))",
  },
  random {
    name = "randPerm",
    inputs = {},
    lua = function() return oa.randPerm(60000) end,
    python = "lambda: torch.randperm(60000)",
  },
}
