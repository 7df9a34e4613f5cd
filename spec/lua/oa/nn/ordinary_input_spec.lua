-- Input that PyTorch takes, and that a careless check would refuse.
local oa = require "oa"
local samples = require "spec.lua.oa.nn.samples"
local support = require "spec.core.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn = oa.nn

local assertClose, assertFails = support.assertClose, support.assertFails

support.onEveryDevice("an empty batch", function()
  for _, sample in ipairs(samples.all) do
    it("passes through " .. sample.name .. " and back, and changes nothing", function()
      local module, x, memory = samples.build(sample), sample.input(0)
      local before = freeze(module:stateDict())
      local y = module(x:dtype() == "f32" and x:requiresGrad(true) or x, memory)
      y:sum():backward()
      for name, parameter in module:namedParameters() do
        assert.equal(parameter:requiresGrad(), parameter:grad() ~= nil, name)
        if parameter:grad() then assertClose(oa.zeros(parameter:shape()), parameter:grad(), 0) end
      end
      for key, bytes in pairs(freeze(module:stateDict())) do
        assert.is_true(bytes == before[key] or key:find "num_batches_tracked" ~= nil, key)
      end
      oa.setDevice "cpu" -- Where a full batch compiles no shader.
      local shape = samples.build(sample)(sample.input(1)):shape()
      shape[1] = 0
      assert.same(shape, y:shape())
    end)
  end
end)

support.onEveryDevice("a transposed convolution", function()
  it("takes an output padding below its dilation, with PyTorch's values and gradients", function()
    local layer = nn.ConvTranspose2d(1, 1, 2, { dilation = 2, outputPadding = 1, bias = false })
    layer:loadStateDict { weight = oa.matrix { { { { 1, 2 }, { 3, 4 } } } } }
    local x = support.leaf { { { { 2 } } } }
    local y = layer(x)
    assertClose({ { 2, 0, 4, 0 }, { 0, 0, 0, 0 }, { 6, 0, 8, 0 }, { 0, 0, 0, 0 } }, y[0][0], 0)
    oa.sum(y * oa.arange(16):reshape { 4, 4 }):backward()
    assertClose({ { { { 68 } } } }, x:grad(), 0)
    assertClose({ { 0, 4 }, { 16, 20 } }, layer.weight:grad()[0][0], 0)
    layer.outputPadding = 2
    assertFails(function() layer(x) end, "must be below the stride, 1, or the dilation, 2")
  end)
end)

describe("an op on channels or states", function()
  it("refuses an argument that it would misread or ignore", function()
    local ones = oa.ones { 2 }
    assertFails(function() oa.channelNorm(oa.ones { 1, 3, 2 }, ones, nil, 1, 2, 3, 1e-5) end, "does not begin with B")
    local x, running = oa.ones { 2, 2, 1, 1 }, support.leaf { 1, 1 }
    assertFails(function() oa.batchNorm2d(x, ones, ones, running, ones) end, "runningMean or runningVar needs a")
    local codes = oa.vqAssign(oa.ones { 1, 1 }, support.leaf { { 1 } }).zq
    assertFails(function() codes:backward() end, "use gather(codebook, idx)")
    local heads, tokens, bias = oa.ones { 1, 1, 1, 1 }, oa.ones { 1, 1, 1 }, oa.ones { 1, 1 }
    assertFails(function()
      oa.mamba3Siso(heads, heads, heads, nil, tokens, tokens, tokens, nil, bias, bias, nil, { hasOutNorm = true })
    end, "hasOutNorm is on")
  end)
end)

describe("loadStateDict", function()
  it("takes a batch norm's weights without its counter", function()
    local model = nn.Sequential { nn.BatchNorm2d(1) }
    local dict = model:stateDict()
    dict["0.running_mean"], dict["0.num_batches_tracked"] = oa.matrix { 3 }, nil
    model:loadStateDict(dict)
    assertClose({ 3 }, model[1].running_mean, 0)
  end)

  it("rounds floats, but refuses values that a dtype cannot hold", function()
    local model = nn.Module()
    model.half, model.count = nn.buffer(oa.zeros({ 1 }, "f16")), nn.buffer(oa.zeros({ 1 }, "i32"))
    local function load(half, count) model:loadStateDict { half = oa.matrix({ half }, "f64"), count = count } end
    load(-math.huge, oa.matrix { 7 })
    assertFails(function() load(1e5, oa.matrix { 1 }) end, "half (its values do not fit f16)")
    assertFails(function() load(0.1, oa.matrix { 1.5 }) end, "count (its values do not fit i32)")
    assertFails(function() load(0.1, oa.matrix({ 1 << 32 }, "i64")) end, "count (its values do not fit i32)")
    assert.same({ -math.huge, 7 }, { model.half:scalar(), model.count:scalar() })
  end)
end)
