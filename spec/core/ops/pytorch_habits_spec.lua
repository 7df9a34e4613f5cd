-- Calls that a user of PyTorch writes: each gives PyTorch's answer, or an error that says what to write.
local oa = require "oa"
local support = require "spec.core.support"

local assertClose, assertFails, M = support.assertClose, support.assertFails, oa.matrix

support.onEveryDevice("a call in PyTorch's style", function()
  it("never reads a named -1 as all axes", function()
    local x = M { { 1, 5 }, { 4, 2 } }
    for _, name in ipairs { "sum", "mean", "max", "min", "argmax" } do
      assertFails(function() oa[name](x, { dim = -1 }) end, "-1 may mean the last axis")
      assertFails(function() oa[name] { x = x, axis = -1 } end, "-1 may mean the last axis")
    end
    assertFails(function() oa.min(x, -1) end, "x:reduceMin(-1)")
    assertClose({ 12 }, oa.sum(x, -1))
    assertFails(function() x:mean { dim = 1, keepDims = true } end, "x:reduceMean")
    for _, rest in ipairs { { 1, true }, { { 0, 1 } }, { 1, { keepDims = true } }, { { dim = { 0, 1 } } } } do
      assertFails(function() x:sum(table.unpack(rest)) end, "x:reduceSum")
    end
  end)

  it("works", function()
    local a, b = M { 1, 2 }, M { 3, 4, 5 }
    assertClose({ 3.5, 4, 4.5 }, b:clamp { min = 3.5, max = 4.5 })
    assert.equal("bool", a:gt(1):clamp(a:gt(0), a:gt(0)):dtype())
    assertClose({ { 1, 1, 1 }, { 2, 2, 2 } }, oa.meshgrid(a, b)[1])
    assertClose({ { 1, 2 }, { 1, 2 }, { 1, 2 } }, oa.meshgrid(a, b, { indexing = "xy" })[1])
    assertClose({ 1 }, oa.arange(11):quantile(M { 0.1 }, { interpolation = "higher" }))
    assertClose({ -1.2, 1.2 }, oa.lerp(M { -3e38 }, M { 3e38 }, M { 0.3, 0.7 }) / 1e19 / 1e19)
  end)

  it("is refused in its own terms", function()
    local v = M { 0, 1, 0 }
    assertFails(function() oa.einsum("i,i", v, v:cast "i32") end, "operands[1] is f32 and operands[2] is i32")
    assertFails(function() oa.lerp(0, v, 0.5) end, "a must be a matrix, got 0")
    assertFails(function() oa.multinomial(v, 2):toTable() end, "fewer weights above 0 than count")
    assertFails(function() v:tile { 1 << 62 } end, "axis 0 of shape [3] grows too large")
    assertFails(function() oa.klDiv(v, v, "batchmean") end, "'batchMean'")
    assertFails(function() oa.ones({ 1, 1, 3, 3 }):pad({ 1, 1, 1, 1 }, { mode = "reflect" }) end, "{left, right}")
  end)

  it("names a choice exactly, or is told all of them", function()
    local v = M { 0, 1, 0 }
    for _, mode in ipairs { "edge", "", "reflect\0" } do
      assertFails(function() v:pad(1, { mode = mode }) end, "must be 'constant', 'reflect', 'replicate' or 'circular'")
    end
    assertFails(function() oa.mseLoss(v, v, "batchMean") end, "reduction must be 'mean', 'sum' or 'none', got")
  end)
end)
