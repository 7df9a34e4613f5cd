-- Kernels that take a long axis in several passes must give what they give in one.
local oa = require "oa"
local support = require "spec.support"

local function assertSame(expected, actual) assert.is_true(expected:copyToHost() == actual:copyToHost()) end

describe("along a long axis on the CPU,", function()
  before_each(function() oa.setRngSeed(1) end)

  it("sort is stable, and topK is its start", function()
    for _, length in ipairs { 4097, 3 * 4096, 140001 } do
      local x = (oa.rand { 2, length } * 1000):floor()
      local sorted = x:sort()
      local keys = sorted.values:cast("f64") * length + sorted.indices:cast("f64")
      assert.is_true((keys:slice(1, 0, length - 1) - keys:slice(1, 1, length)):max():scalar() < 0)
      assertSame(sorted.values, oa.gatherAlong(x, sorted.indices, 1))
      for _, count in ipairs { 3, 300, 4097 } do
        assertSame(sorted.indices:slice(1, 0, count), (-x):topK(count).indices)
      end
    end
  end)

  it("cumsum carries its sums", function()
    for _, columns in ipairs { 1, 3 } do
      local counts = oa.arange(70001):cast("f32"):reshape { 1, -1, 1 } + oa.ones { 2, 1, columns }
      assertSame(counts, oa.ones(counts:shape()):cumsum(1))
    end
  end)

  it("scatter adds every element", function()
    local bins = (oa.arange(70000) % 7):reshape { -1, 1 }
    local sums = oa.scatterAlong(oa.zeros { 7, 1 }, bins, oa.ones { 70000, 1 }, 0, "add")
    assertSame(oa.ones { 7, 1 } * 10000, sums)
  end)

  it("a convolution's weight gradient is the sum over its batch", function()
    local x, dy, w = oa.rand { 40, 32, 16, 16 }, oa.rand { 40, 96, 16, 16 }, oa.zeros { 96, 32, 3, 3 }
    local expected = w
    for first = 0, 39, 8 do
      local part = oa.conv2dBwdWeight(x:slice(0, first, first + 8), dy:slice(0, first, first + 8), w, 1, 1)
      expected = expected + part.dWeight
    end
    support.assertClose(expected, oa.conv2dBwdWeight(x, dy, w, 1, 1).dWeight)
  end)

  it("attention and its gradients are those of the formula", function()
    for _, queries in ipairs { 1, 600 } do
      local q, k, v = oa.randN { 1, 4, queries, 64 }, oa.randN { 1, 2, 700, 64 }, oa.randN { 1, 2, 700, 64 }
      local mask, weights = oa.randN { 1, 4, queries, 700 }, oa.randN(q:shape())
      local ahead = oa.arange(700) - oa.arange(queries):reshape { -1, 1 } - (700 - queries)
      local causalMask = mask - ahead:cast("f32"):relu() * 1e4
      local function outcomes(attend)
        local inputs = { q:detach():requiresGrad(true), k:detach():requiresGrad(true), v:detach():requiresGrad(true) }
        local y = attend(table.unpack(inputs))
        oa.sum(y * weights):backward()
        return { y:detach(), inputs[1]:grad(), inputs[2]:grad(), inputs[3]:grad() }
      end
      local expected = outcomes(function(x, keys, values)
        local scores = oa.bmmNt(x:reshape { 1, 2, -1, 64 }, keys) / 8 + causalMask:reshape { 1, 2, -1, 700 }
        return scores:softmax():matmul(values):reshape(x:shape())
      end)
      local actual = outcomes(function(x, keys, values)
        return oa.attention(x, keys, values, { mask = mask, causal = true })
      end)
      for i, m in ipairs(expected) do assert.is_true((actual[i] - m):abs():max():scalar() < 1e-5) end
    end
  end)

  it("a GRU goes on from where it was", function()
    local gru, x = oa.nn.GRU(4, 64), oa.randN { 2, 240, 4 }:requiresGrad(true)
    local function gradientInPieces(length)
      local total, state = 0, nil
      for first = 0, 239, length do
        local y
        y, state = gru(x:slice(1, first, first + length), state)
        total = total + y:sum()
      end
      x:zeroGrad()
      total:backward()
      return x:grad()
    end
    support.assertClose(gradientInPieces(40), gradientInPieces(240))
  end)
end)
