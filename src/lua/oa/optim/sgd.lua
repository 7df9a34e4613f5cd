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
    end
  end,
  slots = function(settings)
    if settings.momentum == 0 then
      return {}
    end
    return { momentum = "values", started = settings.dampening > 0 and "count" or nil }
  end,
  update = function(value, gradient, slots, lr, settings)
    if settings.weightDecay > 0 then
      gradient = gradient + value * settings.weightDecay
    end
    local direction = slots.momentum or gradient
    if slots.momentum then
      local added = gradient
      if slots.started then -- The first gradient enters undampened.
        added = gradient * (1 - slots.started:cast(value:dtype()) * settings.dampening)
        slots.started:fillInPlace(1)
      end
      direction:scaleInPlace(settings.momentum)
      direction:addInPlace(added)
      if settings.nesterov then
        direction = gradient + direction * settings.momentum
      end
    end
    value:subInPlace(direction * lr)
  end,
}
