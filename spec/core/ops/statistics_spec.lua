-- Statistics at the ends of the range, at zero, and differentiated more than twice.
local oa = require "oa"
local support = require "spec.core.support"

local assertClose, leaf = support.assertClose, support.leaf

local function gradientOf(x, f) return oa.grad(f(x):sum(), { x })[1] end

support.onEveryDevice("a norm", function()
  it("is right at both ends of the range", function()
    for _, unit in ipairs { 2 ^ -120, 1, 2 ^ 124 } do
      assertClose({ 13 }, oa.matrix({ 5 * unit, 12 * unit }):norm() / unit)
    end
  end)
end)

describe("a statistic", function()
  it("neither overflows nor underflows on the way", function()
    for _, unit in ipairs { 1e-36, 1e-25, 1e25, 6e37 } do
      local x = leaf { 3 * unit, -4 * unit }
      assertClose({ 5 }, x:norm() / unit)
      assertClose({ 0.6, -0.8 }, gradientOf(x, oa.norm))
      assertClose({ 91 ^ (1 / 3) }, x:norm { p = 3 } / unit)
      assertClose({ 4 }, x:norm { p = 500 } / unit)
      assertClose({ 12 / 7 }, x:norm { p = -1 } / unit)
      assertClose({ 3.5 }, x:std { correction = 0 } / unit)
      assertClose({ 0.5 ^ 0.5, -0.5 ^ 0.5 }, gradientOf(x, oa.std))
      assertClose({ -0.5 }, x:quantile(0.5) / unit)
    end
    assertClose({ 1 }, (oa.matrix({ 1.5e19, -1.5e19 }):tile { 50 }:var { correction = 0 }) / 1.5e19 / 1.5e19)
    assertClose({ 2, -2 }, gradientOf(leaf { 1e-30, -1e-30 }, oa.var) * 1e30)
    assertClose({ 0.5, 0.5 }, gradientOf(leaf { 1e30, 1e30 }, oa.logSumExp))
  end)

  it("does not cancel beside a large mean", function()
    local x = leaf { 1e8, 1e8 + 8, 1e8 + 8 }
    assertClose({ 64 / 3 }, x:var())
    assertClose({ -16 / 3, 8 / 3, 8 / 3 }, gradientOf(x, oa.var))
  end)

  it("is exact where it can be", function()
    assert.equal(13, oa.matrix({ 5, 12 }):norm():scalar())
    assert.equal(0, oa.full({ 7 }, 0.1):var():scalar())
    assert.equal(0, oa.full({ 7 }, 3e38):var():scalar())
  end)

  it("has a gradient of 0 where a root is taken of 0", function()
    for _, p in ipairs { 2, 1, 3, 0.5, -1, 0, math.huge, -math.huge } do
      assertClose({ 0, 0 }, gradientOf(leaf { 0, 0 }, function(x) return x:norm { p = p } end))
    end
    assertClose({ 0, 1 }, gradientOf(leaf { 0, 2 }, function(x) return x:norm { p = 0.5 } end))
    assertClose({ 0, 0, 0 }, gradientOf(leaf { 0.1, 0.1, 0.1 }, oa.std))
  end)

  it("keeps a gradient penalty finite where a gradient is 0", function()
    local x = leaf { { 0, 0 }, { 3, 4 } }
    local slope = oa.grad(x:norm(1):sum(), { x }, { createGraph = true })[1]
    assertClose({ { 0, 0 }, { 0.128, -0.096 } }, oa.grad(slope[{ {}, 0 }]:sum(), { x })[1])
  end)

  it("of infinite logits has PyTorch's gradient", function()
    local inf = math.huge
    local logits = leaf { { -inf, 1 }, { inf, 200 }, { -inf, -inf } }
    local gradient = gradientOf(logits, function(x) return x:logSumExp(1) end)
    assert.same({ { 0, 0 }, { 1, 0 }, { 1, 1 } }, gradient:isnan():toTable())
    assert.same({ 0, 1, 0 }, { gradient:at(0, 0), gradient:at(0, 1), gradient:at(1, 1) })
  end)

  it("finds the median that a stable sort does, among ties and in long rows", function()
    oa.setRngSeed(1)
    for _, x in ipairs { oa.randN { 3, 700 }, oa.randInt(-3, 3, { 3, 700 }), (oa.randN { 3, 700 } * 30):exp() } do
      assert.same(x:argsort()[{ {}, 349 }]:toTable(), x:median(1).indices:toTable())
    end
  end)
end)

describe("the third derivative", function()
  -- Of a function of x, along one direction.
  local function derivative(f, direction)
    return function(x) return (oa.grad(f(x), { x }, { createGraph = true })[1] * direction):sum() end
  end

  for name, f in pairs {
    norm = oa.norm, std = oa.std, var = oa.var, logSumExp = oa.logSumExp, cumprod = oa.cumprod, median = oa.median,
    normalize = oa.normalize, diag = oa.diag,
    ["norm with p = 3"] = function(x) return x:norm { p = 3 } end,
    pad = function(x) return x:pad(2, { mode = "reflect" }):pad(1) end,
    dropout = function(x) return x:dropout(0.3, 1) end,
  } do
    it("of " .. name .. " is the slope of the second", function()
      local values, direction = { 0.9, -0.4, 1.3, 0.2 }, oa.matrix({ 0.3, 1, -0.7, 0.5 }, "f64")
      local second = derivative(derivative(function(x) return f(x):exp():sum() end, direction), direction)
      local function at(step) return second((oa.matrix(values, "f64") + direction * step):requiresGrad(true)) end
      assertClose((at(1e-5) - at(-1e-5)):detach() / 2e-5, derivative(second, direction)(leaf(values, "f64")), 1e-6)
    end)
  end
end)
