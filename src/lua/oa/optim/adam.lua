-- Adam and AdamW, which differ in whether weight decay joins the gradient or shrinks the parameter.

local defineOptimizer = require "oa.optim.optimizer"
local native = require "oa.native"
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
      return { firstMoment = "values", secondMoment = "values", step = "count" }
    end,
    updateGroup = function(group, parameters, slots)
      local first, second, steps = {}, {}, {}
      for index, own in ipairs(slots) do
        first[index], second[index], steps[index] = own.firstMoment, own.secondMoment, own.step
      end
      local settings = group.settings
      local beta1, beta2, decay = settings.betas[1], settings.betas[2], settings.weightDecay
      native.adamStep(parameters, first, second, steps, group.rate, beta1, beta2, settings.eps, decay, decoupled)
    end,
  }
end

return { Adam = defineAdam("Adam", 0, false), AdamW = defineAdam("AdamW", 0.01, true) }
