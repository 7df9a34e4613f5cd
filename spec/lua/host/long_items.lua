-- Calls that a kernel cannot share out among threads, since all their work lies in one row, channel, plane or head.
-- Each entry makes the operands for a size `n`, and returns the call, whose work grows with it.
local oa = require "oa"
local support = require "spec.support"

local function row(n) return oa.rand { 1, n } end
local function index(value) return oa.matrix({ value }, "i32") end

local function gradient(op, x)
  return function()
    local leaf = x:detach():requiresGrad(true)
    op(leaf):sum():backward()
    return leaf:grad()
  end
end

local function scanOperands(n)
  local length = n // 64
  local keys, steps = oa.rand { 1, length, 1, 16 }, oa.rand { 1, length, 1 }
  local bias = oa.zeros { 1, 16 }
  return keys, keys, keys, nil, -steps, steps, steps, nil, bias, bias
end

local function call(op, ...)
  local arguments = table.pack(...)
  return function() return oa[op](table.unpack(arguments, 1, arguments.n)) end
end

local items = {
  softmax = function(n) return call("softmax", row(n)) end,
  logSoftmax = function(n) return call("logSoftmax", row(n)) end,
  softmaxBwd = function(n) return call("softmaxBwd", row(n), row(n)) end,
  logSoftmaxBwd = function(n) return call("logSoftmaxBwd", -row(n), row(n)) end,
  crossEntropy = function(n) return call("crossEntropy", row(n), index(0), -100, 0.1) end,
  crossEntropyBwd = function(n) return gradient(function(x) return oa.crossEntropy(x, index(0)) end, row(n)) end,
  sampleLogits = function(n) return call("sampleLogits", row(n), 1, 0, 1, 7) end,
  gather = function(n) return call("gather", row(n), index(0)) end,
  gatherAlong = function(n) return call("gatherAlong", row(n), oa.zeros({ 1, n }, "i32"), 0) end,
  layerNorm = function(n) return call("layerNorm", row(n), row(n)[0], nil, 1e-5) end,
  rmsNormBwd = function(n) return call("rmsNormBwd", row(n), row(n)[0], row(n)) end,
  batchNormOfPlanes = function(n)
    return call("batchNorm2d", oa.rand { 1, 1, 1, n }, oa.ones { 1 }, oa.ones { 1 }, nil, nil, true)
  end,
  batchNormOfNumbers = function(n)
    return call("batchNorm2d", oa.rand { n // 4, 1, 1, 1 }, oa.ones { 1 }, oa.ones { 1 }, nil, nil, true)
  end,
  batchNorm2dBwd = function(n)
    local x, one = oa.rand { 2, 1, 1, n // 2 }, oa.ones { 1 }
    return call("batchNorm2dBwd", x, one, nil, one, one, nil, x, 1e-5, true)
  end,
  maxPoolOfLargeWindows = function(n) return call("maxPool2d", oa.rand { 1, 1, 64 + n // 2 ^ 16, 128 }, 64, 1, 0) end,
  maxPoolOfOneWindow = function(n)
    local pool, x = oa.nn.MaxPool2d { 1, n }, oa.rand { 1, 1, 1, n }
    return function() return pool(x) end
  end,
  maxPoolBwd = function(n) return gradient(oa.nn.MaxPool2d { 1, 1024 }, oa.rand { 1, 1, 1, n }) end,
  avgPool2d = function(n) return call("avgPool2d", oa.rand { 1, 1, 64 + n // 2 ^ 12, 256 }, 64, 1, 0) end,
  avgPoolOfOneWindow = function(n)
    local pool, x = oa.nn.AvgPool2d { 1, n }, oa.rand { 1, 1, 1, n }
    return function() return pool(x) end
  end,
  upsample = function(n) return call("upsample", oa.rand { 1, 1, n // 1024, 256 }, 2, true) end,
  convOfManyChannels = function(n)
    return call("conv2d", oa.rand { 1, n // 256, 4, 4 }, oa.rand { 8, n // 256, 3, 3 }, nil, 1, 1)
  end,
  winogradOfManyChannels = function(n)
    return call("conv2d", oa.rand { 1, n // 256, 8, 8 }, oa.rand { 16, n // 256, 3, 3 }, nil, 1, 1)
  end,
  winogradWeightsOfManyTiles = function(n)
    local images = oa.rand { n // 4096, 16, 16, 16 }
    return call("conv2dBwdWeight", images, images, oa.rand { 16, 16, 3, 3 }, 1, 1)
  end,
  depthwiseWeights = function(n)
    local images = oa.rand { 1, 16, n // 1024, 64 }
    return call("conv2dBwdWeight", images, images, oa.rand { 16, 1, 3, 3 }, 1, 1, 16)
  end,
  convWeightsOfManyTaps = function(n)
    local taps = n // 64
    return call("conv1dBwdWeight", oa.rand { 1, 1, taps + 255 }, oa.rand { 1, 8, 256 }, oa.rand { 8, 1, taps }, 1, 0, 1)
  end,
  ropeOfManyHeads = function(n) return call("rope", oa.rand { n // 8, 1, 8 }, 5) end,
  ropeOfAWideHead = function(n) return call("rope", row(n // 8), 5) end,
  vqAssign = function(n) return call("vqAssign", oa.rand { 1, 4 }, oa.rand { n // 4, 4 }) end,
  moeExpertPlan = function(n) return call("moeExpertPlan", oa.zeros({ n, 1 }, "i32"), 2) end,
  mamba3Siso = function(n) return call("mamba3Siso", scanOperands(n)) end,
  mamba3SisoBwd = function(n) return call("mamba3SisoBwd", oa.rand { 1, n // 64, 1, 16 }, scanOperands(n)) end,
  deepExpert = function(n)
    local depth = n // 8
    return call("groupedGemmM", oa.rand { 96, depth }, oa.rand { 1, 16, depth }, oa.matrix({ 0, 96 }, "i32"))
  end,
  deepExpertOfOneRow = function(n)
    return call("groupedGemmM", row(2 * n), oa.rand { 1, 1, 2 * n }, oa.matrix({ 0, 1 }, "i32"))
  end,
  manyExperts = function(n)
    return call("groupedGemmM", oa.rand { n // 32, 1 }, oa.rand { n // 32, 1, 1 }, oa.arange(n // 32 + 1))
  end,
  moeCombine = function(n) return call("moeCombine", row(n), row(1), index(0), index(0)) end,
  overflowingSum = function(n) return call("sum", row(n) * 1e38) end,
  arange = function(n) return call("arange", n) end,
  linspace = function(n) return call("linspace", 0, 1, n) end,
  wideAttention = function(n)
    local q, k = oa.rand { 1, 1, 240, n // 128 }, oa.rand { 1, 1, 128, n // 128 }
    return call("attention", q, k, k)
  end,
  wideDistance = function(n) return call("cdist", oa.rand { 32, n // 16 }, row(n // 16)) end,
  distanceFromMany = function(n)
    local many = oa.rand { n // 16, 1 }
    return gradient(function(x) return oa.cdist(many, x) end, row(1))
  end,
}

-- One matrix, whose work grows with the cube of its side.
local SIDES = { inv = 6, cholesky = 9, qr = 5, svd = 3, eigh = 4, lstsq = 4.5 }
for name, scale in pairs(support.hasLapack() and SIDES or {}) do
  items[name] = function(n)
    local side = math.floor(n ^ (1 / 3) * scale)
    local a = oa.rand { side, side } + oa.eye(side) * side
    return function() return oa.linalg[name](a, name == "lstsq" and a or nil) end
  end
end

return items
