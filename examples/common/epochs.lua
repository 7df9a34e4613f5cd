-- The training loop of the examples with a set of samples: shuffled epochs, under a rate that rises and falls.

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local divergence, stop = dofile(folder .. "common/divergence.lua"), dofile(folder .. "common/stop.lua")

local WARMUP_SHARE = 0.1
local JUDGED_STEPS, JUDGED_SAMPLES = 10, 256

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

---The figure on the set's first samples. It leaves the model's buffers and the random generator as they were.
---@param model oa.nn.Module
---@param set oa.Matrix[]
---@param lossOf function
---@return number
local function onFirstSamples(model, set, lossOf)
  local saved = oa.serializeCheckpoint { model = model }
  local loss, shown = lossOf(data.batches(set, JUDGED_SAMPLES)())
  oa.loadCheckpoint({ bytes = saved }, { model = model })
  return (shown or loss):scalar()
end

---@param model oa.nn.Module
---@param optimizer oa.optim.Optimizer
---@param set oa.Matrix[] the matrices that are cut into batches
---@param flags table<string, any> with `epochs`, `batch` and `lr`
---@param measure string the name of the figure that is shown
---@param lossOf fun(...: oa.Matrix): oa.Matrix, oa.Matrix? from a batch, what to minimise and, if another, that figure
---@param afterStep? fun(step: integer)
---@return oa.plot.Figure curve of that figure
---@return integer? stoppedAt the last step, if the run was asked to stop early
return function(model, optimizer, set, flags, measure, lossOf, afterStep)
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
  local atStart = oa.scope(onFirstSamples, model, set, lossOf)
  for epoch = 1, flags.epochs do
    local nextBatch, total = data.batches(set, flags.batch, { shuffle = true }), 0
    for _ = 1, stepsPerEpoch do
      step = step + 1
      optimizer:setLr(schedule(step))
      local value = oa.scope(trainStep, nextBatch)
      total, values[step] = total + value, value
      local stops = step < steps and stop.isRequested()
      if value - value ~= 0 then
        divergence.check(step, value, atStart, true)
      elseif (step % stepsPerEpoch == 0 or stops) and divergence.isWorse(latest(values), atStart) then
        -- Those batches may just be harder, so the same samples as at the start decide.
        divergence.check(step, oa.scope(onFirstSamples, model, set, lossOf), atStart, step == steps or stops)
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
