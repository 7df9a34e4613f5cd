-- Every op's conformance cases again, with each allocation failing in turn and with each argument wrong in turn.
local oa = require "oa"
local check = require "spec.conformance.check"
local conformance = require "spec.conformance"
local leaks = require "spec.leaks"
local literal = require "spec.conformance.literal"
local support = require "spec.core.support"

local failEachAllocation, leavingNothing = leaks.failEachAllocation, leaks.leavingNothing

-- The first case with gradients, or else the first that is not a refusal.
local function typicalCase(op)
  local chosen
  for _, case in ipairs(op.cases) do
    if next(case.grads or {}) then return case end
    chosen = chosen or not case.refuse and case
  end
  return chosen
end

local function uploadArguments(case)
  return literal.map(case.args, function(source) return literal.upload(source):requiresGrad(source.grad == true) end)
end

local function matricesIn(value)
  local found = {}
  literal.map(value, function(m, number) found[number] = m end)
  return found
end

local function callAndDifferentiate(name, args, count)
  local loss
  for _, m in ipairs(matricesIn((check.op(name)(table.unpack(args, 1, count))))) do
    if oa.isMatrix(m) and m:requiresGrad() then loss = loss and loss + m:sum() or m:sum() end
  end
  if loss then loss:backward() end
end

local function matrixLike(m, shape, dtype)
  return oa.ones(shape or m:shape(), dtype or m:dtype())
end

