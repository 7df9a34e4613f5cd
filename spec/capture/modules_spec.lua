-- Changes to a model that a captured step must notice.
local oa = require "oa"
local support = require "spec.capture.support"
local vulkan = require "spec.vulkan.support"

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
