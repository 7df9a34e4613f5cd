-- What the operator cases cannot show of attention: random draws, sizes of several blocks, and third derivatives.
local oa = require "oa"
local support = require "spec.core.support"

local assertClose = support.assertClose

---The result of `attend(q, k, v)`, and its gradients for `dy`.
local function outcomes(attend, dy, ...)
  local inputs = {}
  for i, x in ipairs { ... } do inputs[i] = x:detach():requiresGrad(true) end
  local out = attend(table.unpack(inputs))
  return { out:detach(), table.unpack(oa.grad(oa.sum(out * dy), inputs)) }
end

local function with(options)
  return function(q, k, v) return oa.attention(q, k, v, options) end
end

local function assertAllClose(expected, actual, tolerance)
  for i = 1, #expected do assertClose(expected[i], actual[i], tolerance) end
end

support.onEveryDevice("attention", function(device)
  before_each(function() oa.setRngSeed(1) end)

  it("has a window that equals a band of a mask, and hides the NaNs before it", function()
    local cases = { { 150, 290, 37, true }, { 1, 290, 37, true }, { 140, 140, 5, false }, { 30, 290, 135, false } }
    for _, case in ipairs(device == "cpu" and cases or { { 70, 140, 5, false } }) do
      local queries, keys, window, causal = table.unpack(case)
      local q, k, v = oa.randN { 1, 2, queries, 17 }, oa.randN { 1, 1, keys, 17 }, oa.randN { 1, 1, keys, 19 }
      local dy = oa.randN { 1, 2, queries, 19 }
      local band = (oa.arange(keys) - oa.arange(queries):unsqueeze(1) + queries - keys):abs():lt(window)
      local expected = outcomes(with { mask = band, causal = causal }, dy, q, k, v)
      local windowed = with { window = window, causal = causal }
      assertAllClose(expected, outcomes(windowed, dy, q, k, v), 1e-5)
      local unseen = oa.arange(keys):le(keys - queries - window):unsqueeze(1)
      assertAllClose(expected, outcomes(windowed, dy, q, oa.where(unseen, 0 / 0, k), oa.where(unseen, 0 / 0, v)), 1e-4)
    end
  end)

  it("drops weights as oa.dropout does, and still hides padding that is NaN", function()
    local q, k, v = oa.randN { 2, 2, 3, 5 }, oa.randN { 2, 1, 6, 5 }, oa.randN { 2, 1, 6, 3 }
    local dy = oa.randN { 2, 2, 3, 3 }
    local padding = oa.arange(6):ge(oa.matrix({ { 5 }, { 0 } }, "i32"))
    local lead = oa.arange(6) - oa.arange(3):unsqueeze(1) - 3
    local seen = lead:le(0) & lead:gt(-3) & padding:reshape({ 2, 1, 1, 6 }):eq(0)
    oa.setRngSeed(2)
    local expected = outcomes(function(queries, keys, values)
      local weights = oa.softmaxScaledMasked(oa.matmul(queries, keys:transpose(2, 3)), seen, 0.5)
      return oa.matmul(oa.dropout(weights, 0.25), values)
    end, dy, q, k, v)
    local spoiled = padding:reshape { 2, 1, 6, 1 }
    k, v = oa.where(spoiled, 0 / 0, k), oa.where(spoiled, 0 / 0, v)
    oa.setRngSeed(2)
    local dropping = with { dropout = 0.25, keyPadding = padding, causal = true, window = 3, scale = 0.5 }
    assertAllClose(expected, outcomes(dropping, dy, q, k, v), 1e-5)
  end)

  it("draws anew at each replay, as eager calls do", function()
    local x = oa.randN { 1, 2, 5, 3 }
    local function attend(heads) return oa.attention(heads, heads, heads, { dropout = 0.5 }) end
    local function draws(step)
      oa.setRngSeed(2)
      local results = {}
      for call = 1, 4 do results[call] = step(x):toTable() end
      return results
    end
    local eager = draws(attend)
    assert.same(eager, draws(oa.capture(attend)))
    assert.are_not.same(eager[3], eager[4])
  end)
end)

describe("each derivative up to the third", function()
  for _, dropout in ipairs { 0, 0.3 } do
    it("through rope and attention to itself is the slope of the one before, at a dropout of " .. dropout, function()
      oa.setRngSeed(1)
      local start, direction = oa.randN({ 1, 2, 3, 4 }, "f64"), oa.randN({ 1, 2, 3, 4 }, "f64")
      local function derivative(order, shift)
        oa.setRngSeed(2)
        local x = (start + direction * shift):requiresGrad(true)
        local turned = oa.rope(x, 2)
        local y = oa.attention(turned, turned, x, { causal = true, window = 2, dropout = dropout }):sin():sum()
        for _ = 1, order do y = oa.sum(oa.grad(y, { x }, { createGraph = true })[1] * direction) end
        return y:scalar()
      end
      for order = 1, 3 do
        assertClose((derivative(order - 1, 1e-5) - derivative(order - 1, -1e-5)) / 2e-5, derivative(order, 0), 1e-6)
      end
    end)
  end
end)
