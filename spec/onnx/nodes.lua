-- Runs the tests that node_cases.py has written. Each must give ONNX's answers, or be refused by name on loading.
local oa = require "oa"
local support = require "spec.support"

local LEAST_PASSES, MANUAL = 1000, "docs/reference/onnx-ops.md"
local BF16_RTOL = 2 ^ -6 -- as ONNX's own runner has it

-- Graphs that spell an op out, and are given the op's own answers, which their nodes cannot reach.
local UNREACHABLE = {
  "^test_bernoulli.*_expanded", -- random
  "^test_logsoftmax_small_log_probability.*_expanded", -- 1 + 3e-8 is rounded before its logarithm is taken
  "^test_attention_4d_causal_fp16_expanded", -- one last place of f16, after rounding at each node
}

local command = {
  summary = "Runs ONNX's node tests through oa.onnx.load.",
  flags = {
    { name = "folder", placeholder = "PATH", default = "build/onnx/nodes", help = "where the tests are" },
    { name = "device", placeholder = "NAME", default = "cpu", help = "where they run" },
    { name = "only", placeholder = "PATTERN", help = "the tests to run, which then also print why they are refused" },
    { name = "captured", type = "boolean", help = "run them as captured steps" },
    { name = "manual", type = "boolean", help = "write the table in " .. MANUAL },
  },
}

local function onDevice(m, device)
  return (device ~= "cpu" and m:dtype() == "i64" and m:cast "i32" or m):to(device)
end

local function compare(got, expected, facts, device)
  expected, got = onDevice(expected, device):to "cpu", got:to "cpu"
  local gotShape, shape = table.concat(got:shape(), ", "), table.concat(expected:shape(), ", ")
  assert(gotShape == shape, ("shape [%s], expected [%s]"):format(gotShape, shape))
  assert(got:dtype() == expected:dtype(), ("dtype %s, expected %s"):format(got:dtype(), expected:dtype()))
  local rtol = math.max(tonumber(facts.rtol), got:dtype() == "bf16" and BF16_RTOL or 0)
  local isRight = got:dtype():find "f"
    and got:cast("f64"):allClose(expected:cast "f64", rtol, tonumber(facts.atol), true)
    or got:eq(expected):all():scalar() == 1
  assert(isRight, ("got\n%s\nexpected\n%s"):format(got, expected))
end

---@return string? refusal
local function run(stem, flags)
  local loaded, model = pcall(oa.onnx.load, stem .. ".onnx")
  if not loaded then return assert(model:match "needs what oa lacks: (.*)", model) end
  local data, facts = oa.load(stem .. ".safetensors")
  local inputs = {}
  while data["input" .. #inputs + 1] do table.insert(inputs, onDevice(data["input" .. #inputs + 1], flags.device)) end
  local call = flags.captured and oa.capture(model) or model
  for _ = 1, 2 do -- The second call uses what the first has remembered.
    local outputs = { call(table.unpack(inputs)) }
    assert(not data["output" .. #outputs + 1], "an output is missing")
    for position, output in ipairs(outputs) do compare(output, data["output" .. position], facts, flags.device) end
  end
end

---What only the CPU, or only an eager call, can do.
local function isExcused(problem, flags)
  return flags.device ~= "cpu" and problem:find "no f64" or flags.captured and problem:find "oa.capture"
end

local function sortedKeys(map)
  local keys = {}
  for key in pairs(map) do table.insert(keys, key) end
  table.sort(keys)
  return keys
end

local function tableOf(ops)
  local whole, rows, refused = {}, {}, {}
  for _, op in ipairs(sortedKeys(ops)) do
    local tally, isKnown = ops[op], require("oa.onnx.ops")[op] or op == "If"
    if not isKnown then
      table.insert(refused, op)
    elseif next(tally.lacks) then
      table.insert(rows, ("| %s | %d of %d | %s |"):format(op, tally.passed, tally.all,
        table.concat(sortedKeys(tally.lacks), ", ")))
    else
      table.insert(whole, op)
    end
  end
  local function wrapped(names)
    return (table.concat(names, ", ") .. ". "):gsub("(" .. ("."):rep(100) .. "%S*) ", "%1\n"):gsub("%s+$", "")
  end
  local exported = {}
  for _, family in ipairs { "basics", "layers" } do
    for op in pairs(require("oa.onnx.export." .. family)) do exported[op] = oa[op] end
  end
  return ("## Ops that pass all their tests\n\n%s\n\n## Ops that pass some\n\n"
    .. "| Op | Passes | The others need |\n|---|---|---|\n%s\n\n"
    .. "## Ops that are refused\n\n%s\n\n## Our ops that export\n\n%s\n")
    :format(wrapped(whole), table.concat(rows, "\n"), wrapped(refused), (wrapped(sortedKeys(exported))))
end

oa.cli.run(command, function(flags)
  oa.setDevice(flags.device)
  local ops, counts = {}, { single = 0, passed = 0, graphs = 0, passedGraphs = 0, excused = 0, failed = 0 }
  for _, file in ipairs(support.listFolder(flags.folder)) do
    local name = file:match "^(.*)%.onnx$"
    for _, pattern in ipairs(UNREACHABLE) do name = name and not name:find(pattern) and name end
    if name and name:find(flags.only or "") then
      local stem = flags.folder .. "/" .. name
      local op = select(2, oa.load(stem .. ".safetensors")).op
      local ok, outcome = pcall(oa.scope, run, stem, flags)
      local passed, excused = ok and not outcome, not ok and isExcused(outcome, flags)
      if not (ok or excused) or flags.only and outcome then print(("%s: %s"):format(name, outcome)) end
      for key, holds in pairs {
        single = op ~= "", passed = op ~= "" and passed, graphs = op == "", passedGraphs = op == "" and passed,
        excused = excused, failed = not (ok or excused),
      } do
        counts[key] = counts[key] + (holds and 1 or 0)
      end
      local tally = ops[op] or { all = 0, passed = 0, lacks = {} }
      ops[op], tally.all, tally.passed = tally, tally.all + 1, tally.passed + (passed and 1 or 0)
      local lacks = (ok and outcome or ""):gsub("the op types ", ""):gsub("the %a+s ", ""):gsub(" of " .. op, "")
      for lack in lacks:gmatch "[^,; ][^,;]*" do tally.lacks[lack] = true end
    end
  end
  ops[""] = nil
  local summary = "%d of %d tests of one node pass, and %d of %d of several. %d need the CPU or an eager call; %d fail."
  print(summary:format(counts.passed, counts.single, counts.passedGraphs, counts.graphs, counts.excused, counts.failed))
  if flags.manual then support.writeFile(MANUAL, support.readFile(MANUAL):match "^(.-\n)## " .. tableOf(ops)) end
  local isPlain = not (flags.only or flags.captured or flags.device ~= "cpu")
  if counts.failed > 0 or isPlain and counts.passed < LEAST_PASSES then oa.cli.fail "the node tests failed" end
end)
