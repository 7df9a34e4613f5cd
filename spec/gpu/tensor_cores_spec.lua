local oa = require "oa"
local support = require "spec.support"

local function relativeError(expected, actual)
  return (actual:to("cpu"):cast("f64") - expected):abs():max():scalar() / expected:abs():max():scalar()
end

-- Every device must meet these bounds; only one with tensor cores comes near them.
for _, device in ipairs(oa.devices()) do
  describe("products of rounded operands on " .. device.name, function()
    before_each(function()
      oa.setRngSeed(1)
      oa.setMatmulPrecision "f16"
    end)
    after_each(function() oa.setMatmulPrecision "f32" end)

    local function productError(a, b, transposeA, transposeB)
      local function place(m, transposed)
        if not transposed then return m:to(device.name) end
        local order = #m:shape() == 2 and { 1, 0 } or { 0, 2, 1 }
        return m:transpose():to(device.name):permute(order)
      end
      return relativeError(a:cast("f64"):matmul(b:cast("f64")), place(a, transposeA):matmul(place(b, transposeB)))
    end

    for _, dtype in ipairs { "f32", "f16", "bf16" } do
      it("holds for " .. dtype .. " in every layout, across tile edges and splits", function()
        local bound = dtype == "bf16" and 5e-3 or 1e-3
        for _, size in ipairs { { 33, 47, 65 }, { 132, 64, 36 }, { 32, 600, 40 } } do
          local a, b = oa.randN({ size[1], size[2] }, dtype), oa.randN({ size[2], size[3] }, dtype)
          assert.is_true(productError(a, b, false, true) < bound)
          assert.is_true(productError(a, b, true, false) < bound)
        end
        assert.is_true(productError(oa.randN({ 3, 33, 40 }, dtype), oa.randN({ 3, 40, 35 }, dtype)) < bound)
      end)
    end

    it("keeps values far outside the range of f16", function()
      for _, scales in ipairs { { 1e-12, 1e-9 }, { 1e12, 1e9 }, { 1e-25, 1e25 } } do
        assert.is_true(productError(oa.randN { 40, 64 } * scales[1], oa.randN { 64, 40 } * scales[2]) < 1e-3)
      end
    end)

    local function product(a, b) return oa.matMulNt(a:to(device.name), b:to(device.name)):to "cpu" end

    it("follows values that grow or shrink along the depth", function()
      local growth = (oa.arange(120):cast "f32" - 60):exp()
      for _, ramp in ipairs { growth, growth:flip(), growth ^ 0.05 } do
        assert.is_true(productError(oa.randN { 40, 120 } * ramp, oa.randN { 120, 40 }, false, true) < 1e-3)
      end
    end)

    it("keeps a result that fits, from operands at both ends of the range", function()
      assert.is_true(productError(oa.randN { 40, 64 } * 1e37, oa.randN { 64, 40 } * 1e-30, false, true) < 1e-3)
    end)

    it("confines an infinity and a NaN to their rows", function()
      local a, b = oa.randN { 40, 96 }, oa.randN { 40, 96 }:abs() + 1
      a[{ 0, 3 }], a[{ 1, 70 }], a[{ 2, 90 }] = math.huge, 0 / 0, 100
      local y = product(a, b)
      assert.equal(math.huge, y[0]:min():scalar())
      assert.is_true(y:at(1, 7) ~= y:at(1, 7))
      assert.is_true(relativeError(oa.matMulNt(a:slice(0, 2, 40), b):cast "f64", y:slice(0, 2, 40)) < 1e-3)
    end)

    it("ignores what lies beside a view", function()
      local wide = oa.randN { 37, 40 }
      wide[{ {}, { 37, 40 } }] = 1e30
      local view, placed = wide:slice(1, 0, 37):cast "f64", wide:to(device.name):slice(1, 0, 37)
      assert.is_true(relativeError(oa.matMulNt(view, view), oa.matMulNt(placed, placed)) < 1e-3)
      assert.is_true(relativeError(view:transpose():matmul(view), placed:permute { 1, 0 }:matmul(placed)) < 1e-3)
    end)

    it("keeps subnormal f16 operands", function()
      local a, b = oa.randN { 40, 64 } * 1e-5, oa.randN { 64, 40 } * 100
      assert.is_true(productError(a:cast "f16", b:cast "f16") < 1e-3)
    end)

    it("adds the bias and applies the activation", function()
      local x, weight, bias = oa.randN { 70, 48 }, oa.randN { 36, 48 }, oa.randN { 36 }
      local expected = oa.linearRelu(x:cast("f64"), weight:cast("f64"), bias:cast("f64"))
      local actual = oa.linearRelu(x:to(device.name), weight:to(device.name), bias:to(device.name))
      assert.is_true(relativeError(expected, actual) < 1e-3)
    end)

    it("rounds exactly where the device has tensor cores and the setting allows it", function()
      local a, b = oa.randN { 64, 64 }, oa.randN { 64, 64 }
      assert.equal(device.description:find "tensor cores" ~= nil, productError(a, b) > 1e-5)
      oa.setMatmulPrecision "f32"
      assert.is_true(productError(a, b) < 1e-5)
    end)
  end)
end

describe("oa.setMatmulPrecision", function()
  it("names the choices", function()
    support.assertFails(function() oa.setMatmulPrecision "high" end, "setMatmulPrecision", "'f32' or 'f16'", "'high'")
  end)
end)
