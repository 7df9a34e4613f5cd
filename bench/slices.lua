-- How closely `step:resume` keeps to its time, and that slices give the unsliced results. From the project's root:
-- build/oa-lua bench/slices.lua
local Gpt = require "bench.gpt"
local oa = require "oa"
local cli = oa.cli

local SHAPE = { context = 64, vocabulary = 65, width = 128, hidden = 512, blocks = 4, heads = 4 }

local command = {
  summary = "Runs char-gpt's training step whole and in slices, and prints the distribution of the slices' times.",
  flags = {
    { name = "milliseconds", type = "positive", default = 2, help = "given to each slice" },
    { name = "batch", type = "count", default = 16, help = "sequences in a step" },
    { name = "steps", type = "count", default = 100, help = "steps on each side" },
    { name = "idle", type = "nonNegative", default = 1, help = "milliseconds between slices, so that workers sleep" },
  },
}

---Trains from a fixed seed, running each step through `run`.
---@param flags table
---@param run fun(step: oa.Step, ids: oa.Matrix, labels: oa.Matrix): oa.Matrix
---@return string weights
local function train(flags, run)
  oa.setRngSeed(1)
  local model = Gpt(SHAPE)
  local optimizer = oa.optim.AdamW(model:parameters())
  local step = oa.capture(function(ids, labels)
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(ids), labels)
    loss:backward()
    optimizer:step()
    return loss
  end)
  local function randomIds() return (oa.rand { flags.batch, SHAPE.context } * SHAPE.vocabulary):cast("i32") end
  for _ = 1, flags.steps do
    oa.scope(function() run(step, randomIds(), randomIds()) end)
  end
  local weights = {}
  for index, parameter in ipairs(model:parameters()) do weights[index] = oa.copyToHost(parameter) end
  return table.concat(weights)
end

---Adds the milliseconds that the call takes to `times`.
---@param times number[]
---@return any ...
local function timed(times, fn, ...)
  local start = oa.clock()
  local first, second = fn(...)
  times[#times + 1] = 1000 * (oa.clock() - start)
  return first, second
end

---@param times number[]
---@param share number
---@return number
local function quantile(times, share)
  table.sort(times)
  return times[math.ceil(share * #times)]
end

cli.run(command, function(flags)
  local wholes, slices, late = {}, {}, 0
  local whole = train(flags, function(...) return (timed(wholes, ...)) end)
  local sliced = train(flags, function(step, ...)
    step:start(...)
    while true do
      local finished, loss = timed(slices, step.resume, step, flags.milliseconds)
      late = late + (slices[#slices] >= 1.5 * flags.milliseconds and 1 or 0)
      if finished then return loss end
      local wake = oa.clock() + flags.idle / 1000
      repeat until oa.clock() >= wake
    end
  end)
  print(("A whole step takes %.1f ms on %d threads, or %.1f slices of %g ms. The weights %s."):format(
    quantile(wholes, 0.5), oa.threads(), #slices / flags.steps, flags.milliseconds,
    whole == sliced and "are the same bit for bit" or "DIFFER"))
  print(("Slices: median %.2f ms, 99th percentile %.2f ms, longest %.2f ms; %.2f%% are under %g ms."):format(
    quantile(slices, 0.5), quantile(slices, 0.99), quantile(slices, 1), 100 - 100 * late / #slices,
    1.5 * flags.milliseconds))
end)
