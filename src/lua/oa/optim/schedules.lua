-- Learning-rate schedules. Each is a pure function of the step, so resuming needs nothing but the step.

local options = require "oa.options"

local schedules = {}

---The learning rate of an update; the first is step 1.
---@alias oa.optim.Schedule fun(step: integer): number

local stepRule = options.count()

---Rises in a straight line for `warmup` steps, then follows `after`.
---@param caller string
---@param lr number
---@param warmup integer
---@param after fun(done: integer): number takes the number of updates made since the warm-up
---@return oa.optim.Schedule
local function withWarmup(caller, lr, warmup, after)
  options.argument(caller, "lr", lr, options.nonNegative())
  return function(step, ...) ---@diagnostic disable-line: redundant-parameter
    options.noMore(caller, 1, ...)
    if options.argument(caller, "the step", step, stepRule) <= warmup then
      return lr * step / (warmup + 1)
    end
    return after(step - warmup - 1)
  end
end

local decaySchema = options.declare("optim.cosineSchedule optim.linearSchedule", {
  warmup = options.natural(0),
  finalLr = options.nonNegative(0),
})

---@param caller string
---@param remaining fun(progress: number): number falls from 1 to 0 as the progress goes from 0 to 1
---@return fun(lr: number, steps: integer, options?: {warmup?: integer, finalLr?: number}): oa.optim.Schedule
local function defineDecay(caller, remaining)
  return function(lr, steps, given, ...) ---@diagnostic disable-line: redundant-parameter
    options.noMore(caller, 3, ...)
    options.argument(caller, "steps", steps, options.count())
    local settings = options.check(caller, given, decaySchema)
    local span = steps - settings.warmup
    return withWarmup(caller, lr, settings.warmup, function(done)
      return settings.finalLr + (lr - settings.finalLr) * remaining(done < span and done / span or 1)
    end)
  end
end

local REMAINING = {
  cos = function(progress) return (1 + math.cos(math.pi * progress)) / 2 end,
  linear = function(progress) return 1 - progress end,
}

schedules.cosine = defineDecay("optim.cosineSchedule", REMAINING.cos)

schedules.linear = defineDecay("optim.linearSchedule", REMAINING.linear)

---Rises for `steps` updates and then stays at `lr`.
---@param lr number
---@param steps integer
---@return oa.optim.Schedule
function schedules.warmup(lr, steps, ...)
  local caller = "optim.warmupSchedule"
  options.noMore(caller, 2, ...)
  return withWarmup(caller, lr, options.argument(caller, "steps", steps, options.natural()), function() return lr end)
end

local stepSchema = options.declare("optim.stepSchedule", {
  warmup = options.natural(0),
  gamma = options.nonNegative(0.1),
})

---Multiplies the rate by `gamma` after every `period` updates.
---@param lr number
---@param period integer
---@param given? {warmup?: integer, gamma?: number}
---@return oa.optim.Schedule
function schedules.step(lr, period, given, ...)
  local caller = "optim.stepSchedule"
  options.noMore(caller, 3, ...)
  options.argument(caller, "period", period, options.count())
  local settings = options.check(caller, given, stepSchema)
  return withWarmup(caller, lr, settings.warmup, function(done)
    return lr * settings.gamma ^ math.floor(done / period)
  end)
end

---@class oa.optim.OneCycleOptions
---@field pctStart? number the share of the steps in which the rate rises
---@field annealStrategy? "cos"|"linear" the shape of each rise and fall
---@field divFactor? number `maxLr` over the first rate
---@field finalDivFactor? number the first rate over the last
---@field threePhase? boolean whether it first falls back to the first rate, as fast as it rose

local oneCycleSchema = options.declare("optim.oneCycleSchedule", {
  pctStart = options.probability(0.3),
  annealStrategy = options.oneOf({ "cos", "linear" }, "cos"),
  divFactor = options.positive(25),
  finalDivFactor = options.positive(1e4),
  threePhase = options.boolean(false),
})

---Rises to `maxLr` and then falls far below its start, where it stays from step `steps` on. These are the rates of
---PyTorch's OneCycleLR. The momentum is not cycled.
---@param maxLr number
---@param steps integer
---@param given? oa.optim.OneCycleOptions
---@return oa.optim.Schedule
function schedules.oneCycle(maxLr, steps, given, ...)
  local caller = "optim.oneCycleSchedule"
  options.noMore(caller, 3, ...)
  options.argument(caller, "maxLr", maxLr, options.nonNegative())
  options.argument(caller, "steps", steps, options.count())
  local settings = options.check(caller, given, oneCycleSchema)
  local first, peak = maxLr / settings.divFactor, settings.pctStart * steps - 1
  -- The curve passes through these rates, each after `at` updates, which need not be a whole number.
  local corners = { { at = 0, lr = first }, { at = peak, lr = maxLr } }
  corners[3] = settings.threePhase and { at = 2 * peak, lr = first } or nil
  table.insert(corners, { at = steps - 1, lr = first / settings.finalDivFactor })
  return withWarmup(caller, maxLr, 0, function(done)
    done = math.min(done, steps - 1)
    local index = 2
    while done > corners[index].at do
      index = index + 1
    end
    local from, to = corners[index - 1], corners[index]
    local progress = to.at > from.at and (done - from.at) / (to.at - from.at) or 1
    return to.lr + (from.lr - to.lr) * REMAINING[settings.annealStrategy](progress)
  end)
end

return schedules
