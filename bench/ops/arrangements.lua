-- Copies in another order, rows picked by their number, and new matrices. ../rows.lua says what a row holds.
local rows = require "bench.rows"

local subject, cross = {}, rows.cross

cross(subject, {
  { "square", { 512, 512 } },
  { "odd sizes", { 333, 401 } },
  { "rows of 3", { 43000, 3 } },
  { "3 rows", { 3, 43000 } },
  { "a batch of 4 by 4", { 8000, 4, 4 } },
  { "a batch of 3 by 3", { 14000, 3, 3 } },
  { "heads", { 64, 65, 32 } },
}, { { "transpose", "x:transpose(-2, -1)", "x.mT.contiguous()" } })

cross(subject, { { "3 channels", { 32, 3, 36, 36 } }, { "64 channels", { 10, 64, 14, 14 } } }, {
  { "contiguous with channels last", "x:permute({ 0, 2, 3, 1 }):contiguous()", "x.permute(0, 2, 3, 1).contiguous()" },
  { "pad", "x:pad { 0, 0, 1, 1 }", "F.pad(x, (1, 1, 1, 1))" },
})

cross(subject, { { "", { 512, 256 } } }, {
  { "copy", "x:copy()", "x.clone()" },
  { "diag", "x:diag()", "x.diag()" },
  { "band", "x:band(8, 8)", "x.tril(8).triu(-8)" },
  { "fillDiagonal", "x:fillDiagonal(1) return x", "x.fill_diagonal_(1)", constant = true },
  { "splitHeads", "x:splitHeads(8, 64, 4)", "x.view(8, 64, 4, 64).transpose(1, 2).reshape(32, 64, 64)" },
})
cross(subject, { { "", { 32, 64, 64 } } }, {
  { "mergeHeads", "x:mergeHeads(8, 64, 4)", "x.view(8, 4, 64, 64).transpose(1, 2).reshape(512, 256)" },
  { "causalMask", "x:causalMask()", "x.masked_fill(torch.ones(64, 64, dtype=torch.bool).triu(1), -1e9)" },
})

local function lookUp(name, count, width, picked)
  return { name, { count, width }, { picked, kind = "index", below = count } }
end
cross(subject, {
  lookUp("rows of 3", 5000, 3, 40000),
  lookUp("rows of 64", 65, 64, 2000),
  lookUp("rows of 384", 8000, 384, 1000),
}, { { "gather", "x:gather(y)", "F.embedding(y, x)" } })
cross(subject, {
  { "rows of 3", { 40000, 3 }, { 40000, kind = "index", below = 500 } },
  { "rows of 64", { 2000, 64 }, { 2000, kind = "index", below = 500 } },
}, { { "scatterAddRows", "x:scatterAddRows(y, 500)", "x.new_zeros(500, x.size(1)).index_add_(0, y, x)" } })
cross(subject, { { "", { 13000, kind = "index", below = 10 } } }, { { "oneHot", "x:oneHot(10)", "F.one_hot(x, 10)" } })

cross(subject, { { "" } }, {
  { "zeros", "oa.zeros { 128, 1000 }", "torch.zeros(128, 1000)" },
  { "ones", "oa.ones { 128, 1000 }", "torch.ones(128, 1000)" },
  { "full", "oa.full({ 128, 1000 }, 2.5)", "torch.full((128, 1000), 2.5)" },
  { "eye", "oa.eye(360)", "torch.eye(360)" },
  { "arange", "oa.arange(130000)", "torch.arange(130000, dtype=torch.int32)" },
  { "linspace", "oa.linspace(0, 1, 130000)", "torch.linspace(0, 1, 130000)" },
  { "rand", "oa.rand { 128, 1000 }", "torch.rand(128, 1000)", random = true },
  { "randN", "oa.randN { 128, 1000 }", "torch.randn(128, 1000)", random = true },
  { "randN, small", "oa.randN { 100, 3 }", "torch.randn(100, 3)", random = true },
})

return subject
