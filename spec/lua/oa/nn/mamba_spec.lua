local oa = require "oa"
local native = require "oa.native"
local support = require "spec.support"
local nnSupport = require "spec.lua.oa.nn.support"
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

local function smallBlock(changes)
  local settings = { dModel = 4, headDim = 2, dState = 5 }
  for name, value in pairs(changes or {}) do settings[name] = value end
  return nn.Mamba3(settings)
end

---The block's outputs for `u`, which it sees in pieces of `step` tokens.
local function decode(block, u, step)
  local state, outputs = block:newState(), {}
  for start = 0, u:size(1) - 1, step do
    outputs[#outputs + 1] = oa.noGrad(oa.scope, block, u:subscript { {}, { start, start + step } }, state)
  end
  return oa.concat(outputs, 1)
end

describe("nn.Mamba3", function()
  local variants = {
    SISO = {},
    ["SISO with a norm and no rotation"] = { outNorm = true, ropeFraction = 0 },
    ["grouped MIMO"] = { nGroups = 2, mimoRank = 3, ropeFraction = 1 },
    ["MIMO of a high rank"] = { mimoRank = 35 },
  }

  for _, listed in ipairs(oa.devices()) do
    local device = listed.name
    for name, expected in pairs(nnSupport.answers "mamba") do
      local function trainedBlock()
        local block = smallBlock(variants[name])
        block:loadStateDict(expected.weights)
        return block:to(device)
      end

      it(("gives PyTorch's result and gradients on %s: %s"):format(device, name), function()
        local block, u = trainedBlock(), expected.input:to(device):requiresGrad(true)
        local result = block(u)
        assertClose(expected.result, result)
        oa.sum(result * expected.direction:to(device)):backward()
        assertClose(expected.inputGradient, u:grad(), 2e-5)
        for key, parameter in block:namedParameters() do
          assertClose(expected.gradients[key], parameter:grad(), 2e-5)
        end
      end)

      it(("decodes in pieces of any length on %s: %s"):format(device, name), function()
        for _, step in ipairs { 1, 2, 37 } do
          assertClose(expected.result, decode(trainedBlock(), expected.input:to(device), step))
        end
      end)
    end
  end

  it("starts with the contract's shapes and values", function()
    local block = nn.Mamba3 { dModel = 64, mimoRank = 4 }
    assert.same({ 2 * 128 + 2 * 4 * 128 + 3 * 2 + 32, 64 }, block.inProj:shape())
    assert.is_true(block.inProj:abs():max():scalar() <= 1 / 8)
    assertClose(oa.full({ 2, 4, 64 }, 1 / 4), block.mimoX)
    assertClose(oa.ones { 2, 4, 128 }, block.cBias)
    local dt = nn.Mamba3({ dModel = 50, headDim = 1, dState = 1, dtMin = 1e-9, dtInitFloor = 1e-6 }).dtBias:softplus()
    assertClose(-1, dt:neg():max():scalar() / 1e-6, 1e-4)
    assert.is_true(dt:max():scalar() > 0.01 and dt:max():scalar() <= 0.1)
  end)

  it("decodes in constant memory", function()
    local block, token = smallBlock(), oa.randN { 1, 1, 4 }
    local state = block:newState()
    local function liveAfter(tokens)
      for _ = 1, tokens do
        oa.noGrad(oa.scope, function() block(token, state) end)
      end
      collectgarbage()
      return oa.memory().live
    end
    assert.equal(liveAfter(1), liveAfter(50))
  end)

  it("refuses bad options, inputs and states", function()
    assertFails(function() nn.Mamba3 {} end, "nn.Mamba3", "dModel")
    assertFails(function() nn.Mamba3 { dModel = 40 } end, "80", "headDim 64")
    assertFails(function() smallBlock { nGroups = 3 } end, "4 heads", "3 nGroups")
    assertFails(function() smallBlock { dtMin = 0.5 } end, "dtMin", "0.5")
    local block = smallBlock()
    local state = block:newState()
    assertFails(function() block(oa.zeros { 3, 4 }) end, "[batch, tokens, 4]", "[3, 4]")
    assertFails(function() block(oa.zeros { 1, 1, 4 }, {}) end, "newState()")
    assertFails(function() block(oa.zeros { 1, 1, 4 }, state) end, "oa.noGrad")
    oa.noGrad(block, oa.zeros { 1, 1, 4 }, state)
    assertFails(function() oa.noGrad(block, oa.zeros { 2, 1, 4 }, state) end, "batch of 1", "batch of 2")
  end)
end)

describe("a Mamba-3 scan", function()
  local ADT, DT, ANGLE, COUNT = 5, 6, 8, 11

  ---The SISO operands, for 2 heads of size 3 and a state size of 4.
  local function operands(length)
    local function perToken(...) return oa.randN { 1, length, ... } end
    local dt = oa.rand { 1, length, 2 }
    return {
      perToken(1, 4), perToken(1, 4), perToken(2, 3), perToken(2, 3), dt * -0.5, dt, perToken(2), perToken(2),
      oa.randN { 2, 4 }, oa.randN { 2, 4 }, oa.randN { 2 },
    }
  end

  local function zeroStates()
    return { oa.zeros { 1, 2, 3, 4 }, oa.zeros { 1, 2, 2 }, oa.zeros { 1, 2, 4 }, oa.zeros { 1, 2, 3 } }
  end

  local function step(args, states)
    return oa.mamba3SisoStep(table.unpack(table.move(states, 1, 4, COUNT + 1, { table.unpack(args) })))
  end

  before_each(function() oa.setRngSeed(1) end)

  it("keeps its precision while the angles grow", function()
    local args, wide = operands(20000), {}
    args[ANGLE] = args[ANGLE]:abs() * 3
    for i, operand in ipairs(args) do wide[i] = operand:cast "f64" end
    local errors = oa.mamba3Siso(table.unpack(args)):cast "f64" - oa.mamba3Siso(table.unpack(wide))
    assert.is_true(errors:abs():max():scalar() < 1e-4)
  end)

  it("stays finite when every decay is 0", function()
    local args = operands(40)
    args[ADT] = oa.full({ 1, 40, 2 }, -math.huge)
    local gradients = oa.mamba3SisoBwd(args[3], table.unpack(args))
    for name, gradient in pairs(gradients) do
      assert.is_true(gradient:abs():max():scalar() < math.huge, name)
    end
    assertClose(oa.zeros { 1, 40, 2 }, gradients.dAdt, 0)
  end)

  it("gives the same bits on any number of threads", function()
    local args, threads, results = operands(700), oa.threads(), {}
    finally(function() oa.setThreads(threads) end)
    for count = 1, 2 do
      oa.setThreads(count)
      results[count] = nnSupport.freeze(oa.mamba3SisoBwd(args[3], table.unpack(args)))
    end
    assert.same(results[1], results[2])
  end)

  it("leaves the states of a refused step unchanged", function()
    local args, states = operands(1), zeroStates()
    args[DT]:requiresGrad(true)
    assertFails(function() step(args, states) end, "mamba3SisoStep", "needs a gradient")
    args[DT]:requiresGrad(false)
    assertFails(function() step(args, { states[1], nil, states[3], states[4] }) end, "angleState")
    assertFails(function() step(args, { states[1], states[2], states[3], states[4]:cast "f16" }) end, "vState", "f32")
    assertFails(function() step(args, { states[1], states[2], states[3], oa.zeros({ 1 }):expand { 1, 2, 3 } }) end,
      "stretched")
    assert.same(nnSupport.freeze(zeroStates()), nnSupport.freeze(states))
  end)

  it("advances the states exactly once whichever allocation fails", function()
    local args, expected = operands(1), zeroStates()
    step(args, expected)
    local nth = 0
    repeat
      local states = zeroStates()
      nth = nth + 1
      native.failAllocation(nth)
      step(args, states) -- which collects and tries again
      local unused = native.failAllocation(0)
      assert.same(nnSupport.freeze(expected), nnSupport.freeze(states))
    until unused > 0
    assert.is_true(nth > 10)
  end)
end)

describe("models.Mamba", function()
  it("picks a head size that suits any width", function()
    for width, headDim in pairs { [128] = 32, [50] = 25, [37] = 2, [7] = 14 } do
      local model = oa.models.Mamba { vocabulary = 5, width = width, blocks = 1 }
      assert.equal(headDim, model.config.headDim)
      assert.same({ 1, 2, 5 }, model(oa.matrix({ { 0, 4 } }, "i32")):shape())
    end
  end)
end)
