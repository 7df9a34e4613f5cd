-- The CPU's norms take rows in groups, and give a second pass only to those that lie far from 0.
local oa = require "oa"

local EPS = 1e-5

local function byFormula(x, weight, bias)
  local centered = x - x:reduceMean(-1, true)
  return centered / ((centered * centered):reduceMean(-1, true) + EPS):sqrt() * weight + bias
end

local function byKernel(x, weight, bias) return oa.layerNorm(x, weight, bias, EPS) end

local function outcomes(normalise, dtype, dy, ...)
  local inputs = {}
  for i, m in ipairs { ... } do inputs[i] = m:cast(dtype):detach():requiresGrad(true) end
  local y = normalise(table.unpack(inputs))
  return { y:detach(), table.unpack(oa.grad(y, inputs, { gradient = dy:cast(dtype) })) }
end

describe("layerNorm on the CPU", function()
  before_each(function() oa.setRngSeed(1) end)

  for _, width in ipairs { 7, 33, 301, 2053 } do
    local function rows()
      local distances = oa.matrix { 0, 0, 0.9, 0, 1.1, 30, 0, -1e4 }:gather((oa.arange(37) % 8):cast "i32")
      return oa.randN { 37, width } + distances:reshape { -1, 1 }
    end

    it(("is accurate in rows of %d, near and far"):format(width), function()
      local operands = { oa.randN { 37, width }, rows(), oa.randN { width }, oa.randN { width } }
      local actual = outcomes(byKernel, "f32", table.unpack(operands))
      for i, expected in ipairs(outcomes(byFormula, "f64", table.unpack(operands))) do
        local largest = expected:abs():max():scalar()
        assert.is_true((actual[i]:cast "f64" - expected):abs():max():scalar() < 1e-6 * largest)
      end
    end)

    it(("gives a row of %d the same bits among any others"):format(width), function()
      local x, weight = rows(), oa.randN { width }
      local all = byKernel(x, weight)
      for row = 0, 7 do assert.equal(all[row]:copyToHost(), byKernel(x[row], weight):copyToHost()) end
    end)
  end
end)
