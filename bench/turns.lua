-- Lets oa-lua and PyTorch take turns at a workload, each turn in a process of its own.
local median = require "bench.median"
local oa = require "oa"

local turns = {}

---@class bench.Side
---@field command string
---@field optional? boolean
---@field seconds number[] per step, in each round
---@field most table<string, number> the largest of each other figure that the command printed

---@alias bench.Sides table<"eager"|"captured"|"peerEager"|"peerCompiled", bench.Side>

local ORDER = { "eager", "peerEager", "captured", "peerCompiled" }

---@param word any
---@return string
function turns.quote(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

---@param command string
---@return string? output if it succeeded
---@return string output
function turns.outputOf(command)
  local pipe = assert(io.popen(("exec %s 2>&1"):format(command)))
  local output = pipe:read("a")
  return pipe:close() and output or nil, output
end

---@return bench.Sides
local function sidesFor(workload, shape, flags)
  local sizes = {}
  for name, size in pairs(shape) do table.insert(sizes, name .. "=" .. size) end
  local function side(interpreter, extension, mode)
    local script = "bench/start." .. extension
    if workload.program then
      script = ("bench/measure.%s %s %s %s %d %s %s"):format(extension, workload.program, table.concat(sizes, ","),
        turns.quote(flags.device), workload.threads or flags.threads, flags.seconds, mode)
    end
    local command = turns.quote(interpreter) .. " " .. script
    return { command = command, optional = mode == "compiled", seconds = {}, most = {} }
  end
  local compiles = not (flags.alone or flags.noCompile or workload.eagerOnly)
  return {
    eager = side(arg[-1], "lua", "eager"),
    captured = not workload.eagerOnly and side(arg[-1], "lua", "captured") or nil,
    peerEager = not flags.alone and side(flags.python, "py", "eager") or nil,
    peerCompiled = compiles and side(flags.python, "py", "compiled") or nil,
  }
end

---A command that does not time itself is timed whole, again and again. torch.compile needs a C++ compiler, so the
---comparison goes on without it if it fails.
---@param side bench.Side
---@param seconds number
---@return boolean measured
local function takeTurn(side, seconds)
  local times, finish = {}, oa.clock() + seconds
  repeat
    local start = oa.clock()
    local succeeded, output = turns.outputOf(side.command)
    if not succeeded then
      if not side.optional then oa.cli.fail("%s failed:\n%s", side.command, output) end
      io.stderr:write(("Leaving out %s, which failed:\n%s\n"):format(side.command, output:sub(-500)))
      return false
    end
    table.insert(times, tonumber(output:match("seconds=(%S+)")) or oa.clock() - start)
    for name, figure in output:gmatch("(%a+)=(%d+)%s") do
      side.most[name] = math.max(side.most[name] or 0, tonumber(figure) --[[@as number]])
    end
  until oa.clock() > finish
  table.insert(side.seconds, median(times))
  return true
end

---@param workload bench.Workload
---@param shape bench.Shape
---@param flags table
---@return bench.Sides
function turns.measure(workload, shape, flags)
  local sides = sidesFor(workload, shape, flags)
  for _ = 1, flags.rounds do
    for _, name in ipairs(ORDER) do
      if sides[name] and not takeTurn(sides[name], flags.seconds) then sides[name] = nil end
    end
  end
  return sides
end

return turns
