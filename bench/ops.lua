-- Times single ops, forward and backward, beside PyTorch. From the project's root: make bench-ops
-- The rows are in bench/ops/, one file to a subject. ops.py is the other side, and answers requests line by line.
local median = require "bench.median"
local oa = require "oa"
local ratios = require "bench.ratios"
local rows = require "bench.rows"
local turns = require "bench.turns"

local cli = oa.cli

local LOWEST = 20 -- rows that the summary lists

local command = {
  summary = "Prints PyTorch's time over ours for each op of bench/ops/, forward and backward.",
  flags = {
    { name = "only", placeholder = "NAME,...", help = "the subjects or the ops to run (default: all)" },
    { name = "like", placeholder = "TEXT", help = "run only the rows whose names hold this, such as 'rows of 3'" },
    { name = "forward", type = "boolean", help = "leave the backward passes out" },
    { name = "threads", type = "count", help = "take wall time on so many threads (default: processor time on one)" },
    { name = "rounds", type = "count", default = 3, help = "turns that each side gets" },
    { name = "seconds", type = "positive", default = 0.005, help = "timed in a turn" },
    { name = "python", placeholder = "PATH", default = "python3", help = "a Python with PyTorch and NumPy" },
  },
}

local KINDS = {
  normal = function(shape) return oa.randN(shape) end,
  positive = function(shape) return oa.rand(shape) + 0.5 end,
  unit = function(shape) return oa.rand(shape) * 0.9 + 0.05 end,
  nearOne = function(shape) return oa.rand(shape) * 0.1 + 0.95 end,
  mask = function(shape) return oa.rand(shape):lt(0.5) end,
  index = function(shape, below) return (oa.rand(shape) * below):cast "i32" end,
}

---@param only? string
---@param like? string
---@return bench.Row[]
local function choose(only, like)
  local chosen, wanted, found = {}, {}, {}
  for name in (only or ""):gmatch "[^,]+" do wanted[name] = true end
  local subjects, names = rows.subjects()
  for _, subject in ipairs(names) do
    for _, row in ipairs(subjects[subject]) do
      local asked = not only or wanted[subject] or wanted[row.name]
      found[subject], found[row.name] = true, true
      for op in rows.opsOf(row) do asked, found[op] = asked or wanted[op], true end
      if asked and row.name:find(like or "", 1, true) then table.insert(chosen, row) end
    end
  end
  for name in pairs(wanted) do
    if not found[name] then cli.fail("bench/ops/ has no subject, op or row called %s", name) end
  end
  return #chosen > 0 and chosen or cli.fail("no chosen row has '%s' in its name", like)
end

---@param input bench.Input
---@param forward boolean
---@return oa.Matrix input, oa.Matrix source from which PyTorch makes its own
local function makeInput(input, forward)
  if type(input) == "function" then
    local made = input()
    return forward and made:detach() or made, made
  end
  local make = KINDS[input.kind or "normal"] or cli.fail("no kind of input is called %s", input.kind)
  local source = make({ table.unpack(input) }, input.below)
  local matrix = input.view and rows.compile("x", input.view[1])(source) or source
  return matrix:dtype():find "^f" and not input.constant and not forward and matrix:requiresGrad(true) or matrix, source
end

---Runs a row once, and saves its inputs, its result and its gradients for PyTorch.
---@param row bench.Row
---@param path string
---@param forward boolean
---@return function step, string[] views PyTorch's expression for each input
local function prepare(row, path, forward)
  local arguments, leaves, saved = {}, {}, {}
  if row.layer then
    arguments[1] = row.layer.lua()
    leaves = arguments[1]:parameters()
    for key, value in pairs(arguments[1]:stateDict()) do saved["layer." .. key] = value:copy() end
  end
  local inputs, views = {}, {}
  for position, input in ipairs(row.inputs) do
    inputs[position], saved["input" .. position] = makeInput(input, forward)
    views[position] = type(input) == "table" and input.view and input.view[2] or "x"
    table.insert(arguments, inputs[position])
    if inputs[position]:requiresGrad() then table.insert(leaves, inputs[position]) end
  end
  local function step()
    local result = row.lua(table.unpack(arguments))
    if forward or not result:requiresGrad() then return result end
    saved.dy = saved.dy or oa.randN(result:shape()):cast(result:dtype()):keep()
    for _, leaf in ipairs(leaves) do leaf:zeroGrad() end
    result:backward(saved.dy)
    return result
  end
  saved.result = step()
  for position, input in ipairs(inputs) do saved["gradient" .. position] = input:grad() end
  oa.save(path, saved)
  return function() step() end, views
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

---@param results { name: string, ratio: number }[]
local function summarize(results)
  table.sort(results, function(a, b) return a.ratio < b.ratio end)
  local logarithms, behind = 0, 0
  for _, result in ipairs(results) do
    logarithms, behind = logarithms + math.log(result.ratio), behind + (result.ratio < 1 and 1 or 0)
  end
  cli.write(("\nThe geometric mean of %d rows is %.2f, and %d are below 1. The lowest:\n\n"):format(
    #results, math.exp(logarithms / #results), behind))
  for rank = 1, math.min(LOWEST, #results) do
    cli.write(("    %.2f  %s\n"):format(results[rank].ratio, results[rank].name))
  end
end

cli.run(command, function(flags)
  local chosen = choose(flags.only, flags.like)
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
  local clock, differing, results = flags.threads and oa.clock or os.clock, {}, {}
  print "| Op | Passes | PyTorch | oa-lua | Ratio | Numbers |\n|---|---|---|---|---|---|"
  for _, row in ipairs(chosen) do
    oa.setRngSeed(1)
    local step, views = prepare(row, path, flags.forward and not row.differentiates)
    local layer, ours, theirs, quotients = row.layer and row.layer.python or "", {}, {}, {}
    local passes, numbers = ask("load", path, row.python, layer, table.unpack(views)):match "(.*)\t(.*)"
    numbers = row.random and "random" or numbers
    if numbers ~= "same" and not row.random then table.insert(differing, row.name) end
    oa.scope(step)
    for round = 1, flags.rounds do
      ours[round], theirs[round] = timeSteps(step, flags.seconds, clock), tonumber(ask("time", flags.seconds))
      quotients[round] = theirs[round] / ours[round]
    end
    table.insert(results, { name = row.name, ratio = median(quotients) })
    cli.write(("| `%s` | %s | %.1f µs | %.1f µs | %s | %s |\n"):format(
      row.name, passes, 1e6 * median(theirs), 1e6 * median(ours), ratios(theirs, ours), numbers))
    collectgarbage()
  end
  summarize(results)
  if #differing > 0 then cli.fail("PyTorch's numbers differ in %s", table.concat(differing, ", ")) end
end)
