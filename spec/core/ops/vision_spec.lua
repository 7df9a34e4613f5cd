-- What the conformance cases are too small for: sizes that cross the kernels' blocks, checked against `unfold`.
local oa = require "oa"
local support = require "spec.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

---Small integers, whose sums are exact in any order.
local function integers(shape)
  return (oa.rand(shape) * 7):floor() - 3
end

local function assertEqual(expected, actual)
  assert.same(expected:shape(), actual:shape())
  assert.equal(0, (expected - actual:to "cpu"):cast "f32":abs():max():scalar())
end

local function convolveByUnfolding(layer, x, shape)
  local weight, groups = layer.weight, layer.groups
  local columns = oa.unfold(x, { weight:size(2), weight:size(3) }, layer.stride, layer.dilation, layer.padding)
  local rows = weight:reshape { groups, #weight // groups, -1 }
  return rows:matmul(columns:reshape { #x, groups, -1, columns:size(2) }):reshape(shape)
    + layer.bias:reshape { -1, 1, 1 }
end

-- The input's shape, the outputs, the kernel and the options.
local convolutions = {
  ["several patches and ragged panels"] = { { 2, 3, 21, 70 }, 19, 3, { padding = 1 } },
  ["more depth than one block"] = { { 3, 41, 5, 6 }, 70, 3, { padding = 1 } },
  ["tall tiles"] = { { 1, 2, 3, 4 }, 128, 2 },
  ["many images"] = { { 70, 2, 9, 9 }, 17, 3, { stride = 2 } },
  ["one output per group"] = { { 2, 3, 60, 75 }, 3, { 3, 5 }, { padding = 2, groups = 3 } },
  ["few outputs and a stride"] = { { 2, 2, 9, 77 }, 2, 4, { stride = 2, padding = 1 } },
  ["a long row"] = { { 1, 2, 1, 1500 }, 9, { 1, 3 }, { dilation = { 1, 400 }, padding = { 0, 30 } } },
  ["a stride past the kernel"] = { { 2, 4, 17, 23 }, 10, 2, { stride = { 5, 3 }, padding = 3, groups = 2 } },
  ["even strides and dilations"] = { { 1, 5, 30, 31 }, 6, 4, { stride = { 4, 6 }, dilation = { 2, 4 } } },
}

local function convolve(layer, x) return layer(x) end

---The result, and the gradients of the input, the weight and the bias.
local function differentiate(layer, forward, x, direction)
  layer:zeroGrad()
  x = x:to(layer.weight:device()):detach():requiresGrad(true)
  local y = forward(layer, x, direction:shape())
  oa.sum(y * direction:to(x:device())):backward()
  return { y, x:grad(), layer.weight:grad():copy(), layer.bias:grad():copy() }
end

for _, device in ipairs(oa.devices()) do
  describe("on " .. device.name .. ",", function()
    before_each(function() oa.setRngSeed(3) end)

    for name, case in pairs(convolutions) do
      it("a convolution is exact with " .. name, function()
        local x, layer = integers(case[1]), nn.Conv2d(case[1][2], table.unpack(case, 2))
        layer:loadStateDict { weight = integers(layer.weight:shape()), bias = integers { case[2] } }
        local direction = integers(layer(x):shape())
        local expected = differentiate(layer, convolveByUnfolding, x, direction)
        for index, actual in ipairs(differentiate(layer:to(device.name), convolve, x, direction)) do
          assertEqual(expected[index], actual)
        end
      end)
    end

    for _, window in ipairs { { 2, 2, 0 }, { 3, 1, 1 }, { 3, 2, 2 }, { 4, 3, 1 } } do
      it("a pool finds the first extreme of windows " .. table.concat(window, ", "), function()
        local kernel, stride, padding = table.unpack(window)
        local x = integers { 6, 1, 7, 37 }
        local count = x:size()
        local keys = (x + 5) * count - oa.arange(count):reshape(x:shape()):cast "f32" -- above the padding; no ties
        local best = oa.unfold(keys, { kernel, kernel }, stride, 1, padding):permute { 0, 2, 1 }:topK(1).values
        local indices = (-best:reshape { -1 }:cast "i32") % count
        local source = x:to(device.name):detach():requiresGrad(true)
        local pooled = oa.maxPool2d(source, kernel, stride, padding)
        assertEqual(indices, pooled.indices:reshape { -1 })
        assertEqual(indices, oa.minPool2d(-source, kernel, stride, padding).indices:reshape { -1 })
        assertEqual(x:reshape { -1 }:gather(indices), pooled.out:reshape { -1 })
        local dy = integers(pooled.out:shape())
        oa.sum(pooled.out * dy:to(device.name)):backward()
        assertEqual(oa.maxPool2dBwd(x, indices:reshape(dy:shape()), dy, kernel, stride, padding), source:grad())
      end)
    end

    it("batch norm standardises a large channel far from zero", function()
      local x, one = oa.randN { 37, 2, 31, 33 } + 1000, oa.ones { 2 }:to(device.name)
      local result = oa.batchNorm2d(x:to(device.name), one, one - 1, nil, nil, true, 0)
      local exact = x:cast "f64":permute { 1, 0, 2, 3 }:reshape { 2, -1 }
      local centred = exact - exact:mean(1):reshape { 2, 1 }
      assertClose((centred * centred):mean(1):reshape { -1 }, result.var)
      assertClose({ 0 }, result.out:mean())
    end)

    it("an empty batch gives empty results and zero gradients", function()
      local encoder = nn.Sequential { nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2) }
      local model = nn.Sequential { encoder, nn.ConvTranspose2d(2, 1, 2), nn.AvgPool2d(2), nn.Upsample(3) }
      local y = model:to(device.name):eval()(oa.zeros { 0, 1, 8, 8 }:to(device.name):requiresGrad(true))
      assert.same({ 0, 1, 6, 6 }, y:shape())
      y:sum():backward()
      for _, parameter in ipairs(model:parameters()) do
        assertEqual(oa.zeros(parameter:shape()), parameter:grad())
      end
    end)
  end)
end

describe("a convolution", function()
  it("gives the same bits on any number of threads", function()
    local threads, layer = oa.threads(), nn.Conv2d(40, 40, 3, { padding = 1 })
    local x, direction = oa.randN { 5, 40, 9, 9 }, oa.randN { 5, 40, 9, 9 }
    finally(function() oa.setThreads(threads) end)
    local function bitsWith(count)
      oa.setThreads(count)
      return freeze(differentiate(layer, convolve, x, direction))
    end
    assert.same(bitsWith(1), bitsWith(3))
  end)

  it("takes any stride, and refuses sizes that overflow", function()
    local x, w, huge = oa.ones { 1, 1, 3, 3 }, oa.ones { 1, 1, 2, 2 }, math.maxinteger
    assertClose({ 4 }, oa.conv2d(x, w, nil, huge, 0):reshape { -1 })
    local dx = oa.conv2dBwdData(oa.ones { 1, 1, 1, 1 }, w, huge, 0, x:shape())
    assertClose({ { 1, 1, 0 }, { 1, 1, 0 }, { 0, 0, 0 } }, dx[0][0])
    assertFails(function() oa.conv2d(x, w, nil, 1, huge) end, "conv2d", "too large")
    assertFails(function() oa.conv2d(x, w, nil, 1, 1 << 40) end, "conv2d", "too large")
    assertFails(function() oa.conv1dGemm(x[0], oa.ones { 1, 3, 2 }, nil, 1, 0, huge) end, "conv1dGemm", "does not fit")
    assertFails(function() oa.convTranspose2d(x, w, nil, huge, 0) end, "convTranspose2d", "too large")
    assertFails(function() oa.upsample(x, huge) end, "upsample", "too large")
    assertFails(function() oa.unfold(x, { huge, 1 }) end, "unfold", "does not fit")
  end)
end)

describe("a pool", function()
  it("takes any stride with ceilMode, and refuses windows that overflow", function()
    local x, huge = oa.arange(6):cast "f32":reshape { 1, 1, 2, 3 }, math.maxinteger
    assertClose({ 4 }, oa.maxPool2d(x, 2, huge, { ceilMode = true }).out:reshape { -1 })
    assertClose({ 2.5 }, oa.avgPool2d(x, 5, huge, 0, true, true):reshape { -1 })
    assertClose({ 1 }, oa.maxPool2d(x, 2, huge, 0, { 1 << 59, 1 }, true).out:reshape { -1 })
    assertFails(function() oa.maxPool2d(x, 2, huge, 0, huge, true) end, "maxPool2d", "does not fit")
    assertFails(function() oa.maxPool2d(x, 2, huge, 0, 1 << 40, true) end, "maxPool2d", "beyond i32")
  end)
end)

describe("rmsNorm", function()
  it("takes the precision of its arithmetic for eps", function()
    assertClose({ 3 ^ -0.5 }, oa.matrix { 2 ^ -12 }:rmsNorm())
    assertClose({ 0.5 ^ 0.5 }, oa.matrix({ 2 ^ -26 }, "f64"):rmsNorm())
  end)
end)

describe("the third derivative", function()
  local chains = {
    convolutions = function(x, w)
      return oa.convTranspose2d(oa.conv2d(x, w, nil, 2, 1):tanh(), w, { stride = 2, dilation = 2 })
    end,
    pools = function(x, w) return oa.maxPool2d(x, 2, 1).out:avgPool2d(2, 1):upsample(2, true) * w:mean() end,
    windows = function(x, w) return oa.fold(x:unfold { 2, 2 } * w:mean(), { 4, 4 }, { 2, 2 }) end,
    norms = function(x, w)
      local gain = w:reshape { 2, 4 }
      local y = x:layerNorm(gain[0]):groupNorm(1, gain[{ 1, { 0, 2 } }]):rmsNorm(gain[1])
      return oa.batchNorm2d(y, gain[{ 0, { 2, 4 } }], { training = true }).out
    end,
  }

  for name, chain in pairs(chains) do
    it("through " .. name .. " is the slope of the second", function()
      oa.setRngSeed(3)
      local x, w = oa.randN({ 2, 2, 4, 4 }, "f64"), oa.randN({ 2, 2, 1, 2 }, "f64")
      local towardsX, towardsW = oa.randN(x:shape(), "f64"), oa.randN(w:shape(), "f64")
      local function derivative(order, at)
        local t = oa.matrix({ at }, "f64"):requiresGrad(true)
        local y = chain(x + t * towardsX, w + t * towardsW):sin():sum()
        for _ = 1, order do y = oa.grad(y, { t }, { createGraph = true })[1] end
        return y:scalar()
      end
      assert.near(1, (derivative(2, 1e-6) - derivative(2, -1e-6)) / 2e-6 / derivative(3, 0), 1e-6)
    end)
  end
end)
