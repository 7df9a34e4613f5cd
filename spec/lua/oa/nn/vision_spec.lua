local oa = require "oa"
local support = require "spec.support"
local answers = require("spec.lua.oa.nn.support").answers
local models, nn = oa.models, oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

local layers = {
  Conv1d = { nn.Conv1d, 4, 6, 3, { stride = 2, padding = 2, dilation = 2, groups = 2 } },
  Conv2d = { nn.Conv2d, 2, 3, 3 },
  ["Conv2d per axis"] = {
    nn.Conv2d, 2, 4, { 2, 3 }, { stride = { 2, 1 }, padding = { 0, 2 }, dilation = { 1, 2 }, groups = 2, bias = false },
  },
  ConvTranspose2d = { nn.ConvTranspose2d, 2, 3, 4, { stride = 2, padding = 1 } },
  ["ConvTranspose2d per axis"] = {
    nn.ConvTranspose2d, 2, 4, { 3, 2 },
    { stride = { 2, 3 }, padding = { 1, 0 }, outputPadding = { 1, 2 }, groups = 2, dilation = { 2, 1 } },
  },
  MaxPool2d = { nn.MaxPool2d, 2 },
  ["MaxPool2d per axis"] = { nn.MaxPool2d, { 3, 2 }, { stride = { 2, 1 }, padding = { 1, 0 } } },
  AvgPool2d = { nn.AvgPool2d, 3, { stride = 2, padding = 1 } },
  ["AvgPool2d without padding"] = { nn.AvgPool2d, { 2, 3 }, { padding = 1, countIncludePad = false } },
  AdaptiveAvgPool2d = { nn.AdaptiveAvgPool2d, { 7, 3 } },
  ["AdaptiveAvgPool2d global"] = { nn.AdaptiveAvgPool2d, 1 },
  Upsample = { nn.Upsample, 2 },
  ["Upsample bilinear"] = { nn.Upsample, 3, { mode = "bilinear" } },
  ChannelNorm = { nn.ChannelNorm, 5 },
  ["Conv1d same"] = { nn.Conv1d, 2, 2, 4, { padding = "same", dilation = 3 } },
  ["Conv2d same"] = { nn.Conv2d, 2, 2, { 2, 3 }, { padding = "same" } },
  ["Conv2d valid"] = { nn.Conv2d, 2, 2, 3, { stride = 2, padding = "valid" } },
  ConvTranspose1d = {
    nn.ConvTranspose1d, 4, 2, 3, { stride = 3, padding = 1, outputPadding = 1, groups = 2, dilation = 2 },
  },
  MaxPool1d = { nn.MaxPool1d, 3, { stride = 2, padding = 1, dilation = 2, ceilMode = true } },
  ["MaxPool2d dilated"] = { nn.MaxPool2d, { 2, 3 }, { padding = { 1, 0 }, dilation = { 3, 1 }, ceilMode = true } },
  AvgPool1d = { nn.AvgPool1d, 3, { stride = 2, padding = 1, ceilMode = true } },
  ["AvgPool2d ceiling"] = { nn.AvgPool2d, { 2, 3 }, { padding = { 0, 1 }, ceilMode = true } },
  GroupNorm = { nn.GroupNorm, 2, 6, { eps = 0.1 } },
  ["GroupNorm without weights"] = { nn.GroupNorm, 1, 3, { affine = false } },
  InstanceNorm2d = { nn.InstanceNorm2d, 2 },
  ["InstanceNorm2d with weights"] = { nn.InstanceNorm2d, 2, { affine = true } },
  BatchNorm1d = { nn.BatchNorm1d, 3, { trackRunningStats = false } },
  ["BatchNorm2d bare"] = { nn.BatchNorm2d, 2, { affine = false, trackRunningStats = false } },
}

local networks = {
  Sequential = function()
    return nn.Sequential {
      nn.Conv2d(2, 4, 3, { padding = 1 }),
      nn.BatchNorm2d(4, { eps = 1e-3, momentum = 0.3 }),
      nn.ReLU(),
      nn.MaxPool2d(2),
      nn.Flatten(),
      nn.Linear(48, 3),
    }
  end,
  ResNet = function() return models.ResNet { channels = 2, classes = 3, widths = { 3, 5 } } end,
  Norms = function()
    return nn.Sequential {
      nn.Conv2d(2, 3, 3), nn.InstanceNorm2d(3, { momentum = 0.2, affine = true, trackRunningStats = true }),
      nn.Flatten(2), nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Tanh(), nn.AvgPool1d(11),
      nn.Flatten(), nn.Linear(8, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3),
    }
  end,
}

