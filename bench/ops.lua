-- Times single ops, forward and backward, beside PyTorch. From the project's root: make bench-ops
-- The rows are in bench/ops/, one file to a subject. ops.py is the other side, and answers requests line by line.
local median = require "bench.median"
local oa = require "oa"
local ratios = require "bench.ratios"
local turns = require "bench.turns"

local cli = oa.cli

---An input's shape, with its kind in named fields; or a function that makes it.
---@alias bench.Input { [integer]: integer, kind: string?, below: integer?, constant: boolean? }|fun(): oa.Matrix

---@class bench.Row
---@field name string
---@field inputs bench.Input[]
---@field lua fun(...): oa.Matrix
---@field python string a function of the same inputs, with `torch`, `nn` and `F` in scope
---@field layer? { lua: function, python: string } makes a module, which both functions get before the inputs
---@field random? boolean the two sides' numbers are not compared

local command = {
  summary = "Prints PyTorch's time over ours for each op of bench/ops/, forward and backward.",
  flags = {
    { name = "only", placeholder = "NAME,...", help = "the rows or the subjects to run (default: all)" },
    { name = "threads", type = "count", help = "take wall time on so many threads (default: processor time on one)" },
    { name = "rounds", type = "count", default = 3, help = "turns that each side gets" },
    { name = "seconds", type = "positive", default = 0.05, help = "timed in a turn" },
    { name = "python", placeholder = "PATH", default = "python3", help = "a Python with PyTorch and NumPy" },
  },
}

local KINDS = {
  normal = function(shape) return oa.randN(shape) end,
  positive = function(shape) return oa.rand(shape) + 0.5 end,
  unit = function(shape) return oa.rand(shape) * 0.9 + 0.05 end,
  mask = function(shape) return oa.rand(shape):lt(0.5) end,
  index = function(shape, below) return (oa.rand(shape) * below):cast "i32" end,
}

---@param only? string
---@return bench.Row[]
local function choose(only)
  local chosen, wanted, found = {}, {}, {}
  for name in (only or ""):gmatch "[^,]+" do wanted[name] = true end
  for subject in select(2, turns.outputOf "ls bench/ops"):gmatch "([%w_]+)%.lua\n" do
    for _, row in ipairs(require("bench.ops." .. subject)) do
      if not only or wanted[subject] or wanted[row.name] then table.insert(chosen, row) end
      found[subject], found[row.name] = true, true
    end
  end
  for name in pairs(wanted) do
    if not found[name] then cli.fail("bench/ops/ has no row or subject called %s", name) end
  end
  return chosen
end

---@param input bench.Input
---@return oa.Matrix
local function makeInput(input)
  if type(input) == "function" then return input() end
  local make = KINDS[input.kind or "normal"] or cli.fail("no kind of input is called %s", input.kind)
  local matrix = make({ table.unpack(input) }, input.below)
  return matrix:dtype() == "f32" and not input.constant and matrix:requiresGrad(true) or matrix
end

---Runs a row once, and saves its inputs, its result and its gradients for PyTorch.
---@param row bench.Row
---@param path string
---@return function step
local function prepare(row, path)
  local arguments, leaves, saved = {}, {}, {}
  if row.layer then
    arguments[1] = row.layer.lua()
    leaves = arguments[1]:parameters()
    for key, value in pairs(arguments[1]:stateDict()) do saved["layer." .. key] = value:copy() end
  end
  local inputs = {}
  for position, input in ipairs(row.inputs) do
    inputs[position] = makeInput(input)
    table.insert(arguments, inputs[position])
    if inputs[position]:requiresGrad() then table.insert(leaves, inputs[position]) end
    saved["input" .. position] = inputs[position]
  end
  local function step()
    local result = row.lua(table.unpack(arguments))
    if not result:requiresGrad() then return result end
    saved.dy = saved.dy or oa.randN(result:shape()):cast(result:dtype()):keep()
    for _, leaf in ipairs(leaves) do leaf:zeroGrad() end
    result:backward(saved.dy)
    return result
  end
  saved.result = step()
  for position, input in ipairs(inputs) do saved["gradient" .. position] = input:grad() end
  oa.save(path, saved)
  return function() step() end
end

---Steps run in bursts that grow, so that reading the clock costs nothing.
---@return number seconds per step
local function timeSteps(step, seconds, clock)
  local steps, start = 0, clock()
  repeat
    for _ = 0, steps // 2 do oa.scope(step) end
    steps = steps + steps // 2 + 1
  until clock() - start > seconds
  return (clock() - start) / steps
end

cli.run(command, function(flags)
  local rows = choose(flags.only)
  local folder = assert(turns.outputOf "mktemp -d"):gsub("\n", "")
  local _ <close> = setmetatable({}, { __close = function() turns.outputOf("rm -r " .. turns.quote(folder)) end })
  local queue, path = folder .. "/requests", folder .. "/row.npz"
  assert(turns.outputOf("mkfifo " .. turns.quote(queue)))
  local python = ("%s bench/ops.py %s"):format(turns.quote(flags.python), flags.threads or "")
  local answers <close> = assert(io.popen(("exec <%s %s"):format(turns.quote(queue), python)))
  local requests <close> = assert(io.open(queue, "w"))
  local function answer() return answers:read "l" or cli.fail("%s has stopped", flags.python) end
  local function ask(...)
    assert(requests:write((table.concat({ ... }, "\t"):gsub("\n", " ")), "\n"):flush())
    return answer()
  end
  answer() -- PyTorch is loaded

  oa.setThreads(flags.threads or 1)
  local clock, differing = flags.threads and oa.clock or os.clock, {}
  print "| Op | Passes | PyTorch | oa-lua | Ratio | Numbers |\n|---|---|---|---|---|---|"
  for _, row in ipairs(rows) do
    oa.setRngSeed(1)
    local step, ours, theirs = prepare(row, path), {}, {}
    local passes, numbers = ask("load", path, row.python, row.layer and row.layer.python or ""):match "(.*)\t(.*)"
    numbers = row.random and "random" or numbers
    if numbers ~= "same" and not row.random then table.insert(differing, row.name) end
    oa.scope(step)
    for round = 1, flags.rounds do
      ours[round], theirs[round] = timeSteps(step, flags.seconds, clock), tonumber(ask("time", flags.seconds))
    end
    cli.write(("| `%s` | %s | %.1f µs | %.1f µs | %s | %s |\n"):format(
      row.name, passes, 1e6 * median(theirs), 1e6 * median(ours), ratios(theirs, ours), numbers))
    collectgarbage()
  end
  if #differing > 0 then cli.fail("PyTorch's numbers differ in %s", table.concat(differing, ", ")) end
end)
