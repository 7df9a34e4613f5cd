-- Products, and norms over rows. ../rows.lua says what a row holds.
local rows = require "bench.rows"

local subject, cross, plain = {}, rows.cross, rows.plain

cross(subject, {
  { "square", { 192, 192 }, { 192, 192 } },
  { "points", { 43000, 3 }, { 3, 3 } },
  { "by a vector", { 360, 360 }, { 360 } },
  { "a long sum", { 20000, 3, view = rows.TRANSPOSED }, { 20000, 3 } },
}, plain("matmul", "x, y"))
cross(subject, {
  { "4 by 4", { 4000, 4, 4 }, { 4000, 4, 4 } },
  { "3 by 3 by a column", { 8000, 3, 3 }, { 8000, 3, 1 } },
  { "heads", { 16, 64, 64 }, { 16, 64, 32 } },
}, plain("bmm", "x, y"))
cross(subject, { { "", { 16, 64, 32 }, { 16, 64, 32 } } }, { { "bmmNt", "x:bmmNt(y)", "x @ y.mT" } })
cross(subject, { { "", { 360 }, { 360 } } }, plain("outer", "x, y"))

local function layer(name, batch, inputs, outputs)
  return { name, { batch, inputs }, { outputs, inputs }, { outputs } }
end
cross(subject, {
  layer("64 wide", 256, 64, 64),
  layer("from 3", 2000, 3, 64),
  layer("to 1", 2000, 64, 1),
  layer("one row", 1, 256, 256),
}, plain("linear=F.linear", "x, y, z"))
cross(subject, { layer("", 256, 64, 256) }, {
  { "linearRelu", "x:linearRelu(y, z)", "F.linear(x, y, z).relu()" },
  { "linearGelu", "x:linearGelu(y, z)", "F.gelu(F.linear(x, y, z), approximate='tanh')" },
  { "linearSilu", "x:linearSilu(y, z)", "F.silu(F.linear(x, y, z))" },
  { "gemm", "oa.gemm(x, y, z, 2, 0.5, false, true)", "z.addmm(x, y.t(), beta=0.5, alpha=2)" },
})
cross(subject, { { "", { 256, 64 }, { 256, 64 } } }, { { "matMulNt", "x:matMulNt(y)", "x @ y.t()" } })

cross(subject, {
  { "rows of 4", { 32000, 4 }, { 4 } },
  { "rows of 64", { 2000, 64 }, { 64 } },
  { "rows of 1000", { 128, 1000 }, { 1000 } },
}, {
  { "layerNorm", "x:layerNorm(y, y)", "F.layer_norm(x, y.shape, y, y)" },
  { "rmsNorm", "x:rmsNorm(y)", "F.rms_norm(x, y.shape, y)" },
})

return subject
