-- Times one workload in this process, for run.lua. measure.py is its twin.
-- Usage: oa-lua bench/measure.lua WORKLOAD DEVICE THREADS SECONDS
-- Prints the median seconds per step, the peak resident KiB, and how many of those came after the warm-up.
local oa = require "oa"
local median = require "bench.median"

local workload, device, threads, seconds = arg[1], arg[2], tonumber(arg[3]), tonumber(arg[4])

local function peakKib()
  local status <close> = assert(io.open("/proc/self/status"))
  return tonumber(status:read("a"):match("VmHWM:%s*(%d+)"))
end

local function timeSteps(step, duration)
  local times, finish = {}, oa.clock() + duration
  repeat
    local start = oa.clock()
    local result = step()
    times[#times + 1] = oa.clock() - start
    assert(result == result, "the step gave NaN")
  until start > finish
  return times
end

oa.setDevice(device)
oa.setThreads(threads)
oa.setRngSeed(1)
local step = dofile(("bench/workloads/%s.lua"):format(workload))
step()
timeSteps(step, seconds / 2)
local warmKib = peakKib()
local times = timeSteps(step, seconds)
print(("measured %.9f %d %d"):format(median(times), peakKib(), peakKib() - warmKib))
