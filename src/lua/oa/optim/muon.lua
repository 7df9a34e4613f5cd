-- Muon: momentum whose singular values are pushed towards 1 before it is applied.

local oa = require "oa"
local defineOptimizer = require "oa.optim.optimizer"
local native = require "oa.native"
local options = require "oa.options"

local TRANSPOSED = { 1, 0 }
local LEAST_NORM = 2 ^ -126

---Newton-Schulz iteration: X becomes a·X + (b·G + c·G²)·X, with G = X·Xᵀ taken along the shorter side.
---@param x oa.Matrix `[rows, columns]`
---@param settings table
---@return oa.Matrix
local function orthogonalize(x, settings)
  if x:size(0) > x:size(1) then
    return orthogonalize(x:permute(TRANSPOSED), settings):permute(TRANSPOSED)
  end
  local a, b, c = table.unpack(settings.nsCoefficients)
  x = x / native.lengths(x)[1]:clampMin(1) -- Only a matrix whose norm may overflow is changed by this.
  x = x / native.lengths(x)[0]:clampMin(math.max(settings.eps, LEAST_NORM)) -- That norm bounds every singular value.
  for _ = 1, settings.nsSteps do
    local gram = oa.matMulNt(x, x)
    x = x * a + (gram * b + gram:matmul(gram) * c):matmul(x)
  end
  return x
end

---The factor on the learning rate that evens out the size of updates across shapes.
---@type table<string, fun(rows: integer, columns: integer): number>
local lrAdjustments = {
  original = function(rows, columns) return math.sqrt(math.max(1, rows / columns)) end,
  matchRmsAdamW = function(rows, columns) return 0.2 * math.sqrt(math.max(rows, columns)) end,
}

return defineOptimizer {
  name = "Muon",
  schema = {
    lr = options.nonNegative(1e-3),
    weightDecay = options.nonNegative(0.1),
    momentum = options.probability(0.95),
    nesterov = options.boolean(true),
    nsCoefficients = options.tuple(3, options.number(), { 3.4445, -4.7750, 2.0315 }),
    nsSteps = options.count(5),
    eps = options.nonNegative(1e-7),
    adjustLr = options.oneOf(options.sortedKeys(lrAdjustments), "original"),
  },
  objection = function(_, parameter)
    if #parameter:shape() ~= 2 then
      return ("it must have two dims, got %s; give the others to AdamW"):format(options.show(parameter))
    end
  end,
  slots = function()
    return { momentum = "momenta" }
  end,
  kernel = 3,
  describe = function(settings)
    return { momentum = settings.momentum, weightDecay = settings.weightDecay, decoupled = true }
  end,
  direction = function(gradient, slots, settings)
    local share = settings.nesterov and settings.momentum ^ 2 or settings.momentum -- of the momentum before this step
    local adjustment = lrAdjustments[settings.adjustLr](gradient:size(0), gradient:size(1))
    return (orthogonalize(slots.momentum * share + gradient * (1 - share), settings) * adjustment):contiguous()
  end,
}
