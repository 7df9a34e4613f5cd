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

support.onEveryDevice("at a distance of 0", function()
  local function slopeOf(x, f) return oa.grad(f(x):sum(), { x }, { createGraph = true })[1] end

  it("the gradient is 0, and a second derivative is NaN", function()
    for _, f in ipairs {
      function(x) return (-0.5 * oa.cdist(x, oa.zeros { 1, 2 }) ^ 2):exp() end,
      function(x) return oa.cdist(x, oa.zeros { 1, 2 }, 3) ^ 2 end,
      function(x) return x:norm() ^ 2 end,
      function(x) return x:norm { p = 1.5 } ^ 2 end,
      function(x) return x:std() ^ 2 end,
    } do
      local x = leaf { { 0, 0 } }
      local slope = slopeOf(x, f)
      assertClose({ { 0, 0 } }, slope)
      assert.equal(1, oa.grad(slope[{ 0, 0 }], { x })[1]:isnan():at(0, 0))
    end
  end)

  it("a second derivative that does not need the kink is right", function()
    local x = leaf { { 0, 0 }, { 3, 4 } }
    local slope = slopeOf(x, function() return x:norm(1) end)
    assertClose({ { 0, 0 }, { 0.128, -0.096 } }, oa.grad(slope[{ 1, 0 }], { x })[1])
    slope = slopeOf(x, function() return oa.cdist(x, x) ^ 2 end)
    assertClose({ { -4, 0 }, { 4, 0 } }, oa.grad(slope[{ 1, 0 }], { x })[1])
    local zero = leaf { { 0, 0 } }
    for _, f in ipairs {
      function() return zero:normalize { eps = 0.5 } ^ 2 end,
      function() return oa.cosineSimilarity(zero, oa.matrix { { 1, 0 } }, 1, 0.5) ^ 2 end,
    } do
      assertClose({ { 8, 0 } }, oa.grad(slopeOf(zero, f)[{ 0, 0 }], { zero })[1])
    end
  end)

  it("a gradient penalty stays finite", function()
    local x, w = leaf { { 0, 0 }, { 3, 4 } }, leaf { 1 }
    local slope = slopeOf(x, function() return w * x ^ 2 / 2 end)
    assertClose({ 40 }, oa.grad(((slope:norm(1) - 1) ^ 2):sum(), { w })[1])
  end)
end)

support.onEveryDevice("integers beyond the digits of f32", function(device)
  local function ints(...) return oa.matrix({ ... }, "i32") end

  it("are not rounded on the way", function()
    local T = 1700000000
    for _, case in ipairs {
      { 1, oa.std, { T + 1, T + 2, T + 3 } },
      { 1, oa.var, { T + 1, T + 2, T + 3 } },
      { 0.5, oa.mean, { T + 1, -T } },
      { 0.5, oa.reduceMean, { T + 1, -T } },
      { 0.5, function(x) return x:quantile(0.5) end, { T + 1, -T } },
      { 0.5, function(x) return oa.lerp(x, ints(-T), 0.5) end, { T + 1 } },
      { 9, function(x) return oa.mseLoss(x, ints(T)) end, { T + 3 } },
      { 3, function(x) return oa.l1Loss(x, oa.matrix { T }) end, { T + 3 } },
      { 2.5, function(x) return oa.huberLoss(x, ints(T)) end, { T + 3 } },
      { 1, function(x) return oa.searchSorted(x, oa.matrix { T }) end, { T - 1, T + 1 } },
    } do
      local function run() return case[2](oa.matrix(case[3], "i32")):scalar() end
      if device == "cpu" then assert.equal(case[1], run()) else support.assertFails(run, "from 2^24 on") end
    end
    assert.equal("f32", ints(1, 2):std():dtype())
    if device ~= "cpu" then return end
    assert.equal(1, oa.matrix({ 1 << 40, (1 << 40) + 1, (1 << 40) + 2 }, "i64"):std():scalar())
    support.assertFails(function() oa.matrix({ 1 << 60, 1 }, "i64"):std() end, "from 2^53 on")
  end)

  it("are searched and compared with a number exactly", function()
    local sorted = ints(-2, 1700000001, 1700000002, 1700000003)
    for number, count in pairs { [1700000002.5] = 3, [-2.5] = 0, [-1.5] = 1, [1e30] = 4, [-1e30] = 0 } do
      assert.equal(count, oa.searchSorted(sorted, number):scalar())
      assert.equal(count, oa.searchSorted(sorted, number, true):scalar())
    end
    assert.equal(4, oa.searchSorted(sorted, 0 / 0):scalar())
    assert.is_true(oa.allClose(ints(16777217), 16777217, 0, 0) and oa.allClose(oa.ones { 2 }, 1))
    assert.is_false(oa.allClose(ints(16777217), 16777216, 0, 0) or oa.allClose(oa.ones { 2 }, 1.5))
  end)
end)
