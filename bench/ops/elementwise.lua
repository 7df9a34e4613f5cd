-- Element-wise functions of floats, and the layouts that they all share. ../rows.lua says what a row holds.
local rows = require "bench.rows"

local subject, cross, plain, DENSE, TRANSPOSED = {}, rows.cross, rows.plain, rows.DENSE, rows.TRANSPOSED
local X, MASK = { 128, 1000 }, { 128, 1000, kind = "mask" }

cross(subject, DENSE, plain([[abs neg floor ceil round sign exp exp2 expm1 sin cos tan atan sinh cosh tanh erf isnan
  isFinite nanToNum=torch.nan_to_num relu sigmoid silu=F.silu mish=F.mish softplus=F.softplus logSigmoid=F.logsigmoid
  hardSwish=F.hardswish]], "x"))
cross(subject, DENSE, plain("log log2 log1p sqrt rsqrt reciprocal", "x", "positive"))
cross(subject, DENSE, plain("asin acos atanh", "x", "unit"))
cross(subject, DENSE, {
  { "gelu", "x:gelu()", "F.gelu(x, approximate='tanh')" },
  { "elu", "x:elu(1)", "F.elu(x)" },
  { "leakyRelu", "x:leakyRelu(0.1)", "F.leaky_relu(x, 0.1)" },
  { "heaviside", "x:heaviside()", "x.heaviside(x.new_zeros(1))", constant = true },
  { "geglu", "x:geglu(500)", "(h := x.chunk(2, 1))[0] * F.gelu(h[1], approximate='tanh')" },
  { "siluMul", "x:siluMul(500)", "F.silu((h := x.chunk(2, 1))[0]) * h[1]" },
  { "clamp", "x:clamp(-1, 1)", "x.clamp(-1, 1)" },
  { "clampMin", "x:clampMin(0.5)", "x.clamp_min(0.5)" },
  { "clampMax", "x:clampMax(0.5)", "x.clamp_max(0.5)" },
  { "add a number", "x + 2", "x + 2" },
  { "div by a number", "x / 3", "x / 3" },
  { "mod a number", "x % 0.75", "x % 0.75" },
  { "idiv by a number", "x // 0.75", "x // 0.75", constant = true },
  { "gt a number", "x:gt(0)", "x > 0" },
  { "equal", "x:equal(0)", "(x == 0).float()", constant = true },
  { "greaterEqual", "x:greaterEqual(0)", "(x >= 0).float()", constant = true },
  { "power of a number", "2.5 ^ x", "2.5 ** x" },
  { "dropout", "x:dropout(0.1)", "F.dropout(x, 0.1)", random = true },
})
for _, exponent in ipairs { 2, 3, 4, -1, -2, 0.5, -0.5, 1.5, 2.2 } do
  cross(subject, DENSE, { { "pow " .. exponent, "x ^ " .. exponent, "x ** " .. exponent, kind = "positive" } })
end

local PAIR = { { "", X, X } }
cross(subject, PAIR, plain("add sub mul maximum minimum atan2 lt le gt ge eq ne", "x, y"))
cross(subject, PAIR, plain("div mod=torch.remainder power=torch.pow", "x, y", "positive"))
cross(subject, PAIR, {
  { "swiglu", "oa.swiglu(x, y)", "F.silu(x) * y" },
  { "lerp", "x:lerp(y, 0.3)", "x.lerp(y, 0.3)" },
  -- PyTorch starts from the x that ours has changed.
  { "addInPlace", "x:addInPlace(y) return x", "x.add_(y)", constant = true, random = true },
  { "assign", "x:assign(y) return x", "x.copy_(y)", constant = true },
  { "fillInPlace", "x:fillInPlace(2) return x", "x.fill_(2)", constant = true },
})
cross(subject, { { "by matrices", X, { 1000 }, { 128, 1 } } }, plain("clamp lerp", "x, y, z"))
cross(subject, {
  { "", MASK, X, X },
  { "rows of 3", { 43000, 1, kind = "mask" }, { 43000, 3 }, { 3 } },
  { "a shared mask", { 64, 64, kind = "mask" }, { 32, 64, 64 }, { 1 } },
}, plain("where", "x, y, z"))

cross(subject, {
  { "rows of 2 and a row", { 65000, 2 }, { 2 } },
  { "rows of 3 and a row", { 43000, 3 }, { 3 } },
  { "rows of 64 and a row", { 2000, 64 }, { 64 } },
  { "rows of 1500 and a row", { 90, 1500 }, { 1500 } },
  { "rows of 2 and a column", { 65000, 2 }, { 65000, 1 } },
  { "rows of 3 and a column", { 43000, 3 }, { 43000, 1 } },
  { "rows of 4 and a column", { 32000, 4 }, { 32000, 1 } },
  { "rows of 64 and a column", { 2000, 64 }, { 2000, 1 } },
  { "rows of 1000 and a column", X, { 128, 1 } },
  { "one element", X, { 1 } },
  { "channels", { 40, 64, 7, 7 }, { 64, 1, 1 } },
  { "a short middle axis", { 8000, 5, 3 }, { 8000, 1, 3 } },
  { "all pairs of points", { 200, 1, 3 }, { 1, 200, 3 } },
  { "a column and a row", { 360, 1 }, { 360 } },
  { "one transposed", X, { 1000, 128, view = TRANSPOSED } },
  { "small", { 32, 64 }, { 64 } },
}, plain("add mul", "x, y"))

cross(subject, {
  { "transposed", { 512, 256, view = TRANSPOSED } },
  { "sliced", { 1000, 130, view = rows.SLICED } },
  { "rows of 3 in 5", { 43000, 5, view = rows.SLICED } },
  { "a column", { 65000, 4, view = { "x[{ {}, 1 }]", "x[:, 1]" } } },
  { "every second", { 260000, view = { "x[{ { nil, nil, 2 } }]", "x[::2]" } } },
  { "f64", { 128, 1000, view = { "x:cast 'f64'", "x.double()" } } },
  { "f16", { 128, 1000, view = { "x:cast 'f16'", "x.half()" } } },
  { "tiny", { 8, 4 } },
}, plain("relu tanh", "x"))

return subject
