-- Checks the operators against answers that PyTorch computed in float64. docs/internals/testing.md describes the modes.
local oa = require "oa"
local check = require "spec.conformance.check"
local literal = require "spec.conformance.literal"
local precision = require "spec.conformance.precision"
local support = require "spec.support"

local CASES = "spec/conformance/cases/"

local conformance = {}

---The ways to run a case. `applies(case)` picks the cases; `run(case)` raises an error or may return "skipped".
conformance.modes = {
  { name = "plain", applies = function() return true end, run = check.run },
  (require "spec.conformance.views"),
  precision.f64,
  precision.f16,
  precision.bf16,
  (require "spec.conformance.differences"),
  (require "spec.conformance.captured"),
  (require "spec.conformance.second"),
}

---The paths of the committed case files.
function conformance.files()
  local paths = support.listFolder(CASES)
  for i, name in ipairs(paths) do paths[i] = CASES .. name end
  return paths
end

---Reads a case file into an array of { name, cases }, one per op that this build can run.
function conformance.load(path)
  local ops, byName = {}, {}
  assert(loadfile(path, "t", {}))(literal.new, function(case)
    if case.op:find "^linalg%." and not support.hasLapack() then return end
    if not byName[case.op] then
      byName[case.op] = { name = case.op, cases = {} }
      table.insert(ops, byName[case.op])
    end
    table.insert(byName[case.op].cases, case)
  end)
  return ops
end

-- "f64" and "i64" exist on the CPU only.
local function needsCpu(value)
  if literal.is(value) then value = value.dtype end
  if type(value) ~= "table" then return value == "f64" or value == "i64" end
  for key, field in pairs(value) do
    if key ~= "second" and needsCpu(field) then return true end
  end
  return false
end

---The cases of an op that a mode can run on a device.
function conformance.select(op, mode, device)
  local selected = {}
  for number, case in ipairs(op.cases) do
    if mode.applies(case) and (device == "cpu" or not (mode.cpuOnly or needsCpu(case))) then
      table.insert(selected, { number = number, case = case })
    end
  end
  return selected
end

---Runs those cases. Returns how many passed, and a line for each that failed.
function conformance.run(op, mode, device)
  local previousDevice, passed, failures = oa.device(), 0, {}
  oa.setDevice(device)
  if mode.stopsCollector then collectgarbage "stop" end
  for _, entry in ipairs(conformance.select(op, mode, device)) do
    local ok, outcome = pcall(mode.run, entry.case)
    if not ok then
      table.insert(failures, ("%s, case %d, %s: %s"):format(op.name, entry.number, mode.name, outcome))
    elseif outcome ~= "skipped" then
      passed = passed + 1
    end
  end
  if mode.stopsCollector then collectgarbage "restart" end
  oa.setDevice(previousDevice)
  return passed, failures
end

return conformance
