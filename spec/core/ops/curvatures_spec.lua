-- Derivatives of the element-wise ops beyond the second, which the operator cases compare with PyTorch's.
local oa = require "oa"
local support = require "spec.support"

local STEP = 1e-6

-- Each takes x in (0, 1), away from its kinks.
local FUNCTIONS = {
  arithmetic = function(x) return (x * x - 1) / (x + 2) + (-x) ^ 2 + x % (x * x + 0.02) end,
  powers = function(x) return x ^ 2.5 + 2 ^ x + x ^ x:exp() + x ^ 1 end,
  atan2 = function(x) return oa.atan2(x * x, x - 0.5) end,
  choices = function(x) return oa.where(x:gt(0.5), x:exp(), x:sin()):clamp(x:cos(), 2):maximum(x):abs():nanToNum() end,
  lerp = function(x) return oa.lerp(x:sin(), x:exp(), x) end,
  elu = function(x) return (x - 0.5):elu(1.5):leakyRelu(0.1) end,
  geluErf = oa.nn.GELU(),
  swiglu = function(x) return oa.swiglu(x, x:cos()) end,
  halves = function(x) return oa.concat { x:siluMul(2), x:geglu(2) } end,
  losses = function(x)
    local t = x:sin()
    return oa.mseLoss(x, t * t) + oa.bceWithLogits(x, t) + oa.huberLoss(x, -t) + oa.klDiv(x, t) + oa.crossEntropy(x, t)
      + oa.crossEntropy(x, oa.matrix({ 1 }, "i32")) + oa.cosineSimilarity(x, t * t, 0)
  end,
}
local UNARY = "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tan asin acos atan sinh cosh tanh atanh erf "
  .. "sigmoid softplus logSigmoid hardSwish silu gelu mish"
for name in UNARY:gmatch "%S+" do FUNCTIONS[name] = oa[name] end

---The derivatives of orders 1 to `count` of f's sum, each but the last one summed again.
local function derivatives(f, values, count)
  local x = values:copy():requiresGrad(true)
  local found = { [0] = f(x) }
  for order = 1, count do
    local total = found[order - 1]:sum()
    found[order] = total:requiresGrad() and oa.grad(total, { x }, { createGraph = true })[1] or oa.zerosLike(x)
  end
  return found
end

describe("the element-wise ops", function()
  local x, direction = oa.matrix({ 0.2, 0.45, 0.6, 0.8 }, "f64"), oa.matrix({ 1, -2, 0.5, 3 }, "f64")

  for name, f in pairs(FUNCTIONS) do
    it(name .. ": each derivative up to the fourth is the slope of the one before", function()
      local at = derivatives(f, x, 4)
      local above, below = derivatives(f, x + STEP * direction, 3), derivatives(f, x - STEP * direction, 3)
      for order = 1, 4 do
        local difference = (above[order - 1] - below[order - 1]):sum() / (2 * STEP)
        support.assertClose(difference, (at[order] * direction):sum(), 1e-6)
      end
    end)
  end

  it("give the same first derivative with createGraph as without", function()
    for name in UNARY:gmatch "%S+" do
      local leaf = x:cast("f32"):requiresGrad(true)
      oa[name](leaf):sum():backward()
      assert.same(leaf:grad():toTable(), derivatives(oa[name], leaf:detach(), 1)[1]:toTable())
    end
  end)

  it("have second derivatives of 0 far out on an activation's tails", function()
    local far = oa.matrix { -3e38, -1e20, -200, 200, 1e20, 3e38 }
    for name in ("sigmoid tanh softplus logSigmoid hardSwish silu gelu geluErf mish erf"):gmatch "%S+" do
      support.assertClose(oa.zerosLike(far), derivatives(FUNCTIONS[name], far, 2)[2], 1e-30)
    end
  end)

  it("give atan2 derivatives of 0 at the origin", function()
    local found = derivatives(function(y) return oa.atan2(y, 2 * y) end, oa.zeros { 1 }, 2)
    assert.same({ 0, 0 }, { found[1]:scalar(), found[2]:scalar() })
  end)

  it("differentiate polynomials at 0, and p log p at a tiny p", function()
    local exponents = oa.matrix { 0, 1, 2, 3 }
    local found = derivatives(function(base) return base ^ exponents end, oa.zeros { 4 }, 4)
    support.assertClose({ { 0, 1, 0, 0 }, { 0, 0, 2, 0 }, { 0, 0, 0, 6 }, { 0, 0, 0, 0 } }, { table.unpack(found) })
    support.assertClose({ 1e30 }, derivatives(function(p) return p * p:log() end, oa.matrix { 1e-30 }, 2)[2])
  end)
end)
