local oa = require "oa"
local support = require "spec.support"
local nn = oa.nn

describe("nn.LoRA on a layer that a model holds several times", function()
  local function newModel(shared)
    oa.setRngSeed(1)
    local layer = nn.Linear(2, 2)
    local block = nn.Sequential(layer)
    return nn.Sequential(block, block, shared and layer or nn.Linear(2, 2))
  end

  local function saveTrained(model)
    for _, parameter in ipairs(nn.LoRA.apply(model, { rank = 1 })) do
      oa.noGrad(oa.assign, parameter, oa.randN(parameter:shape()))
    end
    local path = support.temporaryFolder() .. "/adapter.safetensors"
    nn.LoRA.save(model, path)
    return path
  end

  it("makes one adapter, also when it is loaded", function()
    local trained, loaded, x = newModel(true), newModel(true), oa.ones { 1, 2 }
    assert.equal(2, #nn.LoRA.load(loaded, saveTrained(trained)))
    for _, model in ipairs { trained, loaded } do
      assert.is_true(rawequal(model[1][1], model[3]))
    end
    support.assertClose(trained(x), loaded(x), 0)
  end)

  it("refuses a file with different corrections for its places", function()
    local path, model = saveTrained(newModel(false)), newModel(true)
    support.assertFails(function() nn.LoRA.load(model, path) end, path, "0.0 and 2 are one layer")
    assert.is_true(model[3].weight:requiresGrad())
  end)
end)
