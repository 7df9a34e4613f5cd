-- Prints the processor time of a workload's step between two readings of oa.clock, for against.lua.
-- Usage: oa-lua bench/against_turn.lua WORKLOAD eager|captured START FINISH
local oa = require "oa"
local suite = require "bench.suite"

local workload, mode, start, finish = suite.choose(arg[1], "cpu")[1], arg[2], tonumber(arg[3]), tonumber(arg[4])

local LEAST_BURST = 1e-3 -- shorter steps run in bursts, so that reading the clock costs nothing

oa.setThreads(1)
oa.setRngSeed(1)
local prepare = mode == "captured" and oa.capture or function(fn) return fn end
local step = require("bench.workloads." .. workload.program)(workload.shape, prepare)

---@return integer steps
local function runUntil(deadline)
  local steps, burst = 0, 1
  repeat
    local before = oa.clock()
    for _ = 1, burst do step() end
    steps = steps + burst
    if oa.clock() - before < LEAST_BURST then burst = 2 * burst end
  until before > deadline
  return steps
end

runUntil(start)
local used = os.clock()
local steps = runUntil(finish)
print((os.clock() - used) / steps)
