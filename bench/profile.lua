-- Prints where one captured step of each workload spends its time. From the project's root: oa-lua bench/profile.lua
local oa = require "oa"
local suite = require "bench.suite"

local WARMING_STEPS = 5

local command = {
  summary = "Profiles one step of each workload of bench/suite.lua, by op and kernel.",
  flags = {
    { name = "only", placeholder = "NAME,...", help = "the workloads to run (default: all; gpu-... not on cpu)" },
    { name = "device", placeholder = "NAME", default = "cpu", help = "where they run" },
  },
}

---@param workload bench.Workload
---@return oa.Profile
local function profile(workload)
  oa.setMatmulPrecision "f32"
  local prepare = workload.eagerOnly and function(fn) return fn end or oa.capture
  local step = require("bench.workloads." .. workload.program)(workload.shape, prepare)
  for _ = 1, WARMING_STEPS do step() end
  return (oa.profile(step))
end

oa.cli.run(command, function(flags)
  oa.setDevice(flags.device)
  for _, workload in ipairs(suite.choose(flags.only, flags.device)) do
    -- One that fails, as for lack of memory, does not end the others.
    if workload.program then print(("%s\n%s\n"):format(workload.name, select(2, pcall(profile, workload)))) end
    collectgarbage()
  end
end)
