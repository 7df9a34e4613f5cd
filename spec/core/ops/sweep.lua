-- What the sweeps of the op table share: every public op with its declared arguments and its accepted cases.
local conformance = require "spec.conformance"
local literal = require "spec.conformance.literal"
local native = require "oa.native"
local oa = require "oa"
local reference = require "oa.native.reference"

local sweep = {}

-- A call that no case can state, as its result is opaque.
local ROW = literal.new("f32", { 1, 2 }, { 1, -3 })
local EXTRA = { quantize = { args = { ROW, "q8" }, n = 2 } }

---An array of `{name, arguments, cases}`, by name.
function sweep.ops()
  local byName, ops = {}, {}
  for name in pairs(native.ops) do
    byName[name] = { name = name, arguments = reference.op(name).arguments, cases = { EXTRA[name] } }
    ops[#ops + 1] = byName[name]
  end
  for _, file in ipairs(conformance.files()) do
    for _, op in ipairs(conformance.load(file)) do
      for _, case in ipairs(byName[op.name] and op.cases or {}) do
        if not case.refuse then table.insert(byName[op.name].cases, case) end
      end
    end
  end
  table.sort(ops, function(a, b) return a.name < b.name end)
  return ops
end

---Calls the op on arguments that hold matrices. Returns its result by field, with "" for a result that has none.
function sweep.call(name, args, count)
  oa.setRngSeed(1)
  local result = native.ops[name](table.unpack(args, 1, count))
  if type(result) == "userdata" and not oa.isMatrix(result) then result = result:dequantize() end
  return type(result) == "table" and result or { [""] = result }
end

return sweep
