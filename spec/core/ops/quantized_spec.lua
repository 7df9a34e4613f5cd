local oa = require "oa"
local native = require "oa.native"
local support = require "spec.core.support"

local assertClose, assertFails = support.assertClose, support.assertFails
local reference = oa.load("spec/fixtures/quantized.safetensors")

---Values that rounding to 8 bits a block leaves as they are, so that their products are those of f32.
local function eightBitValues(shape)
  return oa.randN(shape):quantize("q8"):dequantize()
end

support.onEveryDevice("quantized weights", function(device)
  before_each(function() oa.setRngSeed(1) end)

  for _, format in ipairs { "q8", "q4" } do
    it(format .. " has the blocks and values of the gguf package", function()
      local q = oa.quantize(reference.values:to(device), format)
      assert.same(reference[format]:toTable(), native.quantizedBlocks(q):toTable())
      assert.same(reference[format .. ".decoded"]:toTable(), oa.dequantize(q):toTable())
    end)

    it(format .. " pads each row of any view with zeros, at any rank", function()
      local m = oa.randN { 45, 2, 3 }:permute { 2, 1, 0 }
      local q, padded = m:quantize(format), m:pad { 0, 0, { 0, 19 } }:quantize(format)
      assert.same({ 3, 2, 45 }, q:shape())
      assert.same(native.quantizedBlocks(padded):toTable(), native.quantizedBlocks(q):toTable())
      assert.same(padded:dequantize():slice(2, 0, 45):toTable(), q:dequantize():toTable())
      assert.same({ 0, 5 }, oa.zeros { 0, 5 }:quantize(format):dequantize():shape())
    end)

    it(format .. " multiplies and passes the gradient as its values do", function()
      for _, weights in ipairs { { 1, 1 }, { 37, 64 }, { 70, 333 } } do
        local q = oa.randN(weights):quantize(format)
        local w, width = q:dequantize(), weights[2]
        local shapes = { { width }, { 0, width }, { 2, width }, { 7, width }, { 4, 8, width }, { 3, 15, width } }
        for _, shape in ipairs(shapes) do
          local x = eightBitValues(shape):flip():copy():flip():requiresGrad(true)
          local y = oa.matMulNt(x, q)
          assertClose(oa.matMulNt(x, w), y, 1e-4)
          local dy = oa.randN(y:shape())
          oa.sum(y * dy):backward()
          assertClose(oa.linearDataBwd(dy, w), x:grad(), 1e-4)
        end
      end
    end)

    it(format .. " multiplies long rows that start anywhere", function()
      local q, x = oa.randN { 3, 8256 }:quantize(format), eightBitValues { 8256 }:pad { { 1, 0 } }[{ { 1 } }]
      assertClose((q:dequantize() * x):reduceSum(1), oa.matMulNt(x, q), 1e-4)
    end)

    it(format .. " multiplies any values within the bound for rounding x", function()
      local q = oa.randN { 21, 96 }:quantize(format)
      local w = q:dequantize()
      for _, magnitude in ipairs { 1e-38, 1e-6, 1, 1e20 } do
        local blocks = (oa.randN { 5, 3, 32 } * 2):exp() * oa.randN { 5, 3, 32 } * magnitude
        local slack = (blocks:abs():reduceMax(2):reshape { 5, 3, 1 } / 225 + 4e-6 + oa.zeros { 32 }):reshape { 5, 96 }
        local x = blocks:reshape { 5, 96 }
        local excess = (oa.matMulNt(x, q) - oa.matMulNt(x, w)):abs() - oa.matMulNt(slack, w:abs())
        assert.is_true(excess:max():scalar() <= 0)
      end
    end)

    it(format .. " lets a NaN or an infinity spoil its own row alone", function()
      local q = oa.randN { 9, 64 }:quantize(format)
      for _, rows in ipairs { 2, 5 } do
        for _, value in ipairs { 0 / 0, math.huge } do
          local x = oa.ones { rows, 64 }
          x[{ 1, 40 }] = value
          for row, results in ipairs(oa.matMulNt(x, q):toTable()) do
            for _, result in ipairs(results) do assert.equal(row ~= 2, result - result == 0) end
          end
        end
      end
    end)

    it(format .. " gives rows by their indices", function()
      local q, ids = oa.randN { 9, 45 }:quantize(format), oa.matrix({ { 8, 0 }, { 3, 8 } }, "i32")
      assert.same(oa.gather(q:dequantize(), ids):toTable(), oa.gather(q, ids):toTable())
      assert.same({ 0, 45 }, oa.gather(q, oa.zeros({ 0 }, "i32")):shape())
      assertFails(function()
        oa.gather(q, ids + 1)
        oa.sync()
      end, "gather", "9 is outside [0, 9)")
    end)

    it(format .. " refuses what a block cannot hold", function()
      for _, value in ipairs { 0 / 0, math.huge, -1e7 } do
        local m = oa.ones { 300, 64 }
        m[{ 299, 40 }] = value
        assertFails(function()
          oa.quantize(m, format)
          oa.sync()
        end, "quantize", "cannot be quantized")
      end
    end)
  end

  it("encodes values whose scale has no inverse as zeros", function()
    assert.same({ 0, 0 }, oa.matrix { 1e-39, -1e-40 }:quantize("q8"):dequantize():toTable())
    assert.same({ 0, 0 }, oa.matrix { 1e-39, -1e-40 }:quantize("q4"):dequantize():toTable())
  end)

  it("describes itself, moves, and is released like a matrix", function()
    local m = oa.randN { 2, 40 }
    local q = m:quantize("q4")
    assert.equal("quantized weights q4 [2, 40] on " .. device, tostring(q))
    assert.is_false(oa.isMatrix(q))
    assert.same(q:dequantize():toTable(), q:to("cpu"):dequantize():toTable())
    assert.same(q:dequantize():toTable(), q:to("cpu"):to(device):dequantize():toTable())
    oa.scope(function() q = m:quantize("q8") end)
    assertFails(function() oa.dequantize(q) end, "released")
  end)
end)

