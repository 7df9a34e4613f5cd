-- Compares this build's speed with another's. From the project's root: make bench-against REVISION=main
--
-- Turns that follow each other differ by more than most changes do, as other programs come and go. So here both builds
-- run a workload during the same seconds on the same core, and each divides its own processor time by its steps.
local oa = require "oa"
local ratios = require "bench.ratios"
local suite = require "bench.suite"
local turns = require "bench.turns"

local WARM_UP = 0.5 -- seconds

local command = {
  summary = "Prints this build's time over another's, on one thread, for each CPU workload of bench/suite.lua.",
  flags = {
    { name = "other", placeholder = "PATH", help = "the other build's oa-lua" },
    { name = "only", placeholder = "NAME,...", help = "the workloads to run (default: all)" },
    { name = "rounds", type = "count", default = 5, help = "times that each pair is run" },
    { name = "seconds", type = "positive", default = 1, help = "timed in a round" },
  },
}

---@param binaries string[]
---@param workload bench.Workload
---@param mode string
---@param seconds number
---@return number[] seconds per step, for each binary
local function runTogether(binaries, workload, mode, seconds)
  local start, pipes, times = oa.clock() + WARM_UP, {}, {}
  for index, binary in ipairs(binaries) do
    local line = "exec taskset -c 0 %s bench/against_turn.lua %s %s %f %f 2>&1"
    pipes[index] = assert(io.popen(line:format(turns.quote(binary), workload.name, mode, start, start + seconds)))
  end
  for index, pipe in ipairs(pipes) do
    local output = pipe:read "a"
    times[index] = pipe:close() and tonumber(output) or oa.cli.fail("%s failed:\n%s", binaries[index], output)
  end
  return times
end

---@param binary string
---@param name string in `oa`
---@return boolean
local function has(binary, name)
  local code = ('assert(require("oa").%s)'):format(name)
  return turns.outputOf(("%s -e %s"):format(turns.quote(binary), turns.quote(code))) ~= nil
end

oa.cli.run(command, function(flags)
  if not flags.other then oa.cli.fail "--other must name the build to compare with" end
  print "| Workload | Mode | Time over the other's |\n|---|---|---|"
  for _, workload in ipairs(suite.choose(flags.only, "cpu")) do
    local modes = workload.eagerOnly and { "eager" } or { "eager", "captured" }
    if workload.needs and not has(flags.other, workload.needs) then
      print(("| %s | | skipped: the other build has no oa.%s |"):format(workload.name, workload.needs))
      modes = {}
    end
    for _, mode in ipairs(workload.program and modes or {}) do -- start-up has no steps
      local ours, others = {}, {}
      for round = 1, flags.rounds do
        ours[round], others[round] = table.unpack(runTogether({ arg[-1], flags.other }, workload, mode, flags.seconds))
      end
      print(("| %s | %s | %s |"):format(workload.name, mode, ratios(ours, others, 3)))
      io.stdout:flush()
    end
  end
end)
