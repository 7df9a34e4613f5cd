-- Integers, masks and casts. ../rows.lua says what a row holds.
local rows = require "bench.rows"

local subject, cross, plain = {}, rows.cross, rows.plain

local function integers(dtype, other)
  return { 128, 1000, kind = "index", below = 100, view = { ("(x + 1):cast '%s'"):format(dtype), "(x + 1)" .. other } }
end
local I32, I64, U8 = integers("i32", ".int()"), integers("i64", ""), integers("u8", ".byte()")
local MASK, F32 = { 128, 1000, kind = "mask" }, { 128, 1000, kind = "positive", constant = true }
local F16 = { 128, 1000, constant = true, view = { "x:cast 'f16'", "x.half()" } }

cross(subject, { { "i32", I32, I32 }, { "i64", I64, I64 }, { "u8", U8, U8 } }, {
  { "add", "x + y", "x + y" },
  { "mul by a number", "x * 2", "x * 2" },
  { "idiv", "x // y", "x // y" },
  { "mod a number", "x % 7", "x % 7" },
  { "eq", "x:eq(y)", "x == y" },
  { "clamp", "x:clamp(10, 90)", "x.clamp(10, 90)" },
  { "reduceSum", "x:reduceSum(1)", "x.sum(1)" },
  { "reduceMax", "x:reduceMax(1)", "x.amax(1)" },
  { "cumsum", "x:cumsum(1)", "x.cumsum(1)" },
  { "cast to f32", "x:cast 'f32'", "x.float()" },
  { "transpose", "x:transpose(0, 1)", "x.t().contiguous()" },
})
cross(subject, { { "i32", I32, I32 }, { "masks", MASK, MASK } },
  plain("bitwiseAnd=torch.bitwise_and bitwiseOr=torch.bitwise_or bitwiseXor=torch.bitwise_xor", "x, y"))
cross(subject, { { "i32", MASK, I32, I32 } }, plain("where", "x, y, z"))
cross(subject, { { "a mask", MASK, F32 } }, {
  { "bitwiseNot", "~x", "~x" },
  { "sum", "x:sum()", "x.sum()" },
  { "mul", "x * y", "x * y" },
  { "cast to f32", "x:cast 'f32'", "x.float()" },
})
cross(subject, { { "f32", F32 } }, {
  { "cast to i32", "x:cast 'i32'", "x.int()" },
  { "cast to i64", "x:cast 'i64'", "x.long()" },
  { "cast to u8", "x:cast 'u8'", "x.byte()" },
  { "cast to bool", "x:cast 'bool'", "x.bool()" },
  { "cast to f16", "x:cast 'f16'", "x.half()" },
  { "cast to f64", "x:cast 'f64'", "x.double()" },
  { "cast to bf16 and back", "x:cast('bf16'):cast 'f32'", "x.bfloat16().float()" },
})
cross(subject, { { "f16", F16 } }, { { "cast to f32", "x:cast 'f32'", "x.float()" } })
cross(subject, { { "", { 32, 36, 36, 3, kind = "index", below = 256, view = { "x:cast 'u8'", "x.byte()" } } } }, {
  { "cast pixels to planes", "x:permute({ 0, 3, 1, 2 }):cast 'f32'", "x.permute(0, 3, 1, 2).float().contiguous()" },
})

return subject
