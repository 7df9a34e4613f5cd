-- The layers' paths that the operator cases are too small for.
local oa = require "oa"
local vulkan = require "spec.gpu.support"

vulkan.describe(require "busted", "On Vulkan,", function()
  before_each(function()
    oa.setDevice "vulkan"
    oa.setRngSeed(1)
  end)
  after_each(function() oa.setDevice "cpu" end)

  it("results that several workgroups make are right, also when they go in several dispatches", function()
    assert.equal("22 compared\n", vulkan.run("reverse,groups=5", "spec/gpu/agreement.lua pieces"))
  end)

  it("attention's gradients are right on a device with few registers", function()
    assert.equal("1 compared\n", vulkan.run("reverse,registers=128", "spec/gpu/agreement.lua attention"))
  end)

  local function countDispatches(fn, ...) return oa.profile(fn, ...).dispatches end

  it("a long sum, a norm's gradients and attention to a long cache each take one dispatch", function()
    local x, weight, cache = oa.randN { 1100, 36 }, oa.randN { 36 }, oa.randN { 1, 1, 700, 8 }
    assert.equal(1, countDispatches(oa.sum, x, 0))
    assert.equal(1, countDispatches(oa.rmsNormBwd, x, weight, x))
    assert.equal(1, countDispatches(oa.attention, oa.randN { 1, 3, 1, 8 }, cache, cache))
  end)

  it("a replay fuses what follows a convolution or a norm's gradient, with the same bits", function()
    local images, filters, x = oa.randN { 1, 40, 5, 5 }, oa.randN { 5, 40, 3, 3 }, oa.randN { 70, 36 }
    local weight, residual = oa.randN { 36 }, oa.randN { 1, 5, 5, 5 }
    local function convolve() return (oa.conv2d(images, filters, nil, 1, 1) + residual):relu() end
    local function differentiate() return oa.rmsNormBwd(x, weight, x).dX + x end
    for _, step in ipairs { convolve, differentiate } do
      local captured = oa.capture(step)
      captured()
      captured()
      assert.same(step():toTable(), captured():toTable())
      assert.equal(1, countDispatches(captured))
    end
  end)
end)
