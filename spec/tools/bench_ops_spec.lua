-- The sweep of `make bench-ops` keeps up with the op table. Nothing is timed here.
require "oa"
local native = require "oa.native"
local rows = require "bench.rows"
local untimed = require "bench.untimed"

describe("bench/ops/", function()
  local timed, names, repeated = {}, {}, {}
  for _, subject in pairs((rows.subjects())) do
    for _, row in ipairs(subject) do
      for op in rows.opsOf(row) do timed[op] = true end
      if names[row.name] then table.insert(repeated, row.name) end
      names[row.name] = true
    end
  end

  it("gives each row a name of its own", function() assert.same({}, repeated) end)

  it("has a row for each op, or else one reason in bench/untimed.lua", function()
    local faults, excused = {}, {}
    for _, patterns in pairs(untimed) do
      for pattern in patterns:gmatch "%S+" do
        faults[pattern] = "excuses no op"
        for op in pairs(native.ops) do
          if op:find("^" .. pattern .. "$") then excused[op], faults[pattern] = true, nil end
        end
      end
    end
    for op in pairs(native.ops) do
      if timed[op] == excused[op] then faults[op] = timed[op] and "has a row and a reason" or "has neither" end
    end
    assert.same({}, faults)
  end)
end)
