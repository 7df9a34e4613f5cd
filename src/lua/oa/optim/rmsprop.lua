-- RMSprop: each gradient is divided by the running root of its mean square or, if centered, of its variance.

local defineOptimizer = require "oa.optim.optimizer"
local options = require "oa.options"

---@param average oa.Matrix
---@param sample oa.Matrix
---@param kept number the share of the old average
local function updateAverage(average, sample, kept)
  average:scaleInPlace(kept)
  average:addInPlace(sample * (1 - kept))
end

return defineOptimizer {
  name = "RMSprop",
  schema = {
    lr = options.nonNegative(1e-2),
    alpha = options.probability(0.99),
    eps = options.nonNegative(1e-8),
    weightDecay = options.nonNegative(0),
    momentum = options.nonNegative(0),
    centered = options.boolean(false),
  },
  slots = function(settings)
    return {
      meanSquare = "values",
      mean = settings.centered and "values" or nil,
      momentum = settings.momentum > 0 and "values" or nil,
    }
  end,
  update = function(value, gradient, slots, lr, settings)
    if settings.weightDecay > 0 then
      gradient = gradient + value * settings.weightDecay
    end
    local spread = slots.meanSquare
    updateAverage(spread, gradient * gradient, settings.alpha)
    if slots.mean then
      updateAverage(slots.mean, gradient, settings.alpha)
      spread = (spread - slots.mean * slots.mean):clampMin(0) -- Rounding can take a variance below 0.
    end
    local direction = gradient / (spread:sqrt() + settings.eps)
    if slots.momentum then
      slots.momentum:scaleInPlace(settings.momentum)
      slots.momentum:addInPlace(direction)
      direction = slots.momentum
    end
    value:subInPlace(direction * lr)
  end,
}
