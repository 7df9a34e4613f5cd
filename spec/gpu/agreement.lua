-- Prints each computation that Vulkan and the CPU's f64 disagree on, then how many were compared.
-- Usage: oa-lua spec/gpu/agreement.lua GROUP...
local oa = require "oa"

local compared = 0

-- `fn` runs on both devices, and so do the gradients of its float operands.
local function compare(name, tolerance, fn, ...)
  local operands, outcomes, weights = { ... }, {}, nil
  for _, device in ipairs { "cpu", "vulkan" } do
    local placed = {}
    for i, m in ipairs(operands) do
      local float = m:dtype() == "f32"
      placed[i] = m:cast(float and device == "cpu" and "f64" or m:dtype()):to(device):requiresGrad(float)
    end
    local result = fn(table.unpack(placed))
    weights = weights or oa.rand(result:shape())
    if result:requiresGrad() then (result * weights:cast(result:dtype()):to(device)):sum():backward() end
    outcomes[device] = { result }
    for _, m in ipairs(placed) do table.insert(outcomes[device], m:grad() or nil) end
  end
  for i, expected in ipairs(outcomes.cpu) do
    expected = expected:detach():cast("f64")
    local miss = (outcomes.vulkan[i]:detach():to("cpu"):cast("f64") - expected):abs() / (expected:abs() + 1)
    local worst = miss:reduceMax():scalar()
    if worst > tolerance or worst ~= worst then print(("%s, output %d: off by %g"):format(name, i, worst)) end
  end
  compared = compared + 1
end

local function labels(size, classes)
  return (oa.rand(type(size) == "table" and size or { size }) * classes):cast "i32"
end

local groups = {}

function groups.rows()
  for _, length in ipairs { 1, 7, 31, 33, 65, 1025 } do
    local function check(name, fn, ...) compare(name .. " over " .. length, 2e-5, fn, oa.randN { 11, length }, ...) end
    check("sum", function(x) return x:sum(1) end)
    check("column sum", function(x) return x:transpose():sum(0) end)
    check("argMaxAlong", oa.argMaxAlong)
    check("softmax", oa.softmax)
    check("rmsNorm", function(x, w) return x:rmsNorm(w, 1e-5) end, oa.randN { length })
    check("layerNorm", function(x, w) return x:layerNorm(w, w, 1e-2) end, oa.randN { length })
    check("crossEntropy", oa.crossEntropy, labels(11, length))
    check("linear", function(w, x) return x:linear(w) end, oa.randN { 1, length } / length ^ 0.5)
    check("sampleLogits", function(x) return x:sampleLogits(1, 0, 0.9, 5) end)
    compare("attention over " .. length, 2e-5, oa.attention, oa.randN { 1, 1, 3, 8 }, oa.randN { 1, 1, length, 8 },
      oa.randN { 1, 1, length, 8 })
  end
end

-- Each is beyond the 65,535 iterations after which Debian 12's software driver silently ends a loop.
function groups.long()
  local long = 70001
  compare("a deep product", 1e-4, oa.matmul, oa.rand { 5, long } / 100, oa.rand { long, 3 })
  compare("a long dot product", 1e-4, oa.linear, oa.rand { 1, 4 * long } / 100, oa.rand { 2, 4 * long })
  compare("one index throughout", 1e-4, oa.gather, oa.rand { 2, 3 }, oa.ones({ long }, "i32"))
  compare("cumsum", 1e-4, oa.cumsum, oa.rand { long })
  compare("sort", 0, function(x) return x:sort().indices end, labels(long, 1000))
  compare("logSoftmax", 1e-4, oa.logSoftmax, oa.randN { 2, long })
end

local function compareAttention(name, tolerance, sizes, options)
  local batch, heads, keyHeads, queries, keys, width, valueWidth = table.unpack(sizes)
  compare(name, tolerance, function(q, k, v) return oa.attention(q, k, v, options) end,
    oa.randN { batch, heads, queries, width }, oa.randN { batch, keyHeads, keys, width },
    oa.randN { batch, keyHeads, keys, valueWidth })