---The loss before each of some steps of SGD on one batch.
local function train(model, images, labels, steps, lr)
  local optimizer, losses = oa.optim.SGD(model:parameters(), { lr = lr }), {}
  for step = 1, steps do
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(images), labels)
    loss:backward()
    optimizer:step()
    losses[step] = loss:scalar()
  end
  return losses
end

for _, device in ipairs(oa.devices()) do
  describe("with PyTorch's weights on " .. device.name .. ",", function()
    for name, expected in pairs(answers "vision_layers") do
      it(name .. " gives its result and gradients", function()
        local layer = layers[name][1](table.unpack(layers[name], 2)):to(device.name)
        layer:loadStateDict(expected.weights or {})
        local x = expected.inputs[1]:to(device.name):detach():requiresGrad(true)
        local result = layer(x)
        assertClose(expected.result, result)
        assertClose(expected.result, oa.noGrad(layer, x))
        oa.sum(result * expected.direction:to(device.name)):backward()
        assertClose(expected.inputGradients[1], x:grad(), 2e-5)
        for key, parameter in layer:namedParameters() do
          assertClose(expected.gradients[key], parameter:grad(), 2e-5)
        end
      end)
    end

    for name, expected in pairs(answers "vision_training") do
      it(name .. " follows its losses, running statistics and evaluation", function()
        local model, images = networks[name]():to(device.name), expected.images:to(device.name)
        model:loadStateDict(expected.before)
        assertClose(expected.losses, train(model, images, expected.labels:to(device.name), 8, 0.05), 2e-5)
        assertClose(expected.logits, model:eval()(images), 2e-5)
        for key, value in pairs(model:stateDict()) do
          assertClose(expected.after[key], value, 2e-5)
        end
      end)
    end
  end)
end

