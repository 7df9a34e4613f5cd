-- Times one program of workloads/ in this process, for run.lua. measure.py is its twin.
-- Usage: oa-lua bench/measure.lua PROGRAM NAME=SIZE,... DEVICE THREADS SECONDS eager|captured
local oa = require "oa"
local median = require "bench.median"
local peakKib = require "bench.resident"

local program, sizes, device, threads, seconds, mode = table.unpack(arg)

local LEAST_BURST = 1e-3 -- shorter steps are timed in bursts, so that reading the clock costs nothing

---@return number[] seconds per step, in each burst
local function timeSteps(step, duration)
  local times, burst, finish = {}, 1, oa.clock() + duration
  repeat
    local start, result = oa.clock(), nil
    for _ = 1, burst do result = step() end
    local elapsed = oa.clock() - start
    assert(result == result, "the step gave NaN")
    times[#times + 1] = elapsed / burst
    if elapsed < LEAST_BURST then burst = 2 * burst end
  until start > finish
  return times
end

local shape = {}
for name, value in sizes:gmatch("(%w+)=(%w+)") do shape[name] = tonumber(value) or value end
oa.setDevice(device)
oa.setThreads(tonumber(threads))
oa.setRngSeed(1)
local prepare = mode == "captured" and oa.capture or function(fn) return fn end
local step, multiplyAdds = require("bench.workloads." .. program)(shape, prepare)
step()
timeSteps(step, seconds / 2)
local warmKib = peakKib()
local time = median(timeSteps(step, seconds))
print(("seconds=%.12f peakKib=%d growthKib=%d matrixBytes=%d multiplyAdds=%.0f"):format(
  time, peakKib(), peakKib() - warmKib, oa.memory().peak, multiplyAdds or 0))
