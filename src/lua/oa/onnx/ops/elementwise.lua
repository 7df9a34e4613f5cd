-- Arithmetic, comparisons, functions, activations and casts.

local oa = require "oa"
local define = require "oa.onnx.define"
local geluErf = require("oa.native").geluErf
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local float, as, numberIn = define.float, values.as, values.numberIn

local ops = {}

local PLAIN, SEVERAL_STEPS = { elementwise = true }, { elementwise = true, widens = true }

for name, op in pairs {
  Abs = oa.abs, Acos = oa.acos, Asin = oa.asin, Atan = oa.atan, Atanh = oa.atanh, BitwiseNot = oa.bitwiseNot,
  Ceil = oa.ceil, Cos = oa.cos, Cosh = oa.cosh, Erf = oa.erf, Exp = oa.exp, Expm1 = oa.expm1, Floor = oa.floor,
  HardSwish = oa.hardSwish, IsNaN = oa.isnan, Log = oa.log, Log1p = oa.log1p, Mish = oa.mish, Neg = oa.neg,
  Not = oa.bitwiseNot, Reciprocal = oa.reciprocal, Round = oa.round, Sigmoid = oa.sigmoid, Sign = oa.sign, Sin = oa.sin,
  Sinh = oa.sinh, Softplus = oa.softplus, Sqrt = oa.sqrt, Tan = oa.tan, Tanh = oa.tanh,
} do
  ops[name] = define.op("x", {}, function(_, x) return op(x) end, PLAIN)
end

for name, op in pairs {
  Add = oa.add, And = oa.bitwiseAnd, BitwiseAnd = oa.bitwiseAnd, BitwiseOr = oa.bitwiseOr, BitwiseXor = oa.bitwiseXor,
  Equal = oa.eq, Greater = oa.gt, GreaterOrEqual = oa.ge, Less = oa.lt, LessOrEqual = oa.le, Mul = oa.mul,
  Or = oa.bitwiseOr, Sub = oa.sub, Xor = oa.bitwiseXor,
} do
  ops[name] = define.op("x y", {}, function(_, x, y) return op(x, y) end, PLAIN)
end

---@param op function
---@param result oa.Matrix
---@param ... oa.Matrix
---@return oa.Matrix
local function combine(op, result, ...)
  for _, operand in ipairs { ... } do result = op(result, operand) end
  return result
end

for name, op in pairs { Max = oa.maximum, Min = oa.minimum, Sum = oa.add } do
  ops[name] = define.op("...", {}, function(_, ...) return combine(op, ...) end, PLAIN)
end

ops.Mean = define.op("...", {}, function(_, ...) return combine(oa.add, ...) / select("#", ...) end, SEVERAL_STEPS)

---Whether a quotient that is rounded towards -inf lies one below that which is rounded towards 0.
---@param x oa.Matrix
---@param y oa.Matrix
---@return oa.Matrix
local function roundsDown(x, y) return oa.bitwiseAnd((x % y):ne(0), x:lt(0):ne(y:lt(0))) end

ops.Div = define.op("x y", {}, function(_, x, y)
  return types.isFloat(x) and x / y or oa.idiv(x, y) + roundsDown(x, y)
end, PLAIN)

ops.Mod = define.op("x y", { fmod = false }, function(a, x, y)
  if not a.fmod then return x % y end
  if types.isFloat(x) then return x:abs() % y:abs() * x:sign() end
  return x % y - y * roundsDown(x, y)
end, PLAIN)

ops.Pow = define.op("x !exponent", {}, function(_, x, exponent)
  local number = types.isFloat(x) and #values.shapeOf(exponent) <= #values.shapeOf(x) and numberIn(exponent)
  return as(x ^ (number or exponent), x:dtype())
end, PLAIN)

ops.Clip = define.op("x !min? !max?", { min = float(), max = float() }, function(a, x, least, most)
  least, most = a.min or least, a.max or most
  return (least or most) and x:clamp(least, most) or x
end, { keepsScalar = true })

ops.Where = define.op("condition x y", {}, function(_, condition, x, y) return oa.where(condition, x, y) end, PLAIN)

ops.IsInf = define.op("x", { detect_negative = true, detect_positive = true }, function(a, x)
  return oa.bitwiseOr(x:eq(a.detect_positive and math.huge or 0 / 0), x:eq(a.detect_negative and -math.huge or 0 / 0))
end, PLAIN)

--- Beyond FAR, the inverse hyperbolic functions grow as the logarithm does, and a square might overflow.