-- Values that no argument of any op accepts, and values that some do.
local function strangers(given)
  local cycle, released = {}, oa.ones { 1 }
  cycle[1] = cycle
  released:free()
  local never = { cycle, released, io.stdout, (coroutine.running()) }
  local odd = { true, "text", {}, { {} }, { 0 }, { -1, 2 }, { key = 1 }, 0, -1, 0.5, 0 / 0, math.huge, math.maxinteger,
    math.mininteger, oa.ones { 1 }, oa.ones { 2, 32 }:quantize("q8") }
  if oa.isMatrix(given) then
    local shape = given:shape()
    for _, dtype in ipairs { "f64", "f16", "i32", "u8" } do odd[#odd + 1] = matrixLike(given, shape, dtype) end
    for axis, size in ipairs(shape) do
      for _, other in ipairs { 0, size + 1 } do
        shape[axis] = other
        odd[#odd + 1] = matrixLike(given, shape)
      end
      shape[axis] = size
    end
    odd[#odd + 1] = matrixLike(given, { given:size() })
    odd[#odd + 1] = matrixLike(given, { 1, 1, 1, 1, 1, 1, 1, 1 })
  end
  return never, odd
end

local function passEachArgumentWrong(name, args, count)
  local function attempt(position, value)
    local changed = table.move(args, 1, count, 1, {})
    changed[position] = value
    local ok, message = pcall(check.op(name), table.unpack(changed, 1, count))
    assert(ok or message:find(": " .. name .. ": ", 1, true), message)
    return ok
  end
  for position = 1, count do
    local never, odd = strangers(args[position])
    for _, value in ipairs(never) do
      assert(not attempt(position, value), ("argument %d took %s"):format(position, value))
    end
    for _, value in ipairs(odd) do attempt(position, value) end
    attempt(position, nil)
  end
end

local function checkResultsAreNew(name, args, count)
  for _, m in ipairs(matricesIn(args)) do m:requiresGrad(false) end
  for _, result in ipairs(matricesIn((check.op(name)(table.unpack(args, 1, count))))) do
    if result:dtype():find("f") then result:requiresGrad(true) end
  end
  for number, m in ipairs(matricesIn(args)) do
    assert(not m:requiresGrad(), ("matrix %d is also a result"):format(number))
  end
end

for _, file in ipairs(conformance.files()) do
  describe("the ops of " .. file, function()
    local function forEachOp(try)
      local failures = {}
      for _, op in ipairs(conformance.load(file)) do
        local ok, message = pcall(try, typicalCase(op))
        if not ok then failures[#failures + 1] = op.name .. ": " .. message end
      end
      assert(#failures == 0, table.concat(failures, "\n"))
    end

    it("raise and leak nothing, whichever allocation fails", function()
      forEachOp(function(case)
        failEachAllocation(function() return uploadArguments(case) end,
          function(args) callAndDifferentiate(case.op, args, case.n) end)
      end)
    end)

    it("name themselves and leak nothing, whichever argument is wrong", function()
      forEachOp(function(case)
        leavingNothing(function() passEachArgumentWrong(case.op, uploadArguments(case), case.n) end)
      end)
    end)

    it("never return one of their arguments", function()
      forEachOp(function(case) checkResultsAreNew(case.op, uploadArguments(case), case.n) end)
    end)
  end)
end

describe("the calls that have no cases", function()
  local doubling = oa.customOp {
    forward = function(context, x)
      context.x = x
      return x * 2, x + 1
    end,
    backward = function(_, first, second) return first * 2 + second end,
  }
  local picture = support.temporaryFolder() .. "/plot.png"
  local function weights(m) return m:quantize("q4") end

  for name, call in pairs {
    matrix = function() oa.matrix { { 1 }, { 2 } } end,
    toTable = function(m) m:flip():toTable() end,
    read = function(m) m:flip():read {} end,
    write = function(m) m:detach():write { 1, 2, 3, 4 } end,
    at = function(m) m:at(1, 1) end,
    to = function(m) m:to("cpu"):sum():backward() end,
    requiresGrad = function(m) m:detach():requiresGrad(true) end,
    tostring = tostring,
    ["plot.line as PNG"] = function(m) oa.plot.line(m[0]):save(picture, { width = 240, height = 160 }) end,
    memory = function() oa.memory() end,
    customOp = function(m) doubling(m):sum():backward() end,
    detectAnomaly = function(m) oa.detectAnomaly(oa.addInPlace, m:detach(), 1) end,
    dequantize = function(m) weights(m):to("cpu"):dequantize() end,
    ["matMulNt of few rows"] = function(m) m:matMulNt(weights(m)):sum():backward() end,
    ["matMulNt of many rows"] = function(m) m:expand { 20, 2, 2 }:matMulNt(weights(m)) end,
  } do
    it(name .. " raises and leaks nothing, whichever allocation fails", function()
      failEachAllocation(function() return support.leaf { { 1, 2 }, { 3, 4 } } end, call)
    end)
  end

  it("refuse each wrong argument", function()
    local m = oa.ones { 1 }
    for _, call in ipairs {
      { oa.matrix, { 1 }, "f32" }, { oa.setDevice, "cpu" }, { oa.setThreads, oa.threads() }, { oa.scope, os.clock },
      { oa.noGrad, os.clock }, { oa.detectAnomaly, os.clock }, { m.shape, m }, { m.size, m, 0 }, { m.dtype, m },
      { m.device, m }, { m.to, m, "cpu" }, { m.at, m, 0 }, { m.write, m, { 1 } }, { m.toTable, m }, { m.keep, m },
      { m.requiresGrad, m, false }, { m.grad, m }, { m.zeroGrad, m }, { oa.quantize, m, "q8" },
    } do
      assert(pcall(table.unpack(call)))
      for position = 2, #call do
        for _, value in ipairs((strangers())) do
          local changed = { table.unpack(call) }
          changed[position] = value
          support.assertFails(function() changed[1](table.unpack(changed, 2)) end, "faults_spec.lua:")
        end
      end
    end
  end)
end)

describe("the CPU's cache of buffers", function()
  it("stops at its cap of 1 GiB, however much is freed at once", function()
    assert.equal("1024\n", support.runLua [[
      local oa = require "oa"
      oa.scope(function()
        local held = {}
        for index = 1, 17 do held[index] = oa.empty({ 64 << 20 }, "u8") end
      end)
      print(oa.memory().cached >> 20)]])
  end)
end)

support.onEveryDevice("a bad index in the last rows", function()
  it("is reported with its range, and the next op works", function()
    local indices, x = oa.zeros({ 20000, 1 }, "i32"), oa.ones { 20000, 7 }
    for _, call in ipairs {
      function() return oa.gather(x[{ { 0, 7 } }], indices) end,
      function() return oa.gatherAlong(x, indices, 1) end,
      function() return oa.scatterAlong(x, indices, 0, 1) end,
      function() return oa.oneHot(indices, 7) end,
      function() return oa.crossEntropy(x, indices) end,
    } do
      indices[19999] = 7
      support.assertFails(function() oa.sync(call()) end, " 7 is outside [0, 7)")
      indices[19999] = 6
      assert.is_true(call():sum():scalar() > 0)
    end
  end)
end)
