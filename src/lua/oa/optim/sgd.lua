-- Stochastic gradient descent, with plain or Nesterov momentum.

local defineOptimizer = require "oa.optim.optimizer"
local options = require "oa.options"

return defineOptimizer {
  name = "SGD",
  schema = {
    lr = options.nonNegative(1e-3),
    momentum = options.nonNegative(0),
    dampening = options.probability(0),
    nesterov = options.boolean(false),
    weightDecay = options.nonNegative(0),
  },
  objection = function(settings)
    if settings.nesterov and (settings.momentum == 0 or settings.dampening > 0) then
      return "nesterov needs a momentum above 0 and no dampening"
    elseif settings.dampening > 0 and settings.momentum == 0 then
      return "dampening needs a momentum above 0"
    end
  end,
  slots = function(settings)
    if settings.momentum == 0 then
      return {}
    end
    -- The first gradient enters undampened.
    return { momentum = "momenta", started = settings.dampening > 0 and "counts" or nil }
  end,
  kernel = 0,
  describe = function(settings)
    return {
      momentum = settings.momentum, dampening = settings.dampening, weightDecay = settings.weightDecay,
      nesterov = settings.nesterov and settings.momentum > 0,
    }
  end,
}
