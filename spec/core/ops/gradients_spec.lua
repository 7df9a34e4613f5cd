-- No op drops a gradient, and none is wrong at ties or NaNs.
local oa = require "oa"
local literal = require "spec.conformance.literal"
local support = require "spec.core.support"
local sweep = require "spec.core.ops.sweep"

local assertFails, assertClose, leaf = support.assertFails, support.assertClose, support.leaf

-- Results that follow their operands and yet have no gradient, by design.
local DETACHED = { ["detach."] = true }
for _, field in ipairs { "mean", "var", "runningMean", "runningVar" } do
  DETACHED["batchNorm2d." .. field] = true -- statistics to be stored, as in PyTorch
end

local function isFloat(value) return oa.isMatrix(value) and value:dtype():find "f" ~= nil end

-- The results when matrix `chosen` has been moved by `distance`, and needs a gradient if `tracked`.
local function run(name, case, chosen, distance, tracked)
  local operand
  local args = literal.map(case.args, function(source, number)
    local m = literal.upload(source)
    if number ~= chosen then return m end
    operand = (m + oa.philoxUniform(m, 0.5, 1, 7) * distance):requiresGrad(tracked)
    return operand
  end)
  local ok, results = pcall(sweep.call, name, args, case.n)
  return ok and results, ok and operand or results
end

-- Whether an element moves twice as far when the operand does, which a step never does.
local function follows(at, near, far)
  if not (near and far) then return false end
  local once, twice = (near - at):cast "f64", (far - at):cast "f64"
  local smooth = once:abs():gt(1e-5) & (twice - once * 2):abs():lt(once:abs() * 0.1)
  return at:size() > 0 and smooth:max():scalar() == 1
end

-- The names of the results that follow matrix `chosen` and give it no gradient.
local function detachedResults(name, case, chosen, found)
  local tracked, operand = run(name, case, chosen, 0, true)
  if not tracked then
    return assert(operand:find(name .. ": .*needs a gradient"), operand)
  end
  local near, far
  for field, result in pairs(tracked) do
    if isFloat(result) and not result:requiresGrad() then
      near, far = near or run(name, case, chosen, 1e-3, false) or {}, far or run(name, case, chosen, 2e-3, false) or {}
      if follows(result, near[field], far[field]) then found[name .. "." .. field] = true end
    elseif isFloat(result) then
      local again, own = run(name, case, chosen, 0, true)
      local ok, message = pcall(function() again[field]:sum():backward() end)
      assert(ok or message:find(name .. ": .*gradient"), message)
      if ok and not own:grad() then found[name .. "." .. field] = true end
    end
  end
end

