-- A result that fits is not lost on the way to it, whether to rounding beside a 1 or to a sum that overflows.
-- Nor is it lost to a NaN or an infinity in a token that it cannot see.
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

---The result of attention, and its gradients for `dy`.
local function attentionOutcomes(q, k, v, dy, options)
  q, k, v = q:detach():requiresGrad(true), k:detach():requiresGrad(true), v:detach():requiresGrad(true)
  local out = oa.attention(q, k, v, options)
  oa.sum(out * dy):backward()
  return { out = out:detach(), dq = q:grad(), dk = k:grad(), dv = v:grad() }
end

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

  it("groupNorm is right", function()
    local function norm(x, w, b) return oa.groupNorm(x, 2, w, b, 1e-12) end
    assertIgnoresScale(norm, { 3, 6, 41 }, 6, function(factor) return { { { 1 } }, { { factor } }, { { 1 } } } end)
  end)

  it("batch norm is right, and so are the statistics that fit", function()
    local function norm(x, w, b) return oa.batchNorm2d(x, w, b, nil, nil, true, 1e-12).out end
    assertIgnoresScale(norm, { 3, 2, 9, 101 }, 2, function(factor) return { { { 1 } }, { { factor } } } end)
    assertIgnoresScale(norm, { 40, 2, 1, 1 }, 2, function(factor) return { { { 1 } }, { { factor } } } end)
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

support.onEveryDevice("near the largest float,", function(device)
  before_each(function() oa.setRngSeed(1) end)

  it("attention averages values whose sum overflows, and leaves the other heads as they are", function()
    for _, case in ipairs { { 1, 300 }, { 70, 70 } } do
      local queries, keys = case[1], case[2]
      local q, k, v = oa.randN { 1, 2, queries, 9 } / 4, oa.randN { 1, 2, keys, 9 }, oa.rand { 1, 2, keys, 9 } + 1
      local sizes = oa.matrix { 2 ^ 126, 1 }:reshape { 1, 2, 1, 1 }
      local expected = oa.attention(q, k, v, { causal = true }) * sizes
      assertRelative(expected:reshape { -1 }:toTable(), oa.attention(q, k, v * sizes, { causal = true }))
    end
  end)

  it("cumsum comes back from sums that do not fit, within a chunk and across chunks", function()
    local big = 2.0 ^ 127
    for _, gap in ipairs { 0, 40, 1500 } do
      local function spaced(value) return oa.concat({ oa.matrix { value }, oa.zeros { gap } }, 0) end
      local x = oa.concat({ spaced(-big), spaced(big), spaced(big), spaced(big), spaced(-big), spaced(-big),
        spaced(2 ^ -120) }, 0)
      for _, sums in ipairs { x:cumsum(), oa.stack({ x, x }, 1):cumsum(0):transpose()[1] } do
        assert.same({ -big, 0, big, math.huge, big, 0, 2 ^ -120 }, sums:reshape { 7, -1 }:transpose()[gap]:toTable())
      end
    end
    local late = oa.concat({ oa.full({ 1 }, -big), oa.zeros { 31 }, oa.full({ 2 }, big), oa.zeros { 31 } }, 0)
    assert.equal(big, late:cumsum()[64]:scalar())
    assert.same({ 1, math.huge, math.huge }, oa.matrix { 1, math.huge, -big }:cumsum():toTable())
  end)

  it("gemm and its gradients fit, however far alpha is from 1", function()
    for _, size in ipairs { 1, 9 } do
      for _, case in ipairs { { 1e20, 1e20, 1e-30 }, { 1e-20, 1e30, 1e-30 }, { 1e-25, 1e-25, 1e30 },
        { 1e30, 1e-35, -1e30 }, { 3, 5, 1e-20 } } do
        local x, y, alpha = table.unpack(case)
        local expected = size * x * y * alpha
        local a, b = oa.full({ size, size }, x), oa.full({ size, size }, y)
        assertRelative({ expected }, oa.gemm(a, b, nil, alpha)[0][0])
        assertRelative({ 3 * expected }, oa.gemm(a, b, oa.matrix { expected }, alpha, 2)[0][0])
        assertRelative({ expected }, oa.gemm(a:cast "bf16", b:cast "bf16", nil, alpha)[0][0], 2e-2)
        oa.sum(oa.gemm(a:requiresGrad(true), b, nil, alpha) * x):backward()
        assertRelative({ expected }, a:grad()[0][0])
      end
    end
  end)

  it("attention's gradients fit although dy . v does not", function()
    for _, queries in ipairs { 1, 70 } do
      local q, k, v = oa.randN { 1, 4, queries, 9 }, oa.randN { 1, 2, 140, 9 }, oa.rand { 1, 2, 140, 9 } + 1
      local dy = oa.rand(q:shape()) + 1
      -- The scores stay as they are, and ds grows by 2^140 in the first head of keys.
      local sizes = oa.matrix { 2 ^ 100, 1 }:reshape { 1, 2, 1, 1 }
      local ofQueries = oa.matrix { 2 ^ 100, 2 ^ 100, 1, 1 }:reshape { 1, 4, 1, 1 }
      local expected = attentionOutcomes(q, k, v, dy, { causal = true, scale = 0.25 })
      local actual = attentionOutcomes(q, k, v * sizes, dy * 2 ^ 40, { causal = true, scale = 0.25 })
      support.assertClose(expected.dv, actual.dv / 2 ^ 40, 1e-4)
      actual = attentionOutcomes(q * 2 ^ 30, k * 2 ^ 30, v * sizes, dy * 2 ^ 40, { causal = true, scale = 2 ^ -62 })
      support.assertClose(expected.dq, actual.dq / ofQueries / 2 ^ 10, 1e-4)
      support.assertClose(expected.dk, actual.dk / sizes / 2 ^ 10, 1e-4)
    end
  end)

  it("attention keeps a key whose q . k overflows, in either direction", function()
    local q, k, v = oa.rand { 1, 1, 7, 9 } + 1, oa.rand { 1, 1, 70, 9 } + 1, oa.randN { 1, 1, 70, 9 }
    local dy = oa.randN(q:shape())
    for _, sign in ipairs { 1, -1 } do
      local expected = attentionOutcomes(q, k * sign, v, dy, { scale = 1 / 4 })
      local actual = attentionOutcomes(q * 2 ^ 62, k * sign * 2 ^ 62, v, dy, { scale = 2 ^ -126 })
      support.assertClose(expected.out, actual.out, 1e-4)
      support.assertClose(expected.dv, actual.dv, 1e-4)
    end
  end)

  it("attention does not take scores below the range of floats for a query that sees nothing", function()
    local one = oa.ones { 1, 1, 1, 1 }
    local result = oa.attention(one * 1e25, one * -1e25, one * 7):scalar()
    assert.is_true(result == 7 or device ~= "cpu" and result ~= result)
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

support.onEveryDevice("a token that is not finite", function()
  before_each(function() oa.setRngSeed(1) end)

  local POISONS = { 0 / 0, math.huge, -math.huge }

  ---A copy of `x` with `poison` throughout one position of an axis.
  local function poisoned(x, axis, position, poison)
    local shape = {}
    for i = 1, #x:shape() do shape[i] = i == axis + 1 and -1 or 1 end
    return oa.where(oa.arange(x:shape()[axis + 1]):eq(position):reshape(shape), poison, x)
  end

  local function countFinite(x) return x:abs():lt(math.huge):sum():scalar() end

  it("does not reach earlier queries in causal attention, and does reach those that see it", function()
    for _, case in ipairs { { 3, 2 }, { 150, 70 }, { 150, 140 } } do
      local length, at = case[1], case[2]
      local q, k, v = oa.randN { 1, 2, length, 17 }, oa.randN { 1, 1, length, 17 }, oa.randN { 1, 1, length, 17 }
      local dy = oa.randN(q:shape())
      local expected = attentionOutcomes(q, k, v, dy, { causal = true })
      for _, poison in ipairs(POISONS) do
        for _, keys in ipairs { k, poisoned(k, 2, at, poison) } do
          local actual = attentionOutcomes(q, keys, poisoned(v, 2, at, poison), dy, { causal = true })
          support.assertClose(expected.out:slice(2, 0, at), actual.out:slice(2, 0, at))
          support.assertClose(expected.dq:slice(2, 0, at), actual.dq:slice(2, 0, at), 1e-4)
          assert.equal(0, countFinite(actual.out:slice(2, at, length)))
        end
      end
    end
  end)

  it("has no effect on attention or its gradients behind a mask", function()
    for _, queries in ipairs { 1, 30 } do
      local q, k, v = oa.randN { 2, 4, queries, 70 }, oa.randN { 2, 2, 67, 70 }, oa.randN { 2, 2, 67, 70 }
      local dy, seen = oa.randN(q:shape()), oa.arange(67):ne(5)
      local bias = oa.where(seen, oa.randN { queries, 67 }, -math.huge)
      local learned = bias:detach():requiresGrad(true)
      local plain, biased = attentionOutcomes(q, k, v, dy, { mask = seen }),
        attentionOutcomes(q, k, v, dy, { mask = learned })
      for _, poison in ipairs(POISONS) do
        local keys, values = poisoned(k, 2, 5, poison), poisoned(v, 2, 5, poison)
        local mask = bias:detach():requiresGrad(true)
        for name, actual in pairs(attentionOutcomes(q, keys, values, dy, { mask = seen })) do
          support.assertClose(plain[name], actual, 1e-4)
        end
        support.assertClose(biased.out, attentionOutcomes(q, keys, values, dy, { mask = mask }).out)
        support.assertClose(learned:grad(), mask:grad(), 1e-4)
      end
    end
  end)

  it("does not reach earlier tokens of a Mamba scan, whichever operand holds it", function()
    local length = 45
    for _, rank in ipairs { 1, 3 } do
      local operands = { oa.randN { 1, length, rank, 6 }, oa.randN { 1, length, rank, 6 }, oa.randN { 1, length, 2, 5 },
        oa.randN { 1, length, 2, 5 }, -oa.rand { 1, length, 2 }, oa.rand { 1, length, 2 }, oa.randN { 1, length, 2 },
        oa.randN { 1, length, 2 }, oa.randN { 2, rank, 6 }, oa.randN { 2, rank, 6 }, oa.randN { 2 },
        oa.randN { 2, rank, 5 }, oa.randN { 2, rank, 5 }, oa.randN { 2, rank, 5 } }
      local expected = oa.mamba3Mimo(table.unpack(operands))
      for operand = 1, 8 do
        for _, at in ipairs { 6, 42 } do
          for _, poison in ipairs(POISONS) do
            local changed = { table.unpack(operands) }
            changed[operand] = poisoned(operands[operand], 1, at, poison)
            local actual = oa.mamba3Mimo(table.unpack(changed))
            support.assertClose(expected:slice(1, 0, at), actual:slice(1, 0, at), 1e-4)
            if poison ~= poison then assert.equal(0, countFinite(actual:slice(1, at, at + 1))) end
          end
        end
      end
    end
  end)
end)
