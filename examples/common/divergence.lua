-- When a training example has diverged.

local cli = require("oa").cli

local divergence = {}

---Whether a loss is above the lowest so far by more than noise, and has given back half of what the run had gained.
---@param loss number
---@param start number
---@param lowest? number the start by default
---@return boolean
function divergence.isWorse(loss, start, lowest)
  lowest = math.min(lowest or start, start)
  return loss ~= loss or loss > math.max(1.1 * lowest + 0.1, (start + lowest) / 2)
end

---Whether a loss is beyond the spikes that a run recovers from.
---@param loss number
---@param start number
---@return boolean
function divergence.isHopeless(loss, start)
  return divergence.isWorse(loss / 10, start)
end

---@param step integer
---@param loss number
---@param earlier number
---@return string
function divergence.describe(step, loss, earlier)
  if loss - loss ~= 0 then
    return ("the loss is not finite at step %d"):format(step)
  end
  return ("the loss has diverged from %.4g to %.4g at step %d"):format(earlier, loss, step)
end

---Fails a run that keeps no file, given its training loss now and at the start. Before the end it may still recover.
---@param step integer
---@param loss number
---@param start number
---@param isLast boolean
function divergence.check(step, loss, start, isLast)
  if (isLast and divergence.isWorse or divergence.isHopeless)(loss, start) then
    cli.fail("%s; try a lower --lr", divergence.describe(step, loss, start))
  end
end

return divergence
