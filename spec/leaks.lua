-- Checks that calls, failed ones above all, leave no matrix and no graph node behind.
local oa = require "oa"
local native = require "oa.native"

local leaks = {}

---With the collector stopped nothing is tried again, and only the scope releases matrices.
function leaks.leavingNothing(body)
  collectgarbage("stop")
  local objects, bytes = native.liveObjects(), oa.memory().live
  local ok, message = pcall(oa.scope, body)
  objects, bytes = native.liveObjects() - objects, oa.memory().live - bytes
  collectgarbage("restart")
  assert(ok, message)
  assert(objects == 0 and bytes == 0, ("%d objects and %d bytes leaked"):format(objects, bytes))
end

---Runs `call(prepare())` with its first allocation failing, then its second, until it needs no more.
function leaks.failEachAllocation(prepare, call)
  local count, isComplete = 0, false
  while not isComplete do
    count = count + 1
    leaks.leavingNothing(function()
      local prepared = prepare()
      native.failAllocation(count)
      local ok, message = pcall(call, prepared)
      isComplete = native.failAllocation(0) > 0
      assert(ok == isComplete, ("allocation %d: %s"):format(count, ok and "its failure went unnoticed" or message))
      assert(ok or message:find("out of memory", 1, true), message)
    end)
  end
end

return leaks
