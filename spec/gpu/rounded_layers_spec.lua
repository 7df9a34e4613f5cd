-- Attention where it may round its factors to f16. Every device must meet these bounds; only one
-- with tensor cores comes near them.
local oa = require "oa"

local BOUND = 3e-3

local function attend(q, k, v) return oa.attention(q, k, v, { causal = true }) end

---The result of `fn` and its gradients for `dy`, as f64 on the CPU.
local function outcomes(device, dtype, fn, dy, ...)
  local inputs = {}
  for i, x in ipairs { ... } do inputs[i] = x:cast(dtype):to(device):detach():requiresGrad(true) end
  local y = fn(table.unpack(inputs))
  y:backward { gradient = dy:cast(dtype):to(device) }
  local all = { y:detach() }
  for i, x in ipairs(inputs) do all[i + 1] = x:grad() end
  for i, m in ipairs(all) do all[i] = m:to("cpu"):cast("f64") end
  return all
end

---The largest error of any of them, relative to the largest element of its matrix.
local function worstError(expected, actual)
  local errors = {}
  for i, wanted in ipairs(expected) do errors[i] = (actual[i] - wanted):abs():max() / wanted:abs():max() end
  return oa.concat(errors, 0):max():scalar()
end

for _, device in ipairs { table.unpack(oa.devices(), 2) } do
  describe("layers of rounded factors on " .. device.name, function()
    local hasTensorCores = device.description:find "tensor cores" ~= nil
    local q, k, v, dout

    before_each(function()
      oa.setRngSeed(1)
      oa.setMatmulPrecision "f16"
      q, k, v = oa.randN { 1, 2, 70, 33 }, oa.randN { 1, 1, 75, 33 }, oa.randN { 1, 1, 75, 67 }
      dout = oa.randN { 1, 2, 70, 67 }
    end)
    after_each(function() oa.setMatmulPrecision "f32" end)

    local function errorOf(...) return worstError(outcomes("cpu", "f64", ...), outcomes(device.name, "f32", ...)) end

    it("round exactly where the device has tensor cores and the setting allows it", function()
      local miss = errorOf(attend, dout, q, k, v)
      assert.is_true(miss < BOUND)
      assert.equal(hasTensorCores, miss > 1e-5)
      oa.setMatmulPrecision "f32"
      assert.is_true(errorOf(attend, dout, q, k, v) < 1e-5)
    end)

    it("keep values far outside the range of f16", function()
      assert.is_true(errorOf(attend, dout * 1e-20, q * 1e12, k * 1e-12, v * 1e9) < BOUND)
    end)

    it("hide a key that is huge or NaN", function()
      local function masked(queries, keys, values)
        return oa.attention(queries, keys, values, { mask = oa.arange(75):lt(74):to(queries:device()) })
      end
      local expected, last = outcomes("cpu", "f64", masked, dout, q, k, v), oa.arange(75):eq(74):unsqueeze(1)
      for _, poison in ipairs { 1e30, 0 / 0 } do
        local actual =
          outcomes(device.name, "f32", masked, dout, q, oa.where(last, poison, k), oa.where(last, poison, v))
        assert.is_true(worstError(expected, actual) < BOUND)
      end
    end)

    it("take f16 operands whatever the setting", function()
      oa.setMatmulPrecision "f32"
      dout, q, k, v = dout:cast "f16", q:cast "f16", k:cast "f16", v:cast "f16"
      local expected = outcomes("cpu", "f64", attend, dout, q, k, v)
      assert.is_true(worstError(expected, outcomes(device.name, "f16", attend, dout, q, k, v)) < BOUND)
    end)
  end)
end
