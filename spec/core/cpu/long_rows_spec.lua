-- A kernel cuts a long row into stretches, between which it may stop or pause. The cuts must not show in its result.
local oa = require "oa"
local support = require "spec.support"

local LENGTH = 2 * 65536 + 4099

local function assertNear(expected, actual, tolerance)
  local worst = (actual:cast "f64" - expected):abs():max():scalar()
  assert(worst <= (tolerance or 1e-5) * expected:abs():max():scalar(), worst)
end

---Compares `op` in f32 with `formula` in f64, and their gradients too.
local function assertFollows(formula, op, x, tolerance)
  local weights = oa.randN(op(x):shape())
  local function outcomes(fn, dtype)
    local leaf = x:cast(dtype):detach():requiresGrad(true)
    local y = fn(leaf)
    oa.sum(y * weights:cast(dtype)):backward()
    return { y:detach(), leaf:grad() }
  end
  local actual = outcomes(op, "f32")
  for i, expected in ipairs(outcomes(formula, "f64")) do assertNear(expected, actual[i], tolerance) end
end

local function logSoftmax(x) return x - x:exp():sum():log() end

local function standardised(x)
  local centered = x - x:mean()
  return centered / ((centered * centered):mean() + 1e-5):sqrt()
end

describe("over a row of several stretches,", function()
  local row
  before_each(function()
    oa.setRngSeed(1)
    row = oa.randN { 1, LENGTH }
  end)

  it("softmax, its logarithm and crossEntropy follow their formulas", function()
    assertFollows(logSoftmax, oa.logSoftmax, row)
    assertFollows(function(x) return logSoftmax(x):exp() end, oa.softmax, row)
    assertFollows(function(x) return -0.5 * (logSoftmax(x)[0][LENGTH - 1] + logSoftmax(x):mean()) end,
      function(x) return oa.crossEntropy(x, oa.matrix({ LENGTH - 1 }, "i32"), -100, 0.5) end, row)
  end)

  it("layer norm and batch norm follow theirs", function()
    assertFollows(standardised, function(x) return oa.layerNorm(x, oa.ones { LENGTH }, nil, 1e-5) end, row)
    assertFollows(standardised, oa.nn.BatchNorm2d(1), row:reshape { 1, 1, 1, LENGTH })
  end)

  it("pools of one window give the largest element and the mean", function()
    local plane = row:exp():reshape { 1, 1, 1, LENGTH }
    assertFollows(function(x) return x:max():reshape { 1, 1, 1, 1 } end, oa.nn.MaxPool2d { 1, LENGTH }, plane)
    assertFollows(function(x) return x:mean():reshape { 1, 1, 1, 1 } end, oa.nn.AvgPool2d { 1, LENGTH }, plane, 1e-4)
  end)

  it("gather copies all of it, and sampleLogits reaches its end", function()
    local rows = oa.concat({ -row, row }, 0)
    assert.is_true(row:copyToHost() == rows:gather(oa.matrix({ 1 }, "i32")):copyToHost())
    assert.is_true(row:copyToHost() == oa.gatherAlong(rows, oa.ones({ 1, LENGTH }, "i32"), 0):copyToHost())
    assert.equal(LENGTH - 1, oa.sampleLogits(oa.arange(LENGTH):cast "f32" * 100):scalar())
  end)

  it("rope turns each pair by its own angle", function()
    local pairCount = 2051
    local angles = 3 * oa.exp(oa.arange(pairCount):cast "f64" * (-math.log(10000) / pairCount))
    local halves = oa.concat({ oa.ones { 1, pairCount }, oa.zeros { 1, pairCount } }, 1)
    local expected = oa.stack({ angles:cos(), angles:sin() }, 0)
    assertNear(expected:reshape { 1, -1 }, oa.rope(halves, 3))
    local interleaved = halves:reshape { 2, -1 }:transpose(0, 1):reshape { 1, -1 }
    assertNear(expected:transpose(0, 1):reshape { 1, -1 }, oa.rope(interleaved, 3, 10000, true))
  end)

  it("a convolution's weight gradient has every tap", function()
    local taps = 2000
    local x = row:slice(1, 0, taps + 1):reshape { 1, 1, -1 }
    local dw = oa.conv1dBwdWeight(x, oa.ones { 1, 1, 2 }, oa.zeros { 1, 1, taps }, 1, 0, 1).dWeight
    support.assertClose(x:slice(2, 0, taps) + x:slice(2, 1, taps + 1), dw)
  end)

  it("a step in slices pauses within it, while other ops run", function()
    local step, expected = oa.capture(function(x) return x:softmax() end), row:softmax():copyToHost()
    step:start(row)
    local slices, finished, result = 0, false, nil
    while not finished do
      finished, result = step:resume(0)
      slices = slices + 1
      assert.near(1, (-row):softmax():sum():scalar(), 1e-5)
    end
    assert.is_true(slices >= 6 and result:copyToHost() == expected)
  end)
end)
