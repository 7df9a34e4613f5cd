local oa = require "oa"
local native = require "oa.native"
local support = require "spec.core.support"

local assertClose, assertFails, leaf = support.assertClose, support.assertFails, support.leaf
local MB = 1 << 20

local function isReleased(m)
  return tostring(m) == "released matrix"
end

describe("oa.scope", function()
  it("releases what is made inside, except what is returned or kept", function()
    local outside, dropped, kept = oa.ones { 1 }, nil, nil
    local plain, nested, last = oa.scope(function(x)
      dropped, kept = x + 1, (x + 2):keep()
      local cycle = { list = { x + 3 }, [x + 4] = "key" }
      cycle.self = cycle
      return x + 5, cycle, nil
    end, outside)
    assert.is_true(isReleased(dropped))
    assertClose({ { 1 }, { 3 }, { 4 }, { 6 } }, { outside, kept, nested.list[1], plain })
    for key in pairs(nested) do assert.is_false(isReleased(key)) end
    assert.is_nil(last)
  end)

  it("hands what it returns to the scope around it", function()
    local returned, kept
    oa.scope(function()
      local earlier = oa.ones { 1 }
      returned = oa.scope(function()
        kept = oa.ones { 1 }:keep()
        return earlier + 1, earlier
      end)
      assertClose({ 3 }, returned + earlier)
    end)
    assert.same({ true, false }, { isReleased(returned), isReleased(kept) })
  end)

  it("leaves views, parameters, gradients and optimizer state alone", function()
    local layer, optimizer, gradient
    local row = oa.scope(function()
      layer = oa.nn.Linear(2, 1)
      optimizer = oa.optim.Adam(layer:parameters())
      layer(oa.ones { 1, 2 }):sum():backward()
      optimizer:step()
      gradient = layer.weight:grad()
      return oa.matrix { { 1, 2 }, { 3, 4 } }[1]
    end)
    optimizer:step()
    assertClose({ { 3, 4 }, { { 1, 1 } } }, { row, gradient })
  end)

  it("releases after an error too, which it passes on", function()
    local inside
    local _, thrown = pcall(oa.scope, function()
      inside = oa.ones { 1 }
      error { evidence = inside + 1 }
    end)
    assert.is_true(isReleased(inside))
    assertClose({ 2 }, thrown.evidence)
  end)

  it("leaves the place of an error in its traceback", function()
    local function culprit() error("stop") end
    local _, traceback = xpcall(oa.scope, debug.traceback, oa.noGrad, function() culprit() end)
    assert.matches("in upvalue 'culprit'", traceback)
  end)

  it("ends when its coroutine is closed", function()
    local thread = coroutine.create(oa.scope)
    local _, inside = coroutine.resume(thread, function() coroutine.yield(oa.ones { 1 }) end)
    assert.is_true(coroutine.close(thread))
    assert.is_true(isReleased(inside))
  end)

  it("returns any number of results", function()
    local results = { oa.scope(function() return table.unpack(oa.arange(5000):unstack()) end) }
    assert.same({ 0, 4999 }, { results[1]:scalar(), results[5000]:scalar() })
  end)

  it("belongs to its coroutine, which may yield", function()
    local resume = coroutine.wrap(oa.scope)
    local inside = oa.scope(resume, function() coroutine.yield(oa.ones { 1 }) end)
    local meanwhile = inside + 1
    resume()
    assert.same({ true, false }, { isReleased(inside), isReleased(meanwhile) })
  end)

  it("leaves the matrices of an abandoned coroutine to the collector", function()
    local before = support.reachableObjects()
    local survivor = coroutine.wrap(oa.scope)(function() coroutine.yield(oa.ones { 1 }, oa.zeros { 1 }) end)
    assert.equal(before + 1, support.reachableObjects())
    assertClose({ 1 }, survivor)
  end)

  it("copes with the collector running inside", function()
    local before = support.reachableObjects()
    oa.scope(function()
      local held = {}
      for i = 1, 30 do held[i % 4] = oa.ones { 1 } end
      collectgarbage()
      assertClose({ 1 }, held[1])
    end)
    assert.equal(before, native.liveObjects())
  end)
end)

describe("a released matrix", function()
  it("gives its memory back at once", function()
    collectgarbage()
    local before = oa.memory().live
    do
      local m <close> = oa.zeros { MB }
      assert.equal(before + 4 * m:size(), oa.memory().live)
    end
    assert.equal(before, oa.memory().live)
  end)

  it("says what to do when it is used, and may be released again", function()
    local m = oa.ones { 2 }
    m:free()
    m:free()
    for _, use in ipairs {
      function() return m + 1 end,
      function() return #m end,
      function() return m[0] end,
      function() return m:shape() end,
      function() return m:toTable() end,
      function() return m:keep() end,
      function() return oa.stack { m } end,
    } do
      assertFails(use, "memory_spec.lua:", "released it; return it from the scope, or mark it with m:keep()")
    end
  end)
end)

-- The number that code prints in a new process, as the peak is that of the whole run.
local function run(device, code)
  local output, ok = support.runLua(("local oa = require 'oa' oa.setDevice('%s') %s"):format(device, code))
  return assert(ok and tonumber(output), output)
end

support.onEveryDevice("memory", function(device)
  for _, mode in ipairs { "incremental", "generational" } do
    it("stays low while large matrices are dropped, with the " .. mode .. " collector", function()
      local peak = run(device, ([[
        collectgarbage("%s")
        for _ = 1, 10000 do oa.empty { 1 << 20 } end
        print(oa.memory().peak)]]):format(mode))
      assert.is_true(peak < 256 * MB)
    end)
  end

  it("does not cache sizes that have gone out of use", function()
    local mostCached = run(device, [[
      local most = 0
      for size = 1, 2000 do
        oa.empty { size << 13 }:free()
        most = math.max(most, oa.memory().cached)
      end
      print(most)]])
    assert.is_true(mostCached < 256 * MB)
  end)
end)

describe("memory", function()
  it("stays flat over forward passes that are never differentiated", function()
    local peak = run("cpu", [[
      local w, x = oa.ones { 16, 16 }:requiresGrad(true), oa.ones { 16, 16 }
      for _ = 1, 100000 do oa.linear(x, w):tanh() end
      print(oa.memory().peak)]])
    assert.is_true(peak < 16 * MB)
  end)

  it("is collected, and the call tried again, before a lack of it is an error", function()
    local m = oa.ones { 2 }
    for _, call in ipairs {
      function() return m + m end,
      function() return oa.matrix { 2, 2 } end,
      function() return oa.map(function() return 2 end, m) end,
    } do
      native.failAllocation(1)
      assertClose({ 2, 2 }, call())
      assert.equal(0, native.failAllocation(0))
    end
  end)

  it("is collected for a gradient rule too", function()
    local function allocationsOfBackward(failing)
      local x = leaf { 2 }
      local loss = x:sin()
      native.failAllocation(failing)
      loss:backward()
      local left = native.failAllocation(0)
      assertClose({ math.cos(2) }, x:grad())
      return failing - left
    end
    allocationsOfBackward(allocationsOfBackward(1000)) -- the last one is the rule's result
  end)
end)