end

local function compareConvolution(name, tolerance, images, weight)
  compare(name, tolerance, function(x, w, bias) return oa.conv2d(x, w, bias, 1, 1) end, oa.randN(images) / 8,
    oa.randN(weight) / 8, oa.randN { weight[1] })
end

-- Several workgroups make each of these results, most of them in a tree of more than one level.
function groups.pieces()
  for _, shape in ipairs { { 4300, 33 }, { 1100, 36 }, { 9004, 1 } } do
    compare("column sum of " .. shape[2], 1e-4, function(x) return x:sum(0) end, oa.randN(shape))
    compare("column maximum of " .. shape[2], 0, function(x) return x:argMaxAlong(0) end, labels(shape, 500):cast "f32")
  end
  for _, shape in ipairs { { 403, 19 }, { 70, 36 }, { 19, 601 } } do
    compare("layerNorm of " .. shape[2], 1e-4, function(x, w, bias) return x:layerNorm(w, bias, 1e-2) end,
      oa.randN(shape), oa.randN { shape[2] }, oa.randN { shape[2] })
  end
  local wide = oa.randN { 41, 52 } -- enough to be loaded four at a time
  compare("softmax by fours", 2e-5, oa.softmax, wide)
  compare("crossEntropy by fours", 2e-5, oa.crossEntropy, wide, labels(41, 52))
  local function batchNorm(x, gamma) return oa.batchNorm2d(x, gamma, gamma, nil, nil, true).out end
  compare("batch norm by fours", 1e-4, batchNorm, oa.randN { 3, 2, 50, 58 }, oa.randN { 2 })
  compareAttention("decoding", 2e-5, { 2, 6, 2, 2, 700, 20, 36 }, { causal = true })
  compareAttention("decoding in a window", 2e-5, { 1, 5, 1, 3, 300, 7, 131 }, { window = 140, causal = true })
  for _, length in ipairs { 0, 1, 130 } do
    compareAttention("decoding from a cache of " .. length, 2e-5, { 1, 3, 1, 1, 400, 8, 8 }, { keyLength = length })
  end
  compareConvolution("a deep convolution", 1e-4, { 1, 190, 3, 3 }, { 5, 190, 3, 3 })
  compareConvolution("a convolution of many windows", 1e-4, { 5, 2, 19, 19 }, { 5, 2, 3, 3 })
  for _, case in ipairs { { 7, 8300, 3 }, { 300, 90, 35 }, { 1030, 40, 3 } } do
    compare("an embedding of " .. case[1], 1e-4, oa.gather, oa.randN { case[1], case[3] }, labels(case[2], case[1]))
  end
end

function groups.attention()
  compareAttention("attention by tiles", 2e-5, { 2, 4, 2, 70, 131, 9, 67 }, { causal = true })
end

function groups.activations()
  local points = oa.matrix { -1e4, -90, -13.3, -1e-6, 0, 1e-6, 13.3, 90, 1e4 }
  for _, name in ipairs { "relu", "sigmoid", "tanh", "softplus", "silu", "gelu", "mish", "erf", "sin", "cos" } do
    compare(name, 1e-6, oa[name], points)
  end
  compare("elu", 1e-6, function(x) return x:elu(1.5) end, points)
  compare("sin far out", 1e-6, oa.sin, oa.matrix { 1e10, -3e20, 3e38, 0.8 })
  compare("tanh near 0", 1e-6, function(x) return x:tanh() * 1e6 end, oa.matrix { 1e-6, -3e-6 })
  compare("a negative base", 1e-6, function(x) return x:pow(3) end, oa.matrix { -3, 0, 2 })
  compare("mod", 0, function(x) return (x % 7):detach() end, oa.matrix { 1e10, -3e20, 14, -14, 6.5 })
end

oa.setRngSeed(1)
for _, name in ipairs(arg) do groups[name]() end
print(compared .. " compared")
