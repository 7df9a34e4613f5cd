-- Adam and AdamW, which differ in whether weight decay joins the gradient or shrinks the parameter.

local defineOptimizer = require "oa.optim.optimizer"
local options = require "oa.options"

---@param name string
---@param weightDecay number the default
---@param decoupled boolean
local function defineAdam(name, weightDecay, decoupled)
  return defineOptimizer {
    name = name,
    schema = {
      lr = options.nonNegative(1e-3),
      betas = options.tuple(2, options.fraction(), { 0.9, 0.999 }),
      eps = options.nonNegative(1e-8),
      weightDecay = options.nonNegative(weightDecay),
    },
    slots = function()
      return { firstMoment = "momenta", secondMoment = "squares", step = "counts" }
    end,
    kernel = 1,
    describe = function(settings)
      local betas = settings.betas
      return {
        momentum = betas[1], squareKept = betas[2], eps = settings.eps, weightDecay = settings.weightDecay,
        decoupled = decoupled,
      }
    end,
  }
end

return { Adam = defineAdam("Adam", 0, false), AdamW = defineAdam("AdamW", 0.01, true) }
