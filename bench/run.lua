-- Times each workload beside its twins in the peers. From the project's root: make bench
local cli = require("oa").cli
local allPeers = require "bench.peers"
local report = require "bench.report"
local suite = require "bench.suite"
local turns = require "bench.turns"

local SECONDS, QUICK_SECONDS = 4, 0.6

local ids = {}
for index, peer in ipairs(allPeers) do ids[index] = peer.id end
local PEER_IDS = table.concat(ids, ", ")

local command = {
  summary = "Times the workloads of bench/suite.lua beside their peers, each run in a process of its own.",
  flags = {
    { name = "only", placeholder = "NAME,...", help = "the workloads to run (default: all; gpu-... not on cpu)" },
    { name = "odd", type = "boolean", help = "use neighbouring odd sizes" },
    { name = "tenfold", type = "boolean", help = "also run ten times the batch, and show how time and memory grow" },
    { name = "quick", type = "boolean", help = ("short for --no-compile --seconds %s"):format(QUICK_SECONDS) },
    { name = "device", placeholder = "NAME", default = "cpu", help = "off the cpu, the peer is PyTorch on CUDA" },
    { name = "threads", type = "count", help = "CPU threads on every side (default: one per core)" },
    { name = "rounds", type = "count", default = 3, help = "turns that each side gets" },
    {
      name = "seconds",
      type = "positive",
      help = ("timed in a turn, after half as long to warm up (default: %s)"):format(SECONDS),
    },
    { name = "mode", choices = { "eager", "captured" }, help = "time only this one, where a workload has both" },
    { name = "peers", placeholder = "NAME,...", help = "time only these of " .. PEER_IDS },
    { name = "noCompile", type = "boolean", help = "leave out torch.compile, which takes minutes to start" },
    { name = "alone", type = "boolean", help = "leave out every peer" },
    { name = "python", placeholder = "PATH", default = "python3", help = "a Python with PyTorch" },
    { name = "peersPython", placeholder = "PATH", help = "a Python with the other peers (default: leave them out)" },
  },
}

---@param flags table
---@return bench.Peer[]
local function choosePeers(flags)
  local named, chosen = {}, {}
  for _, peer in ipairs(allPeers) do named[peer.id] = peer end
  for id in (flags.peers or PEER_IDS):gmatch("[^, ]+") do
    local peer = named[id] or cli.fail("no peer is called %s; there are %s", id, PEER_IDS)
    if flags.peers and not flags[peer.python] then cli.fail("%s needs %s", id, cli.flagName(peer.python)) end
    local unwanted = flags.alone or flags.noCompile and peer.compiles or flags.device ~= "cpu" and not peer.gpu
    if flags[peer.python] and not unwanted then table.insert(chosen, peer) end
  end
  return chosen
end

---One measurement may fall in a slow moment of the machine, so each row takes another and the best counts.
---@param threads integer
---@param best? number
---@return number? flops nil without the program that `make bench` builds beside the binary
local function measurePeak(threads, best)
  local program = arg[-1]:gsub("[^/]*$", "fma-peak", 1)
  local gigaflops = tonumber((turns.outputOf(("%s %d"):format(turns.quote(program), threads))))
  return gigaflops and math.max(gigaflops * 1e9, best or 0)
end

cli.run(command, function(flags)
  local workloads = suite.choose(flags.only, flags.device)
  flags.threads = flags.threads or tonumber((turns.outputOf("nproc")))
  flags.seconds = flags.seconds or (flags.quick and QUICK_SECONDS or SECONDS)
  flags.noCompile = flags.noCompile or flags.quick
  local peers = choosePeers(flags)
  local peakFlops = flags.device == "cpu" and measurePeak(flags.threads) or nil
  report.printHeadings()
  for _, workload in ipairs(workloads) do
    local shape = suite.with(workload.shape, flags.odd and workload.odd or nil)
    local sides = turns.measure(workload, shape, peers, flags)
    peakFlops = peakFlops and measurePeak(flags.threads, peakFlops)
    report.printRow(workload.name, sides, peakFlops)
    if flags.tenfold and shape.batch then
      local larger = turns.measure(workload, suite.with(shape, { batch = 10 * shape.batch }), peers, flags)
      report.printRow("batch ×10", larger, peakFlops)
      report.printGrowth(sides, larger)
    end
  end
  if peakFlops then print(("\nFMA peak at --threads %d: %.0f GFLOP/s."):format(flags.threads, peakFlops / 1e9)) end
end)
