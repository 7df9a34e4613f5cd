-- The ways of multiplying that the operator cases are too small for. The launcher chooses by the device's cores.
local vulkan = require "spec.gpu.support"

local PRELUDE = [[
  oa.setRngSeed(1)
  local function draw(rows, columns, transposed)
    return transposed and oa.randN { columns, rows }:permute { 1, 0 } or oa.randN { rows, columns }
  end
  local function exact(m) return m:to "cpu":cast "f64" end
  local function check(a, b, bound)
    local expected = exact(a):matmul(exact(b))
    local error = (exact(a:matmul(b)) - expected):abs():max():scalar() / expected:abs():max():scalar()
    assert(error < (bound or 1e-5), error)
  end
]]

local function assertRuns(switches, code)
  assert.equal("done\n", vulkan.runLua(switches, PRELUDE .. code .. ' print "done"'))
end

vulkan.describe(require "busted", "a product on Vulkan", function()
  it("agrees with the CPU in large and middling tiles, across their edges and splits", function()
    assertRuns("reverse,cores=2", [[
      check(draw(252, 44), draw(44, 244, true))
      check(draw(124, 1100), draw(1100, 120, true))
      check(draw(251, 37, true), draw(37, 245))
      check(draw(60, 44), draw(44, 260, true))
    ]])
  end)

  it("agrees with the CPU as dot products", function()
    assertRuns("reverse", [[
      check(draw(12, 1000, true), draw(1000, 20))
      check(draw(7, 40004), draw(40004, 5, true))
      check(draw(3, 20011), draw(20011, 2, true))
      local subnormal = (draw(37, 264) * 1e-5):cast "f16":permute { 1, 0 }
      check((draw(1, 264) * 100):cast "f16", subnormal, 1e-3)
    ]])
  end)
end)
