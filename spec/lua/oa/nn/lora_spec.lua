local oa = require "oa"
local FIXTURES = require("spec.models.pretrained.support").FIXTURES
local scramble = require("spec.lua.oa.nn.support").scramble
local support = require "spec.support"
local nn, assertClose, assertFails = oa.nn, support.assertClose, support.assertFails

local function smallModel(width)
  oa.setRngSeed(1)
  return nn.Sequential { nn.Linear(3, width or 4), nn.ReLU(), nn.Linear(width or 4, 2) }
end

describe("nn.LoRA", function()
  local x = oa.matrix { { 1, -2, 3 }, { 0.5, 2, -1 } }

  it("starts as its layer, adds the scaled correction, and trains only that", function()
    local layer = nn.Linear(3, 4)
    local lora = nn.LoRA(layer, { rank = 2, alpha = 6 })
    local a, b = lora.lora_A.weight, lora.lora_B.weight
    assertClose(layer(x), lora(x), 0)
    scramble { b }
    assertClose(oa.linear(x, layer.weight + b:matmul(a) * 3, layer.bias), lora(x))
    lora(x):sum():backward()
    assertClose(oa.ones({ 4, 2 }):matmul(oa.matMulNt(x, a)) * 3, b:grad())
    assert.is_nil(layer.weight:grad())
  end)

  it("adapts the layers that are named, once", function()
    local model = smallModel()
    assertFails(function() nn.LoRA.apply(model, { targets = { "1" } }) end, 'no nn.Linear named "1"')
    assertFails(function() nn.LoRA(nn.ReLU()) end, "must be an nn.Linear")
    assert.equal(2, #nn.LoRA.apply(model, { targets = { "2" } }))
    assert.is_false(model[1].weight:requiresGrad())
    assert.same({ 8, 4 }, model:stateDict()["2.lora_A.weight"]:shape())
    assertFails(function() nn.LoRA.apply(model) end, "an adapter already")
  end)

  it("is noticed by a step that was captured before", function()
    local model = smallModel()
    local step = oa.capture(function(input) return oa.noGrad(model, input) end)
    step(x)
    scramble(nn.LoRA.apply(model))
    assertClose(model(x), step(x), 0)
  end)

  it("loads what it saved, and changes nothing for another model's adapter", function()
    local path, model = support.temporaryFolder() .. "/adapter.safetensors", smallModel()
    assertFails(function() nn.LoRA.save(model, path) end, "no LoRA layer")
    scramble(nn.LoRA.apply(model, { rank = 3, alpha = 5 }))
    nn.LoRA.save(model, path)
    local fresh, wider, shorter = smallModel(), smallModel(5), nn.Sequential { nn.Linear(3, 4) }
    assert.equal(4, #nn.LoRA.load(fresh, path))
    assertClose(model(x), fresh(x), 0)
    assertFails(function() nn.LoRA.load(wider, path) end, "for another model", "[5, 3]")
    assertFails(function() nn.LoRA.load(shorter, path) end, "no place for 2.")
    assert.is_true(shorter[1].weight:requiresGrad())
    assertFails(function() nn.LoRA.load(shorter, FIXTURES .. "gpt2/model.safetensors") end, "not an adapter")
  end)

  it("trains further with the dropout that it had", function()
    local path, model, fresh = support.temporaryFolder() .. "/adapter.safetensors", smallModel(), smallModel()
    scramble(nn.LoRA.apply(model, { dropout = 0.5 }))
    nn.LoRA.save(model, path)
    nn.LoRA.load(fresh, path)
    oa.setRngSeed(2)
    local expected = model(x)
    oa.setRngSeed(2)
    assertClose(expected, fresh(x), 0)

    local matrices, metadata = oa.load(path)
    matrices["2.dropout"] = oa.matrix { 1.5 }
    local damaged = { bytes = oa.serialize(matrices, metadata) }
    assertFails(function() nn.LoRA.load(smallModel(), damaged) end, "no valid rank, alpha and dropout for 2")
  end)

  it("serves a folder and its GGUF file alike, whose query and key rows are in another order", function()
    local path, ids = support.temporaryFolder() .. "/adapter.safetensors", oa.matrix({ { 40, 300, 7, 9 } }, "i32")
    for _, sources in ipairs { { "llama", "llama-f16.gguf" }, { "llama-f16.gguf", "llama" } } do
      local trained = oa.models.fromPretrained(FIXTURES .. sources[1])
      local other = oa.models.fromPretrained(FIXTURES .. sources[2])
      scramble(nn.LoRA.apply(trained))
      nn.LoRA.save(trained, path)
      nn.LoRA.load(other, path)
      assertClose(trained(ids), other(ids), 1e-4)
    end
  end)
end)
