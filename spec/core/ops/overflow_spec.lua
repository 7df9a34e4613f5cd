-- A result that fits is not lost on the way to it, whether to rounding beside a 1 or to a sum that overflows.
local oa = require "oa"
local support = require "spec.core.support"

local LOWEST = -3.4e38

---Every element is within a relative tolerance, however small it is.
local function assertRelative(expected, actual, tolerance)
  actual = actual:reshape { -1 }:toTable()
  assert.equal(#expected, #actual)
  for i, value in ipairs(expected) do
    assert.near(value, actual[i], (tolerance or 1e-5) * math.abs(value))
  end
end

local function labels(...) return oa.matrix({ ... }, "i32") end

support.onEveryDevice("beside a class that is nearly certain,", function(device)
  local other = math.exp(-18)

  it("logSoftmax keeps the small logarithm", function()
    assertRelative({ -2 * other, -18, -18 }, oa.matrix { 0, -18, -18 }:logSoftmax())
    local long = oa.concat({ oa.full({ 2500 }, -25), oa.matrix { 5 }, oa.full({ 2500 }, -25) }, 0)
    assertRelative({ -5000 * math.exp(-30) }, long:logSoftmax()[2500], 1e-4)
    assertRelative({ -math.log(2), -math.log(2), -40 - math.log(2) }, oa.matrix { 0, 0, -40 }:logSoftmax())
    if device == "cpu" then
      assertRelative({ -math.exp(-50), -50 }, oa.matrix({ 0, -50 }, "f64"):logSoftmax(), 1e-14)
    end
  end)

  it("crossEntropy keeps the small loss and its gradient", function()
    local logits = support.leaf { { -11, 7, -11 } }
    local loss = oa.crossEntropy(logits, labels(1))
    loss:backward()
    assertRelative({ 2 * other }, loss)
    assertRelative({ other, -2 * other, other }, logits:grad())
  end)

  it("a row without a finite largest element still gives NaN", function()
    for _, row in ipairs { { 1, 0 / 0, 2 }, { 1, math.huge, 2 }, { -math.huge, -math.huge, -math.huge } } do
      assert.equal(3, oa.matrix(row):logSoftmax():isnan():sum():scalar())
      assert.equal(1, oa.crossEntropy(oa.matrix { row }, labels(0)):isnan():sum():scalar())
    end
  end)
end)

support.onEveryDevice("where a sum overflows,", function(device)
  before_each(function() oa.setRngSeed(1) end)

  local factors = { { "f32", 2.0 ^ 62 }, { "f32", 2.0 ^ 70 }, { "f32", 2.0 ^ 110 } }
  if device == "cpu" then factors[#factors + 1] = { "f64", 2.0 ^ 900 } end

  ---`norm(x, weight, bias)` does not change when x is scaled, and its gradient to x shrinks in proportion.
  local function assertIgnoresScale(norm, shape, width, scaled)
    for _, case in ipairs(factors) do
      local dtype, factor = table.unpack(case)
      local x, dy, weight = oa.randN(shape, dtype) + 3, oa.randN(shape, dtype), oa.randN({ width }, dtype)
      local function outcomes(scale)
        local leaves = { x * scale, weight:detach(), weight * 2 }
        for _, leaf in ipairs(leaves) do leaf:requiresGrad(true) end
        local y = norm(table.unpack(leaves))
        oa.sum(y * dy):backward()
        return { y:detach(), leaves[1]:grad() * scale, leaves[2]:grad() }
      end
      local actual = outcomes(oa.matrix(scaled(factor), dtype))
      for i, expected in ipairs(outcomes(1)) do support.assertClose(expected, actual[i], 1e-4) end
    end
  end

  local function middleRow(factor) return { { 1 }, { factor }, { 1 } } end

  it("layerNorm is right, and leaves the other rows alone", function()
    assertIgnoresScale(function(x, w, b) return oa.layerNorm(x, w, b, 1e-12) end, { 3, 301 }, 301, middleRow)
    support.assertClose({ 1, -1 }, oa.layerNorm(oa.matrix { -LOWEST, LOWEST }, oa.ones { 2 }, nil, 1e-5))
  end)

  it("rmsNorm is right", function()
    assertIgnoresScale(function(x, w) return oa.rmsNorm(x, w, 1e-12) end, { 3, 301 }, 301, middleRow)
  end)

  it("batch norm is right, and so are the statistics that fit", function()
    local function norm(x, w, b) return oa.batchNorm2d(x, w, b, nil, nil, true, 1e-12).out end
    assertIgnoresScale(norm, { 3, 2, 9, 101 }, 2, function(factor) return { { { 1 } }, { { factor } } } end)
    local x = oa.matrix { 1e19, 3e19 }:reshape { 1, 1, 1, 2 }:expand { 1, 1, 500, 2 }
    local result = oa.batchNorm2d(x, oa.ones { 1 }, oa.zeros { 1 }, nil, nil, true)
    assertRelative({ 2e19, 1e38 }, oa.concat({ result.mean, result.var }, 0))
  end)

  it("label smoothing is right over masked logits", function()
    local logits = oa.matrix { { 0, LOWEST, LOWEST, LOWEST } }
    assertRelative({ -0.075 * LOWEST }, oa.crossEntropy(logits, labels(0), -100, 0.1))
  end)

  it("the gradient of logSoftmax is right", function()
    local y = oa.matrix { 0.5, 0.25, 0.25 }:log()
    assertRelative({ -1e38, 5e37, 5e37 }, oa.logSoftmaxBwd(y, oa.full({ 3 }, 2e38)))
  end)

  it("vqAssign finds the nearest code", function()
    local codes = oa.matrix { { 1e30, 0 }, { 0, 2e30 }, { 0, 4e30 } }
    assert.same({ 2, 1 }, oa.vqAssign(oa.matrix { { 0, 5e30 }, { 1e29, 2.5e30 } }, codes).idx:toTable())
  end)

  it("an average pool is right", function()
    assertRelative({ 1e38 }, oa.avgPool2d(oa.full({ 1, 1, 30, 30 }, 1e38), 30, 1, 0))
  end)
end)

support.onEveryDevice("sampleLogits", function()
  local function sample(logits, ...) return oa.sampleLogits(oa.matrix(logits), ...):toTable() end

  it("refuses a row with a NaN, however it chooses", function()
    for _, settings in ipairs { { 0 }, { 1 }, { 1, 1 }, { 1, 2 }, { 0.5, 0, 0.1 } } do
      support.assertFails(function() sample({ { 1, 2, 3 }, { 1, 0 / 0, 5 } }, table.unpack(settings)) end,
        "sampleLogits", "row 1 of the logits holds NaN")
    end
    assert.same({ 2 }, sample({ { 1, 2, 3 } }, 0))
  end)

  it("draws the one class of +inf, and refuses two", function()
    assert.same({ 1 }, sample { { 1, math.huge, 3 } })
    support.assertFails(function() sample { { math.huge, 1, math.huge } } end, "holds +inf more than once")
  end)
end)

support.onEveryDevice("near the largest float,", function()
  it("attention averages values whose sum overflows, and leaves the other heads as they are", function()
    for _, case in ipairs { { 1, 300 }, { 70, 70 } } do
      local queries, keys = case[1], case[2]
      local q, k, v = oa.randN { 1, 2, queries, 9 } / 4, oa.randN { 1, 2, keys, 9 }, oa.rand { 1, 2, keys, 9 } + 1
      local sizes = oa.matrix { 2 ^ 126, 1 }:reshape { 1, 2, 1, 1 }
      local expected = oa.attention(q, k, v, { causal = true }) * sizes
      assertRelative(expected:reshape { -1 }:toTable(), oa.attention(q, k, v * sizes, { causal = true }))
    end
  end)

  it("uniform draws fill a range whose length does not fit", function()
    local unit = oa.philoxUniform(oa.zeros { 64 }, -1.5, 1.5, 7)
    local wide = oa.philoxUniform(unit, -1.5 * 2 ^ 127, 1.5 * 2 ^ 127, 7)
    support.assertClose(unit, wide / 2 ^ 64 / 2 ^ 63, 1e-6)
  end)

  it("a mean error fits although one of its terms does not", function()
    local x = support.leaf { 2e19, 0, 0, 0, 0 }
    local loss = oa.mseLoss(x, oa.zeros { 5 })
    loss:backward()
    assertRelative({ 8e37 }, loss)
    assertRelative({ 8e18, 0, 0, 0, 0 }, x:grad())
    assertRelative({ 1.5e38 }, oa.l1Loss(oa.matrix { 3e38, 0, 0, 0 }, oa.matrix { -3e38, 0, 0, 0 }))
  end)

  it("a product has its gradient, whatever the order of the factors", function()
    local x = support.leaf { { 1e30, 1e30, 1e-30, 1e-30 }, { 1e-30, 1e-30, 1e30, 1e30 }, { 2, 0, 3, 4 } }
    oa.sum(x:reduceProd(1) * 2):backward()
    assertRelative({ 2e-30, 2e-30, 2e30, 2e30, 2e30, 2e30, 2e-30, 2e-30, 0, 48, 0, 0 }, x:grad())
  end)
end)