describe("an image layer", function()
  it("starts uniform within the reciprocal root of its fan-in", function()
    oa.setRngSeed(1)
    local hundreds = { nn.Conv2d(8, 64, 5, { groups = 2 }), nn.ConvTranspose2d(9, 100, 1), nn.Conv1d(20, 64, 5) }
    for _, parameter in ipairs(nn.Sequential(hundreds):parameters()) do
      local largest = parameter:abs():max():scalar()
      assert.is_true(largest > 0.09 and largest <= 0.1 + 1e-7)
    end
  end)

  it("keeps its running statistics past a scope, and out of the graph", function()
    local norm = nn.BatchNorm2d(1, { momentum = 0.5 })
    for _ = 1, 2 do
      oa.scope(function() norm(oa.matrix { { { { 1, 3 } } } }:requiresGrad(true)):sum():backward() end)
    end
    assertClose({ 1.5 }, norm.running_mean)
    assertClose({ 1.75 }, norm.running_var)
    assert.same({ 2 }, norm.num_batches_tracked:toTable())
  end)

  it("gives the same inside a Sequential, which pools before a ReLU", function()
    local pool, x = nn.MaxPool2d(3, { stride = 1 }), (oa.randN { 2, 2, 6, 6 } - 1):round()
    local function differentiate(forward)
      local leaf = x:detach():requiresGrad(true)
      local y = forward(leaf)
      y:sum():backward()
      return { y:toTable(), leaf:grad():toTable() }
    end
    local inOrder = differentiate(function(leaf) return pool(leaf:relu()) end)
    assert.same(inOrder, differentiate(nn.Sequential { nn.ReLU(), pool }))
  end)

  it("names itself or its op in a refusal", function()
    local images = oa.zeros { 1, 2, 4, 4 }
    assertFails(function() nn.Conv2d(3, 4, 3, { groups = 2 }) end, "nn.Conv2d", "2 groups", "3 inputs")
    assertFails(function() nn.Conv2d(2, 4, { 3 }) end, "nn.Conv2d", "the kernel", "array of two")
    assertFails(function() nn.Conv1d(2, 4, 3, { strides = 2 }) end, "nn.Conv1d", 'did you mean "stride"')
    assertFails(function() nn.Conv2d(3, 4, 3)(images) end, "conv2d", "[1, 2, 4, 4]", "3 channels")
    assertFails(function() nn.Conv2d(2, 4, 5)(images) end, "conv2d", "size 5", "size 4")
    assertFails(function() nn.Conv2d(2, 4, 3)(images[0]) end, "conv2d", "[N, C, H, W]", "[2, 4, 4]")
    assertFails(function() nn.ConvTranspose2d(2, 1, 2, { outputPadding = 1 })(images) end, "below the stride")
    assertFails(function() nn.MaxPool2d(2, { padding = { 0, 2 } })(images) end, "nn.MaxPool2d", "padding")
    assertFails(function() nn.ChannelNorm(4)(images) end, "nn.ChannelNorm", "[N, 4, ...]")
    assertFails(function() nn.Conv2d(2, 4, 3, { padding = "same", stride = { 1, 2 } }) end, "nn.Conv2d", "stride of 1")
    assertFails(function() nn.Conv1d(2, 4, 3, { padding = "full" }) end, "nn.Conv1d", '"same" or "valid"')
    assertFails(function() nn.ConvTranspose1d(2, 4, 3, { padding = "same" }) end, "nn.ConvTranspose1d", "padding")
    assertFails(function() nn.MaxPool1d(2)(images) end, "nn.MaxPool1d", "[N, C, L]", "[1, 2, 4, 4]")
    assertFails(function() nn.GroupNorm(4, 6) end, "nn.GroupNorm", "4 groups", "6 channels")
    assertFails(function() nn.GroupNorm(1, 3, { affine = false })(images) end, "nn.GroupNorm", "[N, 3, ...]")
    assertFails(function() nn.InstanceNorm2d(2)(oa.zeros { 3, 2, 1, 1 }) end, "nn.InstanceNorm2d", "[3, 2, 1, 1]")
    assertFails(function() nn.InstanceNorm2d(2, { momentum = 0.5 }) end, "momentum", "trackRunningStats")
    assertFails(function() nn.BatchNorm1d(2)(images) end, "nn.BatchNorm1d", "[N, C] or [N, C, L]")
    assertFails(function() nn.BatchNorm1d(2)(oa.zeros { 1, 2 }) end, "nn.BatchNorm1d", "more than one value")
  end)
end)

describe("an image model", function()
  local builders = {
    MLP = function()
      return nn.Sequential { nn.Flatten(), models.MLP { inputs = 48, outputs = 2, hidden = { 8, 8 } } }
    end,
    CNN = function() return models.CNN { size = { 8, 6 }, classes = 2, widths = { 4, 6 }, batchNorm = true } end,
    ResNet = function() return models.ResNet { classes = 2, widths = { 4, 6 }, blocks = 2 } end,
  }

  for name, build in pairs(builders) do
    it("learns the sign of noisy images: " .. name, function()
      oa.setRngSeed(2)
      local labels = oa.arange(8) % 2
      local images = oa.randN { 8, 1, 8, 6 } + (labels:cast "f32" * 2 - 1):reshape { 8, 1, 1, 1 }
      local losses = train(build(), images, labels, 60, 0.1)
      assert.is_true(losses[60] < losses[1] / 5)
    end)
  end

  it("is by default the two-stage CNN for 28 by 28 images", function()
    local model = models.CNN()
    assert.equal(320 + 18496 + 401536 + 1290, model:parameterCount())
    assert.same({ 3, 10 }, model(oa.zeros { 3, 1, 28, 28 }):shape())
  end)

  it("refuses images of another size than the CNN's, also with as many pixels", function()
    local model = models.CNN { size = { 8, 4 } }
    assertFails(function() model(oa.zeros { 2, 1, 4, 8 }) end, "models.CNN", "[batch, 1, 8, 4]", "[2, 1, 4, 8]")
  end)

  it("refuses a bad configuration", function()
    assertFails(function() models.CNN { size = 3 } end, "models.CNN", "[3, 3]", "2 widths")
    assertFails(function() models.ResNet { widths = {} } end, "models.ResNet", "widths")
    assertFails(function() models.MLP { inputs = 2, outputs = 2, hidden = 8 } end, "models.MLP", "hidden", "array")
  end)
end)
