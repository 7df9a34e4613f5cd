-- What the conformance cases cannot state about subscripts that hold matrices.
local oa = require "oa"
local leaks = require "spec.leaks"
local support = require "spec.core.support"

local assertFails, assertClose = support.assertFails, support.assertClose

local function ids(...) return oa.matrix({ ... }, "i32") end

support.onEveryDevice("a subscript with matrices", function()
  local x
  before_each(function() x = oa.matrix { { 1, -2, 3 }, { -4, 5, -6 } } end)

  it("may be a lone matrix, and gives a copy", function()
    assertClose({ 1, 3, 5 }, x[x:gt(0)])
    local rows = x[ids(-1, 0)]
    x[x:lt(0)] = 0
    assertClose({ { -4, 5, -6 }, { 1, -2, 3 } }, rows)
    assertClose({ { 1, 0, 3 }, { 0, 5, 0 } }, x)
  end)

  it("is refused with the values and the script's line", function()
    assertFails(function() oa.sync(x[{ {}, ids(0, -4) }]) end, "on axis 1, index -4 is outside [0, 3)")
    assertFails(function() return x[x[0]:gt(0)] end, "subscripts_spec.lua:", "[3] does not fit shape [2, 3]")
    assertFails(function() return x[{ ids(0, 1), ids(0, 1, 2) }] end, "subscript: ", "[2] and [3] do not broadcast")
    assertFails(function() return x[ids(1):cast "u8"] end, "could be positions or a mask")
    assertFails(function() x[x:gt(0)] = oa.ones { 2 } end, "assign: ", "[2] does not broadcast to [3]")
  end)

  it("never writes at a bad index, nor in its place", function()
    assertFails(function() x[ids(2)] = 9; oa.sync() end, "index 2 is outside")
    assertFails(function() x[{ ids(1), ids(3) }] = 9; oa.sync() end, "index 3 is outside")
    assertClose({ { 1, -2, 3 }, { -4, 5, -6 } }, x)
  end)

  it("reads a source, a mask and indices that overlap the target as they were", function()
    local count = 1000
    local v, backwards = oa.arange(count), oa.arange(count):flip()
    v[backwards] = v
    assertClose(backwards, v)
    v[v] = oa.arange(count) * 2
    assertClose(backwards * 2, v)
    local mask = oa.ones({ count }, "bool")
    mask[mask:flip()] = false
    assert.equal(0, mask:sum():scalar())
    x[oa.ones({ 2 }, "bool")] = x[0]:flip()
    assertClose({ { 3, -2, 1 }, { 3, -2, 1 } }, x)
  end)

  it("keeps the last of many writes to one element", function()
    x[{ 0, oa.arange(300) % 3 }] = oa.arange(300)
    assertClose({ 297, 298, 299 }, x[0])
  end)

  it("is not written outside noGrad where a gradient is needed", function()
    local tracked = x:copy():requiresGrad(true)
    assertFails(function() tracked[x:gt(0)] = 0 end, "assign: ", "needs a gradient")
    assertFails(function() x[ids(0)] = tracked[1] end, "assign: ", "needs a gradient")
    oa.noGrad(function() tracked[ids(0)] = 0 end)
    assertClose({ 0, 0, 0 }, tracked[0])
  end)

  it("is replayed on a step's arguments, unless the count of a mask matters", function()
    local step = oa.capture(function(m, rows)
      m[m:lt(0)] = 0
      m[rows] = m[rows] + 1
    end)
    step(x:copy(), ids(0))
    step(x, ids(1))
    assertClose({ { 1, 0, 3 }, { 1, 6, 1 } }, x)
    assert.equal(1, (step:recordings()))
    local positives = oa.capture(function(m) return m[m:gt(0)] end)
    assertFails(function() positives(x) end, "subscript: ", "depends on the elements")
  end)
end)

describe("the routes that an op's first case does not take", function()
  for name, call in pairs {
    ["a read through a mask"] = function(x, mask) x[mask]:sum():backward() end,
    ["a read with separated matrices"] = function(x, _, rows) x[{ rows, {}, rows }]:sum():backward() end,
    ["a number through a mask"] = function(x, mask) x:detach()[mask] = 0 end,
    ["values through a mask"] = function(x, mask) x:detach():flip()[mask] = x:detach()[mask] end,
    ["a write with separated matrices"] = function(x, _, rows) x:detach()[{ rows, {}, rows }] = 1 end,
    ["unique by counting"] = function(_, _, rows) rows:unique(true, true) end,
    ["unique by sorting"] = function(x) x:detach():unique(true, true) end,
    ["bincount without weights"] = function(_, _, rows) rows:bincount() end,
  } do
    it("raise and leak nothing, whichever allocation fails, in " .. name, function()
      leaks.failEachAllocation(
        function() return { oa.ones({ 2, 2, 2 }):requiresGrad(true), oa.ones({ 2, 2 }, "bool"), ids(1, 0, 1) } end,
        function(operands) call(table.unpack(operands)) end)
    end)
  end
end)

describe("unique", function()
  it("keeps each NaN, at the end, and takes -0 for 0", function()
    local found = oa.matrix({ 0 / 0, 0, 0 / 0, -0.0, -1 }):unique { returnCounts = true }
    assertClose({ -1, 0, 0 / 0, 0 / 0 }, found.values)
    assertClose({ 1, 2, 1, 1 }, found.counts)
  end)
end)
