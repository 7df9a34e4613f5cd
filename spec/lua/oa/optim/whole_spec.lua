-- An optimizer's step, clipping and loading happen whole or not at all.
local oa = require "oa"
local native = require "oa.native"
local support = require "spec.core.capture.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn, optim = oa.nn, oa.optim

local SETTINGS = {
  SGD = { momentum = 0.9, dampening = 0.1 }, Adam = {}, AdamW = {}, RMSprop = { momentum = 0.5, centered = true },
  Muon = { nsSteps = 1 },
}

---Two groups with gradients, of a plain, a half-precision and a transposed parameter. `look` shows all numbers.
local function prepared(name, rows)
  oa.setRngSeed(3)
  local parameters = {
    nn.parameter(oa.randN { rows or 3, 4 }), nn.parameter(oa.randN({ 4, 2 }):cast "bf16"),
    oa.randN({ 2, 3 }):transpose(0, 1):detach():requiresGrad(true),
  }
  local groups = { { params = { parameters[1] } }, { params = { parameters[2], parameters[3] }, lr = 0.5 } }
  local optimizer = optim[name](groups, SETTINGS[name])
  for _, parameter in ipairs(parameters) do (parameter * parameter):sum():backward() end
  return optimizer, parameters, function()
    local all = {}
    for index, parameter in ipairs(parameters) do all[index] = { parameter, parameter:grad() } end
    for index, group in ipairs(optimizer:stateDict().groups) do
      for _, slots in ipairs(group.state) do all[#all + 1] = slots end
      local settings = oa.matrix { group.settings.lr, group.settings.weightDecay }
      all[#all + 1] = { settings, optimizer.groups[index].pace.matrix }
    end
    for index, matrices in ipairs(all) do all[index] = freeze(matrices) end
    return all
  end
end

-- Each calls `action` with its nth chance to fail taken, and says whether there was such a chance.
local failures = {
  ["lack of memory"] = function(action, n)
    collectgarbage "stop" -- so that nothing is tried again
    native.failAllocation(n)
    local ok, problem = pcall(action)
    local left = native.failAllocation(0)
    collectgarbage "restart"
    assert(ok or problem:find "out of memory", problem)
    return left == 0
  end,
  ["an interrupt"] = function(action, n)
    local thread = coroutine.create(action)
    debug.sethook(thread, function()
      debug.sethook()
      error "interrupted"
    end, "", 29 * n)
    local ok, problem = coroutine.resume(thread)
    assert(ok or problem:find "interrupted", problem)
    coroutine.close(thread)
    return not ok
  end,
}

local function assertWholeOrAbsent(name, fail, actionOf, stride)
  local optimizer, parameters, look = prepared(name)
  local before = look()
  actionOf(optimizer, parameters)()
  local after, n, failed, action = look(), 0, true, nil
  assert.not_same(before, after)
  while failed do
    if not action then
      optimizer, parameters, look = prepared(name)
      action = actionOf(optimizer, parameters)
    end
    n = n + (stride or 1)
    failed = fail(action, n)
    local now = look()
    if not (failed and require("luassert.util").deepcompare(before, now)) then
      assert.same(after, now)
      action = nil
    end
  end
  assert.is_true(n > 3)
end

local function stepOf(optimizer) return function() optimizer:step() end end

for cause, fail in pairs(failures) do
  describe("after " .. cause, function()
    for name in pairs(SETTINGS) do
      it(("a step of %s is whole or absent"):format(name), function() assertWholeOrAbsent(name, fail, stepOf) end)
    end

    it("so is a step that is being recorded", function()
      assertWholeOrAbsent("Adam", fail, function(optimizer)
        return function() oa.capture(stepOf(optimizer))() end
      end, cause == "an interrupt" and 7 or 1)
    end)

    it("so is clipping", function()
      assertWholeOrAbsent("SGD", fail, function(_, parameters)
        return function() optim.clipGradNorm(parameters, 0.1) end
      end)
    end)

    it("so is loading", function()
      local other = prepared "Adam"
      other:step()
      local saved = other:stateDict()
      saved.groups[2].settings.lr, saved.groups[1].settings.weightDecay = 7, 0.25
      saved.groups[1].state[1].firstMoment = saved.groups[1].state[1].firstMoment:cast "f64"
      assertWholeOrAbsent("Adam", fail, function(optimizer) return function() optimizer:loadStateDict(saved) end end)
    end)
  end)
end

support.onEveryDevice("an optimizer's step", function(device)
  it("in slices is never seen half done, nor left so when it is dropped", function()
    local function start()
      local optimizer, _, look = prepared("AdamW", 3000)
      return { oa.capture(stepOf(optimizer)) }, look
    end
    local holder, look = start()
    local before = look()
    holder[1]()
    local after = look()
    for _, drops in ipairs { false, true } do
      local slices, finished = 0, false
      while not finished and slices < 12 do
        slices, holder, look = slices + 1, start()
        holder[1]:start()
        for _ = 1, slices do finished = finished or holder[1]:resume(0) end
        if drops then
          holder[1] = nil
          collectgarbage()
        end
        local now = look()
        if not require("luassert.util").deepcompare(before, now) then assert.same(after, now) end
        if not (drops or finished) then
          assert.is_true(holder[1]:resume(math.huge))
          assert.same(after, look())
        end
      end
    end
  end)

  it("in slices is whole even if it is a single launch", function()
    local p = nn.parameter(oa.zeros { 20000 })
    p:sum():backward()
    local step = oa.capture(stepOf(optim.SGD({ p }, { lr = 1 })))
    step:start()
    step:resume(0)
    assert.equal(p:at(0), p:at(19999))
  end)

  for name in pairs(SETTINGS) do
    it(("of %s is not applied after a bad label, and the next one is"):format(name), function()
      local function run(wrap, bad)
        oa.setRngSeed(1)
        local model = nn.Linear(4, 3, { bias = false })
        local optimizer, x = optim[name](model:parameters(), SETTINGS[name]), oa.randN { 2, 4 }
        local step = wrap(function(labels)
          optimizer:zeroGrad()
          local loss = oa.crossEntropy(model(x), labels)
          loss:backward()
          optimizer:step()
          return loss
        end)
        for _ = 1, 2 do
          if bad then
            assert.error_matches(function() step(oa.matrix({ 0, 3 }, "i32")):scalar() end, "3 is outside")
          end
          step(oa.matrix({ 0, 2 }, "i32")):scalar()
        end
        return { freeze(model:stateDict()), freeze(optimizer:stateDict().groups[1].state[1]) }
      end
      local expected = run(support.unchanged, false)
      assert.same(expected, run(support.unchanged, true))
      assert.same(expected, run(oa.capture, true))
    end)
  end

  it("in slices is not applied after a bad label that another wait has reported", function()
    local train, model = support.training()
    local step, x, labels = oa.capture(train), support.batch()
    local before = freeze(model:stateDict())
    assert.has_error(function() support.inSlices(step, function() pcall(oa.sync) end, x, labels + 7) end)
    assert.same(before, freeze(model:stateDict()))
  end)

  it("loads a state from any device, and from its own matrices in another order", function()
    local a, b = nn.parameter(oa.zeros { 2 }), nn.parameter(oa.zeros { 2 })
    local optimizer = optim.SGD({ a, b }, { momentum = 0.5 })
    local saved = optimizer:stateDict()
    saved.groups[1].state = {
      { momentum = oa.matrix({ 1, 2 }):to("cpu"):cast "f64" },
      { momentum = oa.matrix({ 4, 3 }, "f16"):to(device):flip(0) },
    }
    optimizer:loadStateDict(saved)
    saved = optimizer:stateDict()
    local state = saved.groups[1].state
    state[1], state[2] = state[2], state[1]
    optimizer:loadStateDict(saved)
    support.assertClose({ { 1, 2 }, { 3, 4 } }, { state[1].momentum, state[2].momentum }, 0)
  end)
end)
