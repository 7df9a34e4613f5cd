-- Each mode of the conformance runner must catch the fault that it exists for.
local oa = require "oa"
local conformance = require "spec.conformance"
local M = require("spec.conformance.literal").new

local function doublingCase(slope)
  return {
    op = "faulty",
    n = 1,
    args = { M("f32", { 2, 2 }, { 1, 2, 3, 4 }, true) },
    tol = 1e-6,
    expect = M("f32", { 2, 2 }, { 2, 4, 6, 8 }),
    seeds = { [""] = M("f32", { 2, 2 }, { 1, 1, 1, 1 }) },
    grads = { M("f32", { 2, 2 }, { slope, slope, slope, slope }) },
  }
end

---The names of the modes that fail when `implementation` stands for the case's op.
local function failingModes(implementation, case)
  oa.faulty = implementation
  local names = {}
  for _, mode in ipairs(conformance.modes) do
    local _, failures = conformance.run({ name = "faulty", cases = { case or doublingCase(2) } }, mode, "cpu")
    if #failures > 0 then table.insert(names, mode.name) end
  end
  oa.faulty = nil
  return names
end

local function isDense(x)
  return oa.noGrad(function()
    local before = x:at(0, 0)
    x:contiguous():addScalarInPlace(1) -- shows in x only if they share storage
    local shared = x:at(0, 0) ~= before
    x:contiguous():addScalarInPlace(-1)
    return shared
  end)
end

describe("the conformance runner", function()
  it("passes a right op", function()
    assert.same({}, failingModes(function(x) return x * 2 end))
  end)

  it("catches a wrong value and a wrong gradient", function()
    assert.same({ "plain", "views", "f64", "captured" }, failingModes(function(x) return x * 2 + 1e-3 end))
    assert.same({ "plain", "views", "f64", "captured" }, failingModes(function(x) return x * 2 end, doublingCase(3)))
  end)

  it("catches a wrong small element beside a large one, in a result and in a gradient", function()
    local case = doublingCase(2)
    case.args[1].data, case.expect.data = { 4096, 2, 3, 2 ^ -23 }, { 8192, 4, 6, 2 ^ -22 }
    case.seeds[""].data, case.grads[1].data = case.args[1].data, case.expect.data
    assert.same({}, failingModes(function(x) return x * 2 end, case))
    local function lastAlone(x) return x * oa.matrix({ { 0, 0 }, { 0, 1 } }, x:dtype()) end
    local function wrongInLast(x) return x * 2 - lastAlone(x:detach()) end
    assert.same({ "plain", "views", "f64", "captured" }, failingModes(wrongInLast, case))
    case.grads[1].data = { 8192, 4, 6, 2 ^ -21 }
    assert.same({ "plain", "views", "f64", "captured" }, failingModes(function(x) return x * 2 end, case))
  end)

  it("lets a sum that cancels be off by the tolerance of its own terms, and no further", function()
    local function plainFailures(expected)
      local rows = M("f32", { 3, 2 }, { 1000, -1000, 2 ^ -10, -2 ^ -10, 1e6, 1e6 })
      local case = { op = "reduceSum", n = 2, args = { rows, 1 }, tol = 1e-6, expect = M("f32", { 3 }, expected) }
      return #select(2, conformance.run({ name = "reduceSum", cases = { case } }, conformance.modes[1], "cpu"))
    end
    assert.equal(0, plainFailures { 1e-4, 1e-10, 2e6 })
    assert.equal(1, plainFailures { 1e-2, 0, 2e6 })
    assert.equal(1, plainFailures { 0, 1e-8, 2e6 })
  end)

  it("catches an op that is wrong for views alone", function()
    assert.same({ "views", "captured" }, failingModes(function(x) return x * (isDense(x) and 2 or 3) end)) -- reads x
  end)

  it("catches an op that is wrong for one dtype alone", function()
    for _, dtype in ipairs { "f64", "f16", "bf16" } do
      assert.same({ dtype }, failingModes(function(x) return x * (x:dtype() == dtype and 2.1 or 2) end))
    end
  end)

  it("catches a gradient that the case shares but the values contradict", function()
    assert.same({ "differences" }, failingModes(function(x) return x + x:detach() end, doublingCase(1)))
  end)

  it("catches an op that a capture refuses, or does not refuse, against its case's word", function()
    local function reading(x) return x * (x:at(0, 0) * 0 + 2) end
    local case = doublingCase(2)
    assert.same({ "captured" }, failingModes(reading, case))
    case.reads = true
    assert.same({ "captured" }, failingModes(function(x) return x * 2 end, case))
  end)

  it("catches an op that cannot be replayed", function()
    assert.same({ "captured" }, failingModes(function(x) return x * (2 + 0 * math.random()) end))
  end)

  it("catches accepted bad input, and an error that does not name the op", function()
    local refusal = { op = "faulty", n = 0, args = {}, refuse = true }
    assert.same({}, failingModes(function() error("faulty: no", 0) end, refusal))
    assert.same({ "plain" }, failingModes(function() end, refusal))
    assert.same({ "plain" }, failingModes(function() error("no", 0) end, refusal))
  end)
end)
