-- Lets oa-lua and its peers take turns at a workload, each turn in a process of its own.
local median = require "bench.median"
local oa = require "oa"

local turns = {}

---@class bench.Side
---@field name string
---@field command string
---@field optional? boolean
---@field seconds number[] per step, in each round
---@field most table<string, number> the largest of each other figure that the command printed

---@class bench.Sides
---@field eager? bench.Side
---@field captured? bench.Side
---@field peers bench.Side[] the fastest first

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

---@param name string
---@param command string
---@param optional? boolean
---@return bench.Side
local function newSide(name, command, optional)
  return { name = name, command = command, optional = optional, seconds = {}, most = {} }
end

---What measure.lua and measure.py take.
local function argumentsFor(workload, shape, flags, threads, mode)
  local sizes = {}
  for name, size in pairs(shape) do table.insert(sizes, name .. "=" .. size) end
  return ("%s %s %s %d %s %s"):format(workload.program, table.concat(sizes, ","), turns.quote(flags.device),
    threads or workload.threads or flags.threads, flags.seconds, mode)
end

---@return bench.Side? side nil if the workload or the flags leave that mode out
local function ourSide(mode, workload, shape, flags)
  if workload.eagerOnly and mode ~= "eager" or not workload.eagerOnly and (flags.mode or mode) ~= mode then return end
  local script = workload.program and "measure.lua " .. argumentsFor(workload, shape, flags, nil, mode) or "start.lua"
  return newSide(mode, ("%s bench/%s"):format(turns.quote(arg[-1]), script))
end

---@param peer bench.Peer
---@return bench.Side? side nil if the peer has no twin, or would only repeat another's turn
local function peerSide(peer, workload, shape, flags)
  local twin <close> = io.open(("bench/peers/%s/%s.py"):format(peer.package, workload.program or "start"))
  local sameThreads = peer.threads and (peer.threads == flags.threads or not workload.program)
  if not twin or sameThreads or peer.compiles and workload.eagerOnly then return end
  local module = ("peers.%s.start"):format(peer.package)
  if workload.program then
    local arguments = argumentsFor(workload, shape, flags, peer.threads, peer.compiles and "compiled" or "eager")
    module = ("measure %s %s"):format(peer.package, arguments)
  end
  local command = [[env PYTHONPATH="bench${PYTHONPATH:+:$PYTHONPATH}" %s -m %s]]
  return newSide(peer.name, command:format(turns.quote(flags[peer.python]), module), peer.optional)
end

---A command that does not time itself is timed whole, again and again.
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
---@param peers bench.Peer[]
---@param flags table
---@return bench.Sides
function turns.measure(workload, shape, peers, flags)
  local eager, captured = ourSide("eager", workload, shape, flags), ourSide("captured", workload, shape, flags)
  local order, sides = {}, { eager = eager, captured = captured, peers = {} }
  for _, peer in ipairs(peers) do order[#order + 1] = peerSide(peer, workload, shape, flags) end
  if captured then table.insert(order, #order // 2 + 1, captured) end -- in the middle, close in time to every peer
  if eager then table.insert(order, 1, eager) end

  local failed = {}
  for _ = 1, flags.rounds do
    for _, side in ipairs(order) do failed[side] = failed[side] or not takeTurn(side, flags.seconds) end
  end
  for _, side in ipairs(order) do
    if side ~= eager and side ~= captured and not failed[side] then table.insert(sides.peers, side) end
  end
  table.sort(sides.peers, function(a, b) return median(a.seconds) < median(b.seconds) end)
  return sides
end

return turns
