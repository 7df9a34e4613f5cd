-- Ops at odd sizes that several threads share, with ragged last vectors and tiles.
local oa = require "oa"

local leaves

local function normal(...)
  leaves[#leaves + 1] = oa.randN { ... }:requiresGrad(true)
  return leaves[#leaves]
end

local function indices(limit, ...) return (oa.rand { ... } * limit):cast("i32") end

local WORKLOADS = {
  elementwise = function() return (normal(301, 1, 7) * normal(59, 7)):gelu():tanh():exp() end,
  halves = function() return (normal(70001):cast("bf16") * 3):cast("f16"):silu() end,
  sum = function() return normal(300007):sum() end,
  columnSums = function() return normal(3, 4001, 37):reduceMean(1) end,
  extremes = function() return normal(7, 50021):reduceMax(1) end,
  cumsum = function() return normal(131, 517):cumsum() end,
  sort = function() return normal(67, 259):sort().values end,
  gather = function() return oa.gather(normal(53, 601), indices(53, 301)) end,
  scatter = function() return oa.scatterAlong(normal(501, 19), indices(19, 501, 45), normal(501, 45), 1, "add") end,
  product = function() return oa.linearRelu(normal(131, 301), normal(197, 301), normal(197)) end,
  productOfOneRow = function() return oa.matMulNt(normal(1, 515), normal(1031, 515)) end,
  productOfBatches = function() return oa.matmul(normal(5, 67, 33), normal(5, 33, 71)) end,
  quantized = function() return oa.matMulNt(normal(7, 333), oa.randN { 1031, 333 }:quantize("q4")) end,
  softmax = function() return normal(301, 259):softmax() end,
  crossEntropy = function() return oa.crossEntropy(normal(601, 131), indices(131, 601)) end,
  layerNorm = function() return oa.layerNorm(normal(601, 131), normal(131), normal(131), 1e-5) end,
  attention = function()
    return oa.attention(normal(2, 4, 133, 24):rope(), normal(2, 2, 133, 24), normal(2, 2, 133, 24), { causal = true })
  end,
  gru = function() return oa.gruScan(normal(61, 5, 3 * 67), normal(3 * 67, 67) / 8, 67, 5, 61, normal(3 * 67)).out end,
  maskedLstm = function()
    local mask, weight = oa.rand { 29, 4 }:gt(0.3), normal(4 * 131, 131) / 11
    return oa.lstmScan(normal(29, 4, 4 * 131), weight, 131, 4, 29, nil, normal(29, 131), nil, mask).out
  end,
  dropout = function() return normal(70001):dropout(0.3) end,
  threefry = function() return oa.threefry(indices(99, 2), indices(1e9, 5003, 2)) end,
}

---Runs them all. Returns their results and the gradients of their inputs, by name.
return function()
  local outcomes = {}
  for name, workload in pairs(WORKLOADS) do
    oa.setRngSeed(1)
    leaves = {}
    local result = workload()
    outcomes[name] = result:detach()
    if result:requiresGrad() then oa.sum(result * oa.philoxUniform(result)):backward() end
    for number, leaf in ipairs(leaves) do outcomes[("%s, gradient %d"):format(name, number)] = leaf:grad() end
  end
  return outcomes
end
