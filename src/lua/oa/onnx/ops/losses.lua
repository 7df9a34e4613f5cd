-- Losses over classes, which lie along axis 1.

local oa = require "oa"
local define = require "oa.onnx.define"
local values = require "oa.onnx.values"

local LOSS = { ignore_index = define.INT, reduction = { "mean", "none", "sum" } }

---@param a table
---@param logProbabilities oa.Matrix
---@param labels oa.Matrix
---@param weight? oa.Matrix
---@return oa.Matrix
local function negativeLogLikelihood(a, logProbabilities, labels, weight)
  local ignored = a.ignore_index or math.floor(-2 ^ 31)
  local loss = oa.nllLoss(logProbabilities, labels, ignored, a.reduction, weight, 1)
  return values.shaped(loss, a.reduction == "none" and values.shapeOf(labels) or {})
end

return {
  NegativeLogLikelihoodLoss = define.op("x labels !weight?", LOSS, negativeLogLikelihood, { widens = true }),
  SoftmaxCrossEntropyLoss = define.op("x labels !weight?", LOSS, function(a, x, labels, weight)
    local logProbabilities = x:logSoftmax(1)
    return negativeLogLikelihood(a, logProbabilities, labels, weight), logProbabilities
  end, { outputs = 2, widens = true }),
}
