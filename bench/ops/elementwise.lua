-- Element-wise functions. ../ops.lua says what a row holds.
local oa = require "oa"

local ANY, UNIT, POSITIVE = { 256, 1024 }, { 256, 1024, kind = "unit" }, { 256, 1024, kind = "positive" }

---@type bench.Row[]
return {
  {
    name = "clamp",
    inputs = { ANY },
    lua = function(x) return x:clamp(-1, 1) end,
    python = "lambda x: x.clamp(-1, 1)",
  },
  { name = "clampByMatrices", inputs = { ANY, { 1024 }, { 256, 1 } }, lua = oa.clamp, python = "torch.clamp" },
  {
    name = "lerp",
    inputs = { ANY, ANY },
    lua = function(a, b) return a:lerp(b, 0.3) end,
    python = "lambda a, b: a.lerp(b, 0.3)",
  },
  { name = "lerpByMatrix", inputs = { ANY, ANY, UNIT }, lua = oa.lerp, python = "torch.lerp" },
  { name = "log1p", inputs = { POSITIVE }, lua = oa.log1p, python = "torch.log1p" },
  { name = "expm1", inputs = { ANY }, lua = oa.expm1, python = "torch.expm1" },
  { name = "rsqrt", inputs = { POSITIVE }, lua = oa.rsqrt, python = "torch.rsqrt" },
  { name = "asin", inputs = { UNIT }, lua = oa.asin, python = "torch.asin" },
  { name = "acos", inputs = { UNIT }, lua = oa.acos, python = "torch.acos" },
  { name = "atan", inputs = { ANY }, lua = oa.atan, python = "torch.atan" },
  { name = "atan2", inputs = { ANY, ANY }, lua = oa.atan2, python = "torch.atan2" },
  { name = "atanh", inputs = { UNIT }, lua = oa.atanh, python = "torch.atanh" },
  { name = "logSigmoid", inputs = { ANY }, lua = oa.logSigmoid, python = "F.logsigmoid" },
  { name = "hardSwish", inputs = { ANY }, lua = oa.hardSwish, python = "F.hardswish" },
  { name = "isFinite", inputs = { ANY }, lua = oa.isFinite, python = "torch.isfinite" },
  { name = "nanToNum", inputs = { ANY }, lua = oa.nanToNum, python = "torch.nan_to_num" },
}
