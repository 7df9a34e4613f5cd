-- The f32 elementary functions and their derivatives against f64, which uses the C library.
local oa = require "oa"

local UNIT = 2 ^ -23

-- The largest errors allowed, in units of 2^-23. A value's is relative down to `floor`, a derivative's down to 1.
-- The tails of the activations are powers of e, which magnify the rounding of their exponents.
local ELEMENTARY = { value = 4, floor = 2 ^ -100, derivative = 4 }
local ACTIVATION = { value = 8, floor = 0.01, derivative = 24 }

local FUNCTIONS = {}
for name in ("exp exp2 log log2 sqrt reciprocal sin cos tan tanh sinh cosh erf sigmoid softplus"):gmatch("%S+") do
  FUNCTIONS[name] = { oa[name], ELEMENTARY }
end
for name in ("log1p expm1 rsqrt asin acos atan atanh logSigmoid hardSwish"):gmatch("%S+") do
  FUNCTIONS[name] = { oa[name], ELEMENTARY }
end
FUNCTIONS.atan2 = { function(x) return oa.atan2(-1.5, x) end, ELEMENTARY }
FUNCTIONS.elu = { function(x) return x:elu(1) end, ELEMENTARY }
FUNCTIONS.silu, FUNCTIONS.mish = { oa.silu, ACTIVATION }, { oa.mish, ACTIVATION }
FUNCTIONS.gelu, FUNCTIONS.geluErf = { oa.gelu, ACTIVATION }, { oa.nn.GELU(), ACTIVATION }

-- Every binade of both signs, fine grids where the functions bend, and the values that are no numbers.
local function arguments()
  local magnitudes = oa.linspace(-149, 127.9, 20000, true, "f64"):exp2()
  local grid = oa.linspace(-1, 1, 20001, true, "f64")
  local special = oa.matrix({ math.huge, -math.huge, 0 / 0 }, "f64")
  return oa.concat { magnitudes, -magnitudes, grid * 2, grid * 100, special }:cast("f32")
end

local function derivativeOf(f)
  return function(x)
    local leaf = x:copy():requiresGrad(true)
    f(leaf):sum():backward()
    return leaf:grad()
  end
end

local function check(name, f, x, floor, bound)
  local exact, got = f(x:cast("f64")), f(x)
  local rounded = exact:cast("f32")
  local errors = (got:cast("f64") - exact):abs() / exact:abs():clampMin(floor) / UNIT
  local agrees = oa.bitwiseOr(got:eq(rounded), oa.bitwiseAnd(got:isnan(), rounded:isnan()))
  errors = oa.where(agrees, 0, oa.where(errors:isnan(), math.huge, errors))
  local worst = errors:argmax()
  assert(errors:at(worst) <= bound, ("%s at %.9g is off by %.1f units"):format(name, x:at(worst), errors:at(worst)))
end

---Raises an error for the first function that is not accurate enough.
return function()
  local x = arguments()
  for name, entry in pairs(FUNCTIONS) do
    local f, bounds = table.unpack(entry)
    check(name, f, x, bounds.floor, bounds.value)
    check("the derivative of " .. name, derivativeOf(f), x, 1, bounds.derivative)
  end
  for _, exponent in ipairs { -3, -2, -1.5, -1, -0.5, -0.25, 0, 0.5, 2, 2.5, 3, 64, 101, math.huge } do
    check("the power " .. exponent, function(base) return base:pow(exponent) end, x, ELEMENTARY.floor, 1)
  end
end
