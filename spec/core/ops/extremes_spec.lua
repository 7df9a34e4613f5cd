-- Infinities, NaNs and huge values, where a kernel's choice of method must not show.
local oa = require "oa"
local support = require "spec.core.support"

describe("on the CPU,", function()
  before_each(function() oa.setRngSeed(1) end)

  it("an alpha of 0 keeps the NaNs of a product of any size", function()
    for _, dtype in ipairs { "f32", "f64" } do
      for _, size in ipairs { 8, 192 } do
        local a = oa.full({ size, size }, 0 / 0, dtype)
        assert.equal(1, oa.gemm(a, a, oa.ones({ 1 }, dtype), 0):isnan():reduceMin():scalar())
      end
    end
  end)

  it("Adam without decay leaves a logit of -inf as it is", function()
    for _, Optimizer in ipairs { oa.optim.Adam, oa.optim.AdamW } do
      local logits = oa.nn.parameter(oa.matrix { { 1, -math.huge, 2 } })
      local optimizer = Optimizer({ logits }, { lr = 0.5, weightDecay = 0 })
      oa.crossEntropy(logits, oa.matrix({ 0 }, "i32")):backward()
      optimizer:step()
      support.assertClose({ { 1.5, -math.huge, 1.5 } }, logits)
    end
  end)

  -- Each query's weights sum to 1, and so does its share of the values' gradient.
  it("attention's gradient has the forward pass's weights, however large the scores", function()
    for dtype, spread in pairs { f32 = 1e4, f64 = 1e9 } do
      for _, queries in ipairs { 1, 4, 5, 243 } do
        for _, heads in ipairs { 1, 2, 5 } do
          local q, k = oa.randN({ 1, heads, queries, 21 }, dtype), oa.randN({ 1, 1, 37, 21 }, dtype)
          local v = oa.randN(k:shape(), dtype):requiresGrad(true)
          oa.attention(q * spread, k * spread, v):sum():backward()
          support.assertClose(heads * queries * 21, v:grad():sum():scalar())
        end
      end
    end
  end)
end)

support.onEveryDevice("extreme operands", function()
  it("idiv finds the last whole step of a quotient that fills the mantissa", function()
    local a = oa.matrix { 1192974.375, -1374491.375, 2777819.25, -2545947.5 }
    local b = oa.matrix { -0.16067442297935486, 0.19167473912239075, 0.17386944591999054, -0.1733425259590149 }
    assert.same({ -7424794, -7170958, 15976465, 14687379 }, oa.idiv(a, b):toTable())
  end)

  it("an index is checked also where its row has no elements", function()
    local rows, valid, invalid = oa.zeros { 3, 0 }, oa.matrix({ 2 }, "i32"), oa.matrix({ 3 }, "i32")
    for name, call in pairs {
      gather = function(indices) return oa.gather(rows, indices) end,
      gatherBwd = function(indices) return oa.gatherBwd(indices, oa.zeros { 1, 0 }, 3, 0) end,
    } do
      local function run(indices)
        call(indices)
        oa.sync()
      end
      run(valid)
      support.assertFails(function() run(invalid) end, name, "index 3 is outside [0, 3)")
    end
  end)
end)
