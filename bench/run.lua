-- Times each workload beside its PyTorch twin. From the project's root: make bench
local cli = require("oa").cli
local median = require "bench.median"

local command = {
  summary = "Times the workloads of bench/workloads/ beside PyTorch, each run in a process of its own.",
  flags = {
    { name = "only", placeholder = "NAME,...", help = "the workloads to run (default: all; gpu-... not on cpu)" },
    { name = "device", placeholder = "NAME", default = "cpu", help = "on any other than cpu, PyTorch uses CUDA" },
    { name = "threads", type = "count", help = "CPU threads on both sides (default: one per core)" },
    { name = "rounds", type = "count", default = 3, help = "turns that each side gets" },
    { name = "seconds", type = "positive", default = 4, help = "timed in a turn, after half as long to warm up" },
    { name = "noCompile", type = "boolean", help = "leave out torch.compile, which takes minutes to start" },
    { name = "alone", type = "boolean", help = "leave out PyTorch" },
    { name = "python", placeholder = "PATH", default = "python3", help = "a Python with PyTorch" },
  },
}

local FLAT_KIB = 1024 -- memory that grew by less after the warm-up is flat
local ROW = "%-14s %10s %10s %-10s %7s %12s %10s %10s  %s"

---@class bench.Side
---@field name string
---@field command string
---@field optional? boolean
---@field seconds number[] per step, in each round
---@field peakKib number
---@field growthKib number

local function quote(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

local function outputOf(shellCommand)
  local pipe <close> = assert(io.popen(shellCommand .. " 2>&1"))
  return pipe:read("a")
end

local function chooseWorkloads(only, device)
  local all = outputOf("ls bench/workloads/*.lua"):gsub("bench/workloads/(%S+)%.lua\n", "%1,")
  local chosen = {}
  for name in (only or all):gmatch("[^,]+") do
    if not ("," .. all):find("," .. name .. ",", 1, true) then
      cli.fail("no workload is called %s; there are %s", name, all:sub(1, -2))
    end
    if only or device ~= "cpu" or not name:find("^gpu%-") then table.insert(chosen, name) end
  end
  return chosen
end

---@return bench.Side[] sides ours first
local function makeSides(workload, flags)
  local threads = flags.threads or tonumber(outputOf("nproc"))
  local words = ("%s %s %d %s"):format(quote(workload), quote(flags.device), threads, flags.seconds)
  local peer = ("%s bench/measure.py %s "):format(quote(flags.python), words)
  local sides = {
    { name = "oa-lua", command = ("%s bench/measure.lua %s"):format(quote(arg[-1]), words) },
  }
  if not flags.alone then
    sides[2] = { name = "eager", command = peer .. "eager" }
    sides[3] = not flags.noCompile and { name = "compiled", command = peer .. "compiled", optional = true } or nil
  end
  for _, side in ipairs(sides) do side.seconds, side.peakKib, side.growthKib = {}, 0, 0 end
  return sides
end

---torch.compile needs a C++ compiler, so the comparison goes on without it if it fails.
---@param side bench.Side
---@return boolean measured
local function takeTurn(side)
  local output = outputOf(side.command)
  local seconds, peak, growth = output:match("measured (%S+) (%d+) (%-?%d+)") -- the kernel counts roughly
  if not seconds then
    if not side.optional then cli.fail("%s failed:\n%s", side.command, output) end
    io.stderr:write(("Leaving out %s, which failed:\n%s\n"):format(side.command, output:sub(-500)))
    return false
  end
  table.insert(side.seconds, tonumber(seconds))
  side.peakKib = math.max(side.peakKib, tonumber(peak) or 0)
  side.growthKib = math.max(side.growthKib, tonumber(growth) or 0)
  return true
end

---@param sides bench.Side[]
local function printRow(workload, sides)
  local ours, eager, compiled = table.unpack(sides)
  local function milliseconds(side) return ("%.2f ms"):format(1e3 * median(side.seconds)) end
  local function megabytes(kib) return ("%.0f MB"):format(kib * 1024 / 1e6) end
  local growth = ours.growthKib < FLAT_KIB and "flat" or "grew by " .. megabytes(ours.growthKib)
  local cells = { workload, milliseconds(ours), "", "", "", "", megabytes(ours.peakKib), "", growth }
  if eager then
    local peer = compiled and median(compiled.seconds) < median(eager.seconds) and compiled or eager
    local ratios = {}
    for round, seconds in ipairs(ours.seconds) do ratios[round] = peer.seconds[round] / seconds end
    cells[3], cells[4], cells[8] = milliseconds(peer), peer.name, megabytes(peer.peakKib)
    cells[5] = ("%.2fx"):format(median(ratios))
    cells[6] = ("%.2f-%.2f"):format(math.min(table.unpack(ratios)), math.max(table.unpack(ratios)))
  end
  print(ROW:format(table.unpack(cells)))
  io.stdout:flush()
end

cli.run(command, function(flags)
  local workloads = chooseWorkloads(flags.only, flags.device)
  print(ROW:format("workload", "oa-lua", "PyTorch", "mode", "ratio", "range", "peak RSS", "PyTorch's", "memory"))
  io.stdout:flush()
  for _, workload in ipairs(workloads) do
    local sides = makeSides(workload, flags)
    for _ = 1, flags.rounds do
      for position, side in ipairs(sides) do
        if not takeTurn(side) then sides[position] = nil end
      end
    end
    printRow(workload, sides)
  end
end)
