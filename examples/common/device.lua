-- The flags that say where an example computes.

local oa = require "oa"

local device = {}

---@type oa.cli.Flag
device.flag = { name = "device", placeholder = "NAME", default = "cpu", help = "one that `oa-lua --devices` lists" }

---@type oa.cli.Flag
device.threadsFlag = { name = "threads", type = "count", help = "CPU threads (default: one per core, up to 16)" }

---@param flags table<string, any>
function device.select(flags)
  local ok, problem = pcall(oa.setDevice, flags.device)
  if not ok then
    oa.cli.fail("%s", (tostring(problem):gsub("^.-setDevice: ", ""):gsub("oa%.devices%(%)", "`oa-lua --devices`")))
  end
  if flags.threads then
    oa.setThreads(flags.threads)
  end
end

return device
