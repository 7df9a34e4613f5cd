-- Changes to a model that a captured step must notice.
local oa = require "oa"
local support = require "spec.core.capture.support"
local vulkan = require "spec.gpu.support"

describe("a captured model", function()
  it("follows assignments to a layer's training field", function()
    local dropout, x = oa.nn.Dropout(0.5), oa.ones { 100 }
    local step, runs = support.counted(dropout)
    for index = 1, 6 do
      dropout.training = index % 2 == 0
      assert.equal(dropout.training and 2 or 1, step(x):max():scalar())
    end
    assert.equal(2, runs())
  end)

  it("keeps a buffer or a parameter that it assigns part of the module", function()
    local layer = oa.nn.Identity:extend "Noting"()
    layer.mean, layer.gain = oa.nn.buffer(oa.zeros { 1 }), oa.nn.parameter(oa.zeros { 1 })
    local setMean = oa.capture(function(x) layer.mean = x * 2 end)
    local setGain = oa.capture(function(x) layer.gain = oa.nn.parameter(x * 3) end)
    local read = oa.capture(function() return layer:stateDict().mean + 0 end)
    for index = 1, 5 do
      oa.scope(setMean, oa.matrix { index })
      assert.equal(2 * index, read():scalar())
    end
    for index = 1, 4 do
      setGain(oa.matrix { index })
      layer.gain:sum():backward()
      assert.same({ 3 * index, 1 }, { layer:stateDict().gain:scalar(), layer:parameters()[1]:grad():scalar() })
    end
    assert.equal(2, (setMean:recordings()))
  end)

  it("refuses a KV cache that other weights have filled, until it is reset", function()
    local layer, cache, x = oa.nn.MultiheadAttention(4, 1), oa.nn.KVCache(16), oa.randN { 1, 1, 4 }
    local function attend(token) return oa.noGrad(layer, token, { cache = cache }) end
    local function train() oa.noGrad(oa.mulInPlace, layer.in_proj_weight, 1.5) end
    local decode = oa.capture(attend)
    local restart = oa.capture(function(token)
      train()
      cache:reset()
      return attend(token)
    end)
    for _ = 1, 3 do decode(x) end
    local count = decode:recordings()
    for _, clear in ipairs { function() cache:reset() end, restart, restart, restart } do
      train()
      local length = cache:length()
      for _, call in ipairs { decode, attend } do
        assert.error_matches(function() call(x) end, "weights have changed")
      end
      assert.equal(length, cache:length())
      clear(x)
      support.assertClose(layer(x):toTable(), decode(x), 1e-4)
    end
    assert.equal(count, (decode:recordings()))
  end)
end)

vulkan.describe(require "busted", "a model that moves between slices", function()
  it("stops the step", function()
    local train, model = support.training()
    local step = oa.capture(train)
    step:start(support.batch())
    model:to "vulkan"
    assert.error_matches(function() step:resume(0) end, "between two slices")
  end)
end)
