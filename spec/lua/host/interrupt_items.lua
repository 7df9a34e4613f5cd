-- For questions.c. Within one long item a kernel keeps asking for the deadline, stops at the first refusal wherever
-- that falls, and leaves nothing behind that changes the next call.
local oa = require "oa"
local questions = require "questions"

local SIZE = 1 << 20
local STRETCH = 1 << 16

local function bytesOf(result)
  if oa.isMatrix(result) then return result:copyToHost() end
  local parts = {}
  for name, m in pairs(result) do parts[#parts + 1] = name .. m:copyToHost() end
  table.sort(parts)
  return table.concat(parts)
end

for name, prepare in pairs(require "spec.lua.host.long_items") do
  oa.scope(function()
    local call, expected = prepare(SIZE), nil
    local total = questions(function() expected = call() end)
    assert(total >= SIZE / STRETCH / 2, ("%s asks only %d times"):format(name, total))
    for _, share in ipairs { 0.2, 0.5, 0.8 } do
      local answered = math.floor(total * share)
      local asked, stopped = questions(call, answered)
      assert(stopped and asked == answered + 1, ("%s asks %d times, not %d"):format(name, asked, answered + 1))
    end
    assert(bytesOf(call()) == bytesOf(expected), name)
  end)
end

local target, ones = oa.zeros { SIZE }, oa.ones { SIZE }
assert(questions(function() target:addInPlace(ones) end, 0) == 0 and target:sum():scalar() == SIZE)
