-- A captured step notices when a Lua value that it depends on has changed, and only then.
local oa = require "oa"
local support = require "spec.core.capture.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn, optim = oa.nn, oa.optim

local environment = setmetatable({ oa = oa, nn = nn, optim = optim }, { __index = _G })

local function run(source) return assert(load(source, "=case", "t", setmetatable({}, { __index = environment })))() end

local cases = dofile "spec/lua/oa/capture/values.lua"

describe("a captured step", function()
  for name, source in pairs(cases.changing) do
    it("follows " .. name, function() cases.checkChanging(run, source) end)
  end
  for name, source in pairs(cases.unrepeatable) do
    it("gives the eager results with " .. name, function() cases.checkUnrepeatable(run, source) end)
  end
  for name, source in pairs(cases.harmless) do
    it("replays beside " .. name, function() cases.checkHarmless(run, source) end)
  end

  it("advances a counter that a schedule outside it reads", function()
    support.assertAsEager(function(wrap)
      local train, _, optimizer = support.training()
      local progress, seen = { step = 0 }, {}
      local step = wrap(function(...)
        progress.step = progress.step + 1
        return train(...)
      end)
      for index = 1, 8 do
        optimizer:setLr(0.1 / (1 + progress.step))
        seen[index] = { step(support.batch()):scalar(), progress.step }
        if index == 5 then progress.step = 0 end
        collectgarbage()
      end
      return seen
    end)
  end)

  it("advances a counter by a fraction, and one that has become a matrix", function()
    support.assertAsEager(function(wrap)
      local time, count = 0, 0
      local tick = wrap(function() time = time + 0.1 end)
      local add = wrap(function() count = count + 1 end)
      for index = 1, 12 do
        tick()
        add()
        if index == 4 then count = oa.zeros { 1 } end
      end
      return { time, count:scalar() }
    end)
  end)

  it("says how often it has recorded, and why", function()
    local config, counter = { scale = 2 }, 0
    local step, x = oa.capture(function(m) return m * config.scale end), oa.ones { 1 }
    local function after(fn, ...)
      fn(...)
      return { fn:recordings() }
    end
    assert.same({ 0 }, { step:recordings() })
    assert.same({ 1, "it had not been called" }, after(step, x))
    config.scale = 3
    assert.same({ 2, "config.scale had changed" }, after(step, x))
    config.scale = 2
    assert.equal(2, after(step, x)[1])
    assert.matches("arguments", after(step, oa.ones { 2 })[2])
    for expected, fn in pairs {
      ["it changes counter"] = function()
        counter = counter + 1
        return x * counter
      end,
      ["it can reach math.random"] = function() return x * math.random() end,
      setRngSeed = function() oa.setRngSeed(1) end,
    } do
      local other = oa.capture(fn)
      other()
      assert.matches(expected, after(other)[2], 1, true)
    end
  end)

  it("records at every call once it can reach too many values", function()
    local rows = {}
    for index = 1, 40000 do rows[index] = 0 end
    local step = oa.capture(function(index) return oa.full({ 1 }, rows[index]) end)
    for value = 1, 3 do
      rows[39999] = value
      assert.equal(value, step(39999):scalar())
    end
    assert.matches("more than 32768 Lua values", (select(2, step:recordings())))
  end)

  it("finds an argument among the keys of a table", function()
    local a, b = oa.ones { 1 }, oa.ones { 1 }
    local factors = { [b] = 5 }
    local step = oa.capture(function(x) return x * (factors[x] or 2) end)
    for _ = 1, 2 do assert.same({ 2, 5 }, { step(a):scalar(), step(b):scalar() }) end
  end)

  it("tells whether two matrices are the same one", function()
    local a, b = oa.ones { 1 }, oa.ones { 1 }
    local function pick(q, memory) return q == memory and q * 1 or q * 2 end
    local both, one = oa.capture(pick), oa.capture(function(q) return pick(q, a) end)
    for _ = 1, 2 do
      assert.same({ 2, 1, 2, 1 }, { both(a, b):scalar(), both(a, a):scalar(), both(a, a:detach()):scalar(),
        both(b, b):scalar() })
      assert.same({ 2, 1 }, { one(b):scalar(), one(a):scalar() })
    end
    assert.equal(2, (both:recordings()))
  end)

  it("refuses betas that were changed to what the constructor refuses", function()
    for _, wrap in ipairs { support.unchanged, oa.capture } do
      local train, model, optimizer = support.training()
      local step = wrap(train)
      step(support.batch())
      local before = freeze(model:stateDict())
      optimizer.groups[1].betas[1] = 1
      assert.error_matches(function() step(support.batch()) end, "betas must be")
      assert.same(before, freeze(model:stateDict()))
    end
  end)

  it("finds its recordings again after train, eval and a field that comes back", function()
    local model, x = nn.Sequential { nn.Dropout(0.5) }, oa.ones { 99 }
    local step = oa.capture(model)
    for index = 1, 8 do
      model:train(index % 2 == 1)
      model[1].p = index % 4 == 1 and 0 or 0.5
      assert.equal(index % 4 ~= 3, step(x):reduceMin(0):scalar() == 1)
    end
    assert.equal(3, (step:recordings()))
  end)

  it("keeps neither a replaced layer nor its weights alive", function()
    local model, x = nn.Sequential { nn.Linear(64, 64) }, oa.ones { 1, 64 }
    local step, replaced = oa.capture(function() return oa.noGrad(model, x) end), setmetatable({}, { __mode = "k" })
    local function liveAfter(rounds)
      for _ = 1, rounds do
        replaced[model[1]], model[1] = true, nn.Linear(64, 64)
        step()
      end
      support.reachableObjects()
      return oa.memory().live
    end
    local few = liveAfter(3)
    assert.is_true(liveAfter(8) <= few)
    assert.is_nil(next(replaced))
  end)

  it("leaves each call's own matrix where the function stores one", function()
    local Noting = nn.Module:extend "Noting"
    function Noting:forward(x)
      self.latest = x * 3
      return self.latest + 1
    end
    local layer, last, kept = Noting(), nil, {}
    local step = oa.capture(function(x)
      last = layer(x)
      return { last }
    end)
    for index = 1, 5 do
      local result = step(oa.matrix { index })[1]
      kept[index] = last
      assert.same({ 3 * index, 3 * index + 1 }, { layer.latest:scalar(), result:scalar() })
    end
    support.assertClose({ { 4 }, { 7 }, { 10 }, { 13 }, { 16 } }, kept, 0)
    assert.equal(2, (step:recordings()))
  end)
end)

support.onEveryDevice("a step that sets the learning rate", function()
  local rates = {
    ["a number"] = function() return 0.03 end,
    ["a matrix"] = function(index) return oa.matrix { 0.25 / 2 ^ index } end,
  }
  for name, rateOf in pairs(rates) do
    it("replays with " .. name, function()
      local step
      support.assertAsEager(function(wrap)
        local train, model, optimizer = support.training()
        local seen = {}
        step = wrap(function(lr, ...)
          optimizer:setLr(lr)
          return train(...)
        end)
        for index = 1, 4 do
          optimizer.lr = 1
          step(rateOf(index), support.batch())
          seen[index] = optimizer:stateDict().groups[1].settings.lr
        end
        return { seen, freeze(model:stateDict()) }
      end)
      assert.equal(1, (step:recordings()))
    end)
  end
end)
