-- Times captured steps on one thread and on many, beside processes that keep cores busy as a game would.
local oa = require "oa"
local suite = require "bench.suite"

local command = {
  summary = "Shows what threads gain or cost while other processes keep cores busy.",
  flags = {
    { name = "only", placeholder = "NAME,...", default = "tiny-gpt,char-gpt,cnn", help = "the workloads to run" },
    { name = "threads", type = "count", default = oa.threads(), help = "the threads that are compared with one" },
    { name = "busy", type = "count", default = oa.threads(), help = "the busy processes" },
    { name = "rounds", type = "count", default = 5, help = "turns that each side gets" },
    { name = "seconds", type = "positive", default = 1, help = "the length of a turn" },
  },
}

---The mean counts, since what threads cost on a busy machine is a few long waits.
---@param step function
---@param threads integer
---@param seconds number
---@return number seconds per step
local function takeTurn(step, threads, seconds)
  oa.setThreads(threads)
  local start, steps = oa.clock(), 0
  repeat
    step()
    steps = steps + 1
  until oa.clock() > start + seconds
  return (oa.clock() - start) / steps
end

oa.cli.run(command, function(flags)
  -- Each spins until this process closes its input, however it ends.
  local spinners = {}
  for index = 1, flags.busy do
    spinners[index] = io.popen("while :; do :; done & trap \"kill $!\" EXIT INT; cat", "w")
  end
  for _, workload in ipairs(suite.choose(flags.only, "cpu")) do
    local step = require("bench.workloads." .. workload.program)(workload.shape, oa.capture)
    takeTurn(step, 1, flags.seconds / 4)
    local one, many = 0, 0
    for _ = 1, flags.rounds do
      one = one + takeTurn(step, 1, flags.seconds) / flags.rounds
      many = many + takeTurn(step, flags.threads, flags.seconds) / flags.rounds
    end
    print(("%-10s %.3f ms on one thread, %.3f ms on %d: %.2f times the time"):format(
      workload.name, one * 1e3, many * 1e3, flags.threads, many / one))
  end
  for _, spinner in ipairs(spinners) do spinner:close() end
end)
