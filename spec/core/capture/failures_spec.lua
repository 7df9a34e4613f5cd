-- What is left after a captured call fails, and what finalizers may do around one.
local oa = require "oa"
local native = require "oa.native"
local support = require "spec.core.capture.support"

local function values(m) return m:toTable() end

---Garbage whose finalizer is `action`.
local function dropWith(action) setmetatable({}, { __gc = action }) end

describe("a captured step that fails", function()
  it("makes the state of its first call", function()
    local total
    local step = oa.capture(function(index)
      local picked = oa.gather(oa.ones { 2, 1 }, index)
      total = total or oa.full({ 1, 1 }, 5)
      total:addInPlace(picked)
    end)
    assert.error_matches(function() step(oa.matrix({ 9 }, "i32")) end, "outside")
    step(oa.matrix({ 1 }, "i32"))
    assert.same({ { 6 } }, values(total))
  end)

  it("refuses every use of what it stored and did not compute", function()
    local before, after
    local step = oa.capture(function(x, index)
      before = x * 2
      after = oa.gather(before, index) + 1
    end)
    assert.error_matches(function() step(oa.ones { 2, 1 }, oa.matrix({ 9 }, "i32")) end, "outside")
    assert.same({ { 2 }, { 2 } }, values(before))
    local negate = oa.capture(oa.neg)
    negate(oa.ones { 1, 1 })
    for _, use in ipairs { values, negate, function(m) return m + m end, function(m) return m:to "cpu" end } do
      assert.error_matches(function() use(after) end, "captured step that failed or has not finished")
    end
  end)

  it("has its new state at once, and what it computes only when it has finished", function()
    local total, last
    local step = oa.capture(function(x)
      total, last = total or oa.full({ 1 }, 5), x + 1
    end)
    step:start(oa.ones { 1 })
    assert.same({ 5 }, values(total))
    assert.error_matches(function() values(last) end, "has not finished")
    step:resume(math.huge)
    assert.same({ 2 }, values(last))
  end)

  it("raises and leaks nothing whichever allocation fails", function()
    local train = support.training()
    local x, labels = support.batch()
    train(x, labels)
    local function held()
      train(x, labels)
      return { support.reachableObjects(), oa.memory().live }
    end
    local before = held()
    collectgarbage "stop" -- so that nothing is tried again
    local count, left = 0, 0
    while left == 0 do
      count = count + 1
      local step = oa.capture(train)
      native.failAllocation(count)
      local ok, message = pcall(oa.scope, function()
        step(x, labels)
        support.inSlices(step, nil, x, labels)
      end)
      left = native.failAllocation(0)
      assert(ok or message:find "out of memory", message)
    end
    collectgarbage "restart"
    assert.is_true(count > 100)
    assert.same(before, held())
  end)

  it("records all of an op that is tried again for lack of memory", function()
    local w, u = support.leaf { 1 }, support.leaf { 1 }
    w:sum():backward()
    local count, left = 0, 0
    while left == 0 do
      count = count + 1
      local step, x = oa.capture(function(given)
        u:zeroGrad()
        return given + oa.matrix { count } + w:grad()
      end), oa.ones { 1 }
      native.failAllocation(count)
      local ok, message = pcall(step, x)
      left = native.failAllocation(0)
      assert(ok or message:find "out of memory", message)
      u:sum():backward()
      oa.scope(function() -- so that no cached buffer still holds the constant
        for _ = 1, 20 do oa.zeros { 1 } end
      end)
      assert.same({ { count + 2 } }, { values(step(x)), u:grad() })
    end
  end)
end)

describe("a finalizer", function()
  it("that runs during a recording does its work once", function()
    local finalized = oa.zeros { 1 }
    local action = function() finalized:addScalarInPlace(1) end
    local step, runs = support.counted(function(x)
      if action then dropWith(action) end
      action = nil
      return x + 1
    end)
    for index = 1, 4 do assert.same({ index + 1 }, values(step(oa.matrix { index }))) end
    assert.same({ { 1 }, 3 }, { values(finalized), runs() }) -- The first call changes `action`.
  end)

  it("cannot drop a gradient that the recording is about to use", function()
    local w, refusal = support.leaf { 1 }, nil
    w:sum():backward()
    oa.capture(function()
      w:sum():backward()
      dropWith(function() refusal = select(2, pcall(w.zeroGrad, w)) end)
    end)()
    assert.matches("a finalizer cannot use a gradient", refusal)
    assert.same({ 2 }, values(w:grad()))
  end)

  it("that calls a step while it returns its results makes it raise", function()
    local step = oa.capture(function(x)
      oa.setRngSeed(1) -- so that each call frees its recording
      return table.unpack(x:unstack(0))
    end)
    local x, armed = oa.ones { 100, 1 }, true
    local function callAgain()
      if not armed then return end
      dropWith(callAgain)
      pcall(step, x)
    end
    collectgarbage "generational" -- which finalizes young garbage soon, however large the heap
    finally(function()
      armed = false
      collectgarbage "incremental"
    end)
    callAgain()
    assert.error_matches(function()
      for _ = 1, 1e4 do step(x) end
    end, "a finalizer called the step")
  end)

  it("may resume a coroutine inside its scope", function()
    local made
    do
      local resume = coroutine.wrap(function()
        oa.scope(function()
          coroutine.yield()
          made = oa.ones { 1 }
          coroutine.yield()
        end)
      end)
      dropWith(function() resume() end)
      resume()
    end
    for _ = 1, 3 do collectgarbage() end
    assert.same({ 1 }, values(made))
    made:free() -- which must not touch the scope, as that is gone
  end)
end)
