-- A result that fits its dtype does not overflow on the way, one that does not is refused, and ranges keep their ends.
local oa = require "oa"
local support = require "spec.core.support"

local assertFails, assertClose = support.assertFails, support.assertClose

local function assertNear(expected, m)
  for _, value in ipairs(m:read {}) do assertClose(1, value / expected) end
end

support.onEveryDevice("a reduction", function(device)
  it("gives a mean that fits", function()
    for _, shape in ipairs { { 1000 }, { 40001 }, { 300, 70 }, { 9, 5, 11 } } do
      local x = oa.full(shape, -3e38)
      assertNear(-3e38, x:mean())
      assertNear(-3e38, x:reduceMean(0))
      assertNear(-3e38, x:reduceMean(#shape == 3 and { 0, 2 } or -1))
    end
    assertNear(1e36, oa.full({ 1000 }, 1e36):mean())
    assertNear(1e-36, oa.full({ 40001 }, 1e-36):mean())
    assertNear(2 ^ 127, oa.full({ 1000 }, 2 ^ 127, "bf16"):mean())
    assertNear(1e36, oa.l1Loss(oa.full({ 1000 }, 1e36), oa.zeros { 1000 }))
    assertNear(3e38, oa.crossEntropy(oa.matrix { { 0, -3e38 }, { 0, -3e38 } }, oa.ones({ 2 }, "i32")))
    if device == "cpu" then assertNear(1e308, oa.full({ 1000 }, 1e308, "f64"):mean()) end
  end)

  it("gives a sum that fits, and keeps true infinities and NaNs", function()
    assertNear(2 ^ 127, oa.concat({ oa.full({ 20001 }, 2 ^ 127), oa.full({ 20000 }, -2 ^ 127) }):sum())
    local rows = oa.matrix { { 3e38, 3e38 }, { -math.huge, 1 }, { math.huge, -math.huge }, { 0 / 0, 1 } }
    assertClose({ math.huge, -math.huge, 0 / 0, 0 / 0 }, rows:reduceSum(1))
  end)

  it("gives a product that fits", function()
    local large, small = oa.full({ 10000 }, 2 ^ 100), oa.full({ 10000 }, 2 ^ -100)
    assertNear(-3, oa.concat({ large, small, oa.matrix { -3 } }):reduceProd())
    assertNear(1, oa.stack({ small, large }):reshape({ 2, 2, 5000 }):reduceProd { 0, 2 })
    assertClose({ math.huge, 0, 0 }, oa.stack({ large, small, large * oa.arange(10000) }):reduceProd(1))
    assertClose({ 0 / 0 }, oa.matrix({ math.huge, 0 }):reduceProd())
  end)

  it("of integers is refused where i32 would wrap", function()
    local pixels = oa.full({ 8421505 }, 255, "u8")
    assertFails(function() pixels:sum():scalar() end, "sum", "does not fit i32", "'i64'")
    assert.equal(2147483520, pixels[{ { 1 } }]:sum():scalar())
    assertFails(function() oa.arange(1, 14):reduceProd():scalar() end, "reduceProd", "does not fit i32")
    assert.equal(479001600, oa.arange(1, 13):reduceProd():scalar())
    assert.equal(0, oa.arange(100):flip():reduceProd():scalar())
    local edges = { 0x7fffffff, -0x80000000, -0x7fffffff, 0x7fffffff }
    assert.same({ 0x7fffffff, -1, -0x80000000, -1 }, oa.matrix(edges, "i32"):cumsum(0):toTable())
    for _, terms in ipairs { { 1 << 30, 1 << 30 }, { 0x7fffffff, 1, -5 }, { -0x80000000, -1, 5 } } do
      assertFails(function() oa.matrix(terms, "i32"):cumsum(0):toTable() end, "cumsum", "does not fit i32")
    end
  end)
end)

support.onEveryDevice("a product", function()
  it("of halves keeps a factor that their dtype cannot hold", function()
    local x = oa.full({ 1, 1 }, 2 ^ 14, "f16")
    assertClose({ { 0.25 } }, oa.gemm(x, x, nil, 2 ^ -30))
  end)

  it("takes a long sum in pieces, whatever its shape", function()
    local length = (1 << 17) + 5
    local x = oa.arange(length) % 3 * 1.0
    local rows, squares = x:expand { 5, length }:copy(), (x * x):sum():scalar()
    assertClose({ squares }, x:matmul(x), 0)
    assertClose(oa.full({ 5, 5 }, squares + 1), oa.linear(rows, rows, oa.ones { 5 }), 0)
    local weights, offsets = rows[{ { 0, 2 } }]:reshape { 2, 1, length }, oa.matrix({ 0, 2, 5 }, "i32")
    assertClose(oa.full({ 5, 1 }, squares + 1), oa.groupedLinearM(rows, weights, oa.ones { 2, 1 }, offsets), 0)
  end)
end)

support.onEveryDevice("the upper end", function()
  it("of linspace is its stop", function()
    for count = 2, 40 do
      assert.equal(0, oa.linspace(0.1, 0, count):at(-1))
    end
  end)

  it("of uniform draws is never reached", function()
    for _, dtype in ipairs { "f16", "bf16", "f32" } do
      local like = oa.empty({ 30000 }, dtype)
      assert.is_true(oa.rand({ 30000 }, dtype):max():scalar() < 1)
      for _, range in ipairs { { -1, 0 }, { -3, -2 }, { 1 << 23, (1 << 23) + 2 } } do
        local draws = oa.philoxUniform(like, range[1], range[2])
        assert.is_true(draws:max():scalar() < range[2])
      end
      assert.equal(2, oa.philoxUniform(like, 2, 2):max():scalar())
    end
  end)
end)

describe("linspace", function()
  it("spans the whole range of f64", function()
    assert.same({ -1e308, 0, 1e308 }, oa.linspace(-1e308, 1e308, 3, true, "f64"):toTable())
  end)
end)
