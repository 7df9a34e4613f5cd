local oa = require "oa"
local support = require "spec.core.support"
local nn = oa.nn

local assertClose, assertFails = support.assertClose, support.assertFails

---Attention from products and a softmax, with each key head repeated for its group.
local function plainAttention(q, k, v, mask)
  local heads = oa.arange(q:size(1)) // (q:size(1) // k:size(1))
  local function repeated(x) return x:transpose(0, 1):gather(heads):transpose(0, 1) end
  return oa.matmul(oa.softmax(oa.matmul(q, repeated(k):transpose(2, 3)) / math.sqrt(q:size(3)) + mask), repeated(v))
end

local function gradientOf(values, fn)
  local mask = values:copy():requiresGrad(true)
  local y = fn(mask)
  oa.sum(y * oa.arange(y:size()):reshape(y:shape()):sin()):backward()
  return mask:grad()
end

support.onEveryDevice("an attention mask", function()
  it("gets PyTorch's gradient", function()
    local q, bias = oa.matrix({ 1, 2 }):reshape { 1, 1, 2, 1 }, oa.zeros({ 2, 2 }):requiresGrad(true)
    oa.attention(q, q, q, { mask = bias }):sum():backward()
    assertClose({ { -0.196612, 0.196612 }, { -0.104994, 0.104994 } }, bias:grad(), 1e-5)
  end)

  it("gets it when broadcast, with shared key heads, and beside causal and keyLength", function()
    local q, k, v = oa.randN { 2, 4, 3, 5 }, oa.randN { 2, 2, 6, 5 }, oa.randN { 2, 2, 6, 5 }
    local hide = -math.huge
    local causalOfFour = oa.matrix { { 0, 0, hide, hide, hide, hide }, { 0, 0, 0, hide, hide, hide },
      { 0, 0, 0, 0, hide, hide } }
    local spoiledK, spoiledV = k:copy(), v:copy()
    spoiledK[{ {}, {}, { 4 } }], spoiledV[{ {}, {}, { 4 } }] = 0 / 0, 0 / 0
    for _, shape in ipairs { { 6 }, { 4, 3, 6 }, { 2, 1, 1, 6 }, { 2, 4, 3, 6 } } do
      local values = oa.randN(shape)
      assertClose(gradientOf(values, function(mask) return plainAttention(q, k, v, mask) end),
        gradientOf(values, function(mask) return oa.attention(q, k, v, { mask = mask }) end), 1e-5)
      assertClose(gradientOf(values, function(mask) return plainAttention(q, k, v, mask + causalOfFour) end),
        gradientOf(values, function(mask)
          return oa.attention(q, spoiledK, spoiledV, { mask = mask, causal = true, keyLength = 4 })
        end), 1e-5)
    end
  end)

  it("gets it in softmaxScaledMasked, and through a block", function()
    local scores, values = oa.randN { 2, 3, 3 }, oa.randN { 3, 3 }
    assertClose(gradientOf(values, function(mask) return oa.softmax(scores * 0.5 + mask) end),
      gradientOf(values, function(mask) return oa.softmaxScaledMasked(scores, mask, 0.5) end), 1e-6)
    local block, x, step = nn.TransformerBlock(4, 2), oa.randN { 1, 3, 4 }, oa.randN { 3, 3 } * 0.01
    local function loss(mask) return block(x, { mask = mask }):sin():sum() end
    local bias = nn.parameter(values)
    loss(bias):backward()
    assertClose((loss(values + step) - loss(values - step)) / 2, oa.sum(bias:grad() * step), 1e-4)
  end)

  it("may be bool: true shows a key to the op, and hides it from the layer, as in PyTorch", function()
    local q, later = oa.randN { 1, 2, 3, 2 }, oa.matrix({ { 0, 1, 1 }, { 0, 0, 1 }, { 0, 0, 0 } }):gt(0)
    assertClose(oa.attention(q, q, q, { causal = true }), oa.attention(q, q, q, { mask = later:eq(0) }), 1e-6)
    assertClose({ 0.5, 0.5, 0 }, oa.softmaxScaledMasked(oa.ones { 3, 3 }, later:eq(0), 1)[1])
    local layer, x = nn.MultiheadAttention(4, 2), oa.randN { 2, 3, 4 }
    assertClose(layer(x, { causal = true }), layer(x, { mask = later }), 1e-6)
  end)

  it("may not be integers, which would be added to the scores", function()
    local q = oa.randN { 1, 1, 2, 2 }
    for _, dtype in ipairs { "u8", "i32" } do
      local mask = oa.ones({ 2, 2 }, dtype)
      assertFails(function() oa.attention(q, q, q, { mask = mask }) end, "true where a key is seen", "mask:ne(0)")
      assertFails(function() nn.MultiheadAttention(2, 1)(q[0], { mask = mask }) end, "hidden", "mask:eq(0)")
    end
  end)
end)