describe("quantized weights", function()
  it("are multiplied in slabs when they are large", function()
    oa.setRngSeed(1)
    local q = oa.randN { 4200, 1000 }:quantize("q8")
    local w, x, dy = q:dequantize(), eightBitValues { 33, 1000 }:requiresGrad(true), oa.randN { 33, 4200 }
    local y = oa.matMulNt(x, q)
    oa.sum(y * dy):backward()
    assert.is_true((y - oa.matMulNt(x, w)):abs():max():scalar() < 1e-3)
    assert.is_true((x:grad() - oa.linearDataBwd(dy, w)):abs():max():scalar() < 1e-3)
  end)

  it("give a row the same bits on the CPU, alone or among any others", function()
    for _, format in ipairs { "q8", "q4" } do
      local q, x = oa.randN { 27, 1500 }:quantize(format), oa.randN { 171, 1500 }
      local together = oa.matMulNt(x, q)
      for first = 0, 168, 3 do
        for _, rows in ipairs { { first, first + 1 }, { first + 1, first + 3 } } do
          assert.same(together[{ rows }]:toTable(), oa.matMulNt(x[{ rows }], q):toTable())
        end
      end
    end
  end)

  it("refuse bad arguments", function()
    local m = oa.ones { 2, 32 }
    local q = m:quantize("q8")
    assertFails(function() m:quantize("q5") end, "quantize: format must be 'q8' or 'q4', got 'q5'")
    assertFails(function() m:cast("f16"):quantize("q8") end, "quantize: m must be f32")
    assertFails(function() oa.ones { 2, 0 }:quantize("q8") end, "quantize: the width of m")
    assertFails(function() oa.gather(m[0]:quantize("q8"), oa.zeros({ 1 }, "i32")) end, "gather: ", "rank 2")
    assertFails(function() oa.dequantize(m) end, "dequantize: q must be the result of quantize")
    assertFails(function() oa.matMulNt(m:cast("f64"), q) end, "matMulNt: x must be f32")
    assertFails(function() oa.matMulNt(oa.ones { 2, 31 }, q) end, "matMulNt: ", "[2, 31]", "[2, 32]")
    assertFails(function() oa.matMulNt(m, oa.ones { 32 }:quantize("q8")) end, "matMulNt: w must have rank 2")
  end)

  it("are opaque to everything else", function()
    local m = oa.ones { 2, 32 }
    local q = m:quantize("q8")
    for _, misuse in ipairs {
      function() return q + 1 end,
      function() return q[0] end,
      function() q[0] = 1 end,
      function() return oa.matMulNt(q, m) end,
      function() return oa.linear(m, q) end,
      function() return oa.concat { m, q } end,
      function() return oa.map(math.abs, q) end,
      function() return q:toTable() end,
      function() return q:at(0, 0) end,
      function() return q:requiresGrad(true) end,
      function() return oa.serialize { q = q } end,
    } do
      assertFails(misuse, "q8 weights [2, 32]")
    end
  end)
end)