local FAR = 1e8

ops.Asinh = define.op("x", {}, function(_, x)
  local sign = as(oa.where(x:lt(0), -1, 1), x:dtype())
  local near, far = (x * sign):clampMax(FAR), (x * sign):clampMin(FAR)
  return sign * ((near + near * near / (1 + (1 + near * near):sqrt())):log1p() + (far / FAR):log())
end, SEVERAL_STEPS)

ops.Acosh = define.op("x", {}, function(_, x)
  local excess = x:clampMax(FAR) - 1
  return (excess + excess:sqrt() * (excess + 2):sqrt()):log1p() + (x:clampMin(FAR) / FAR):log()
end, SEVERAL_STEPS)

--- Activations

---@param attributes table
---@param run fun(a: table, x: oa.Matrix): oa.Matrix
---@return oa.onnx.Translation
local function activation(attributes, run) return define.op("x", attributes, run, SEVERAL_STEPS) end

---@param a table
---@param x oa.Matrix
---@return oa.Matrix
local function gelu(a, x) return a.approximate == "tanh" and x:gelu() or geluErf(x) end

---@param a table
---@param x oa.Matrix
---@return oa.Matrix
local function swish(a, x) return a.alpha == 1 and x:silu() or x * (x * a.alpha):sigmoid() end

ops.Relu = define.op("x", {}, function(_, x) return types.isFloat(x) and x:relu() or x:clampMin(0) end, PLAIN)
ops.PRelu = define.op("x slope", {}, function(_, x, slope) return oa.where(x:gt(0), x, x * slope) end, PLAIN)
ops.LeakyRelu = activation({ alpha = float(0.01) }, function(a, x)
  return a.alpha <= 1 and x:leakyRelu(a.alpha) or oa.where(x:gt(0), x, x * a.alpha)
end)
ops.Elu = activation({ alpha = float(1) }, function(a, x) return x:elu(a.alpha) end)
ops.Celu = activation({ alpha = float(1) }, function(a, x)
  return oa.where(x:gt(0), x, (x:clampMax(0) / a.alpha):expm1() * a.alpha)
end)
ops.Selu = activation({ alpha = float(1.6732632), gamma = float(1.0507010) }, function(a, x)
  return x:elu(a.alpha) * a.gamma
end)
ops.HardSigmoid = activation({ alpha = float(0.2), beta = float(0.5) }, function(a, x)
  return (x * a.alpha + a.beta):clamp(0, 1)
end)
ops.ThresholdedRelu = activation({ alpha = float(1) }, function(a, x) return oa.where(x:gt(a.alpha), x, 0) end)
ops.Softsign = activation({}, function(_, x) return x / (1 + x:abs()) end)
ops.Shrink = activation({ bias = float(0), lambd = float(0.5) }, function(a, x)
  return as(oa.where(x:lt(-a.lambd), x + a.bias, oa.where(x:gt(a.lambd), x - a.bias, 0)), x:dtype())
end)

local GELU, SWISH = { approximate = { "none", "tanh" } }, { alpha = float(1) }
ops.Gelu, ops.Swish = activation(GELU, gelu), activation(SWISH, swish)
ops.GeGLU = define.op("gate x", GELU, function(a, gate, x) return gelu(a, gate) * x end, SEVERAL_STEPS)
ops.SwiGLU = define.op("gate x", SWISH, function(a, gate, x) return swish(a, gate) * x end, SEVERAL_STEPS)

--- Casts

---Our casts saturate. ONNX's keep the low bits of an integer.
---@param x oa.Matrix
---@param dtype string
---@return oa.Matrix
local function cast(x, dtype)
  local from, half = x:dtype(), math.floor(2 ^ 31)
  if dtype == "u8" and from:find "^i" then return (x % 256):cast(dtype) end
  if dtype == "i32" and from == "i64" then return ((x + half) % (2 * half) - half):cast(dtype) end
  return as(x, dtype)
end

-- These two attributes only choose among the roundings to 8-bit floats, which are refused.
local saturate, rounding = true, { "up", "down", "nearest" }

ops.Cast = define.op("x", { to = define.required(define.DTYPE), saturate = saturate, round_mode = rounding },
  function(a, x) return cast(x, types.here(a.to)) end, PLAIN)
ops.CastLike = define.op("x like", { saturate = saturate, round_mode = rounding },
  function(_, x, like) return cast(x, like:dtype()) end, { keepsScalar = true })

return ops