-- A rule must leave what it saved as it was, and cope with inputs that need a gradient but are not asked for.
local function checkEveryKindOfPass(name, case)
  local inputs, loss = {}, nil
  local args = literal.map(case.args, function(source)
    local m = literal.upload(source)
    if source.grad then inputs[#inputs + 1] = m:requiresGrad(true) end
    return m
  end)
  for _, result in pairs(sweep.call(name, args, case.n)) do
    if isFloat(result) and result:requiresGrad() then
      local weighed = oa.sum(result * oa.philoxUniform(result:detach(), -1, 1, 7)):cast "f32"
      loss = loss and loss + weighed or weighed
    end
  end
  loss:backward { retainGraph = true }
  for _, input in ipairs(inputs) do
    for _, createGraph in ipairs(input:grad() and { false, true } or {}) do
      local found = oa.grad(loss, { input }, { createGraph = createGraph, retainGraph = true })[1]
      local ok, message = pcall(assertClose, input:grad(), found, createGraph and 1e-3 or 0)
      assert(ok, ("%s with createGraph = %s: %s"):format(name, createGraph, message))
    end
  end
end

describe("every op", function()
  it("gives the same gradients again from a retained graph: one at a time, and with createGraph", function()
    local checked = 0
    for _, op in ipairs(sweep.ops()) do
      for _, case in ipairs(op.cases) do
        if next(case.grads or {}) then
          oa.scope(checkEveryKindOfPass, op.name, case)
          checked = checked + 1
        end
      end
    end
    assert.is_true(checked > 150)
  end)

  it("passes a gradient to each operand that a result follows, or refuses it", function()
    local found, checked = {}, 0
    for _, op in ipairs(sweep.ops()) do
      for _, case in ipairs(op.cases) do
        for number, source in ipairs(literal.list(case.args)) do
          if source.dtype == "f32" then
            oa.scope(detachedResults, op.name, case, number, found)
            checked = checked + 1
          end
        end
      end
    end
    assert.same(DETACHED, found)
    assert.is_true(checked > 1000)
  end)

  it("without a rule takes such an operand inside noGrad, or detached", function()
    local x = leaf { 0.5 }
    assertFails(function() oa.tanhBwd(x, x) end, "tanhBwd: y needs a gradient", "oa.noGrad")
    assertFails(function() oa.map(math.max, x:detach(), x) end, "map: ", "needs a gradient")
    assertClose({ 0.375 }, oa.noGrad(oa.tanhBwd, x, x))
    assertClose({ 0.5 }, oa.noGrad(oa.map, math.abs, x))
    assertClose({ 0.5 }, oa.map(math.abs, x:detach()))
  end)
end)

local function bytesOf(...)
  local bytes = 0
  for _, row in ipairs((oa.profile(...))) do bytes = bytes + row.bytes end
  return bytes
end

support.onEveryDevice("the gradient", function()
  it("of tied maxima is shared", function()
    local x, single = leaf { 2, 2, 1 }, leaf({ 3 }, "bf16")
    x:max():backward()
    single:expand({ 1001 }):max():backward()
    assertClose({ 0.5, 0.5, 0 }, x:grad())
    assertClose({ 1 }, single:grad(), 2 ^ -7)
  end)

  it("of an extreme that is NaN holds a NaN", function()
    for _, name in ipairs { "max", "reduceMax", "reduceMin" } do
      local x = leaf { 1, 0 / 0, 3 }
      oa[name](x):backward()
      assertClose({ 0, 0 / 0, 0 }, x:grad())
    end
  end)

  it("of a recurrent cell's steps costs linear time, in half precision too", function()
    for _, dtype in ipairs { "f32", "f16" } do
      local function bytesMoved(steps)
        local gates, weight = oa.zeros({ steps, 24 }, dtype):requiresGrad(true), oa.zeros({ 24, 8 }, dtype)
        return bytesOf(function()
          local hidden = oa.zeros({ 1, 8 }, dtype)
          for t = 0, steps - 1 do hidden = oa.gruCellLinear(gates, hidden, weight, 8, t, steps) end
          hidden:sum():backward()
        end)
      end
      assert.is_true(bytesMoved(40) < 4.4 * bytesMoved(10))
    end
  end)

  local ids = function(t) return oa.matrix({ t, t }, "i32") end
  for name, part in pairs {
    subscript = function(x, t) return x[{ t, {} }] * 2 end,
    slice = function(x, t) return x:slice(0, t, t + 1) * 2 end,
    gather = function(x, t) return x:gather(ids(t)) end,
  } do
    it("of each " .. name .. " costs only its own elements, and they add up", function()
      local steps, width = 40, 50
      local function differentiate(x)
        local copy, loss = x * 1, x:sum()
        for t = 0, steps - 1 do loss = loss + (part(x, t):sum() + part(copy, t):sum()) * t end
        loss:backward()
      end
      local x = oa.zeros({ steps, width }):requiresGrad(true)
      local expected = (oa.arange(steps) * 4 + 1):reshape({ steps, 1 }):expand { steps, width }
      local bytes = bytesOf(differentiate, x)
      assertClose(expected, x:grad())
      assert.is_true(bytes < 60 * 4 * x:size(), bytes) -- A whole gradient for each part would be 320 times x.
      local step = oa.capture(function() differentiate(x) end)
      for calls = 2, 4 do
        step()
        assertClose(expected * calls, x:grad())
      end
    end)
  end
end)
