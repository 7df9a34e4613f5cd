-- The training loop of the examples with a set of samples: shuffled epochs, under a rate that rises and falls.

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local divergence, stop = dofile(folder .. "common/divergence.lua"), dofile(folder .. "common/stop.lua")

local WARMUP_SHARE = 0.1
local JUDGED_STEPS = 10

---The mean of the latest values, which one hard batch does not decide.
---@param values number[]
---@return number
local function latest(values)
  local total, count = 0, math.min(#values, JUDGED_STEPS)
  for index = #values - count + 1, #values do
    total = total + values[index]
  end
  return total / count
end

---@param optimizer oa.optim.Optimizer
---@param set oa.Matrix[] the matrices that are cut into batches
---@param flags table<string, any> with `epochs`, `batch` and `lr`
---@param measure string the name of the figure that is shown
---@param lossOf fun(...: oa.Matrix): oa.Matrix, oa.Matrix? from a batch, what to minimise and, if another, that figure
---@param afterStep? fun(step: integer)
---@return oa.plot.Figure curve of that figure
---@return integer? stoppedAt the last step, if the run was asked to stop early
return function(optimizer, set, flags, measure, lossOf, afterStep)
  local stepsPerEpoch = math.ceil(#set[1] / flags.batch)
  local steps, step, values = flags.epochs * stepsPerEpoch, 0, {}
  local schedule = optim.linearSchedule(flags.lr, steps, { warmup = math.floor(WARMUP_SHARE * steps) })
  local progress = cli.progress(steps, { unit = "samples", perStep = flags.batch })

  local update = oa.capture(function(...)
    optimizer:zeroGrad()
    local loss, shown = lossOf(...)
    loss:backward()
    optimizer:step()
    return (shown or loss):detach()
  end)

  ---@param nextBatch function called here, so that the step's scope releases the batch too
  ---@return number
  local function trainStep(nextBatch)
    return update(nextBatch()):scalar()
  end

  local function curve()
    return oa.plot.line(values, { xLabel = "step", yLabel = measure, logY = true })
  end

  cli.trapInterrupt()
  for epoch = 1, flags.epochs do
    local nextBatch, total = data.batches(set, flags.batch, { shuffle = true }), 0
    for _ = 1, stepsPerEpoch do
      step = step + 1
      optimizer:setLr(schedule(step))
      local value = oa.scope(trainStep, nextBatch)
      total, values[step] = total + value, value
      local stops = step < steps and stop.isRequested()
      if value - value ~= 0 or step % stepsPerEpoch == 0 or stops then
        divergence.check(step, latest(values), values[1], step == steps or stops)
      end
      if afterStep then
        afterStep(step)
      end
      if stops then
        progress:clear()
        return curve(), step
      end
      progress:update(step, ("%s %.4f"):format(measure, value))
    end
    progress:log(("epoch %d: %s %.4f"):format(epoch, measure, total / stepsPerEpoch))
  end
  return curve()
end
