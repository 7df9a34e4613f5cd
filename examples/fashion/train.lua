-- The training loop of the image examples: shuffled epochs, with a learning rate that rises and then falls in a line.

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim

local WARMUP_SHARE = 0.1

---@param set oa.Matrix[] the images and their labels
---@param optimizer oa.optim.Optimizer
---@param flags {epochs: integer, batch: integer, lr: number}
---@param lossOf fun(images: oa.Matrix, labels: oa.Matrix): oa.Matrix
return function(set, optimizer, flags, lossOf)
  local stepsPerEpoch = math.ceil(#set[1] / flags.batch)
  local steps, step = flags.epochs * stepsPerEpoch, 0
  local schedule = optim.linearSchedule(flags.lr, steps, { warmup = math.floor(WARMUP_SHARE * steps) })
  local progress = cli.progress(steps, { unit = "images", perStep = flags.batch })

  ---@param nextBatch function called here, so that the step's scope releases the batch too
  ---@return number loss
  local function trainStep(nextBatch)
    step = step + 1
    optimizer:setLr(schedule(step))
    optimizer:zeroGrad()
    local loss = lossOf(nextBatch())
    loss:backward()
    optimizer:step()
    return loss:scalar()
  end

  for epoch = 1, flags.epochs do
    local nextBatch, total = data.batches(set, flags.batch, { shuffle = true }), 0
    for _ = 1, stepsPerEpoch do
      local loss = oa.scope(trainStep, nextBatch)
      if loss - loss ~= 0 then
        cli.fail("the loss is not finite at step %d; try a lower --lr", step)
      end
      total = total + loss
      progress:update(step, ("loss %.4f"):format(loss))
    end
    progress:log(("epoch %d: training loss %.4f"):format(epoch, total / stepsPerEpoch))
  end
end
