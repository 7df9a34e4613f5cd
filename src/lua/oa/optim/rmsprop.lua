-- RMSprop: each gradient is divided by the running root of its mean square or, if centered, of its variance.

local defineOptimizer = require "oa.optim.optimizer"
local options = require "oa.options"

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
      meanSquare = "squares",
      mean = settings.centered and "means" or nil,
      momentum = settings.momentum > 0 and "momenta" or nil,
    }
  end,
  kernel = 2,
  describe = function(settings)
    return {
      momentum = settings.momentum, squareKept = settings.alpha, eps = settings.eps, weightDecay = settings.weightDecay,
    }
  end,
}
