-- optim.EMA, and the one-cycle and plateau schedules.
local oa = require "oa"
local support = require "spec.core.support"
local nnSupport = require "spec.lua.oa.nn.support"
local nn, optim = oa.nn, oa.optim
local assertClose, assertFails, freeze = support.assertClose, support.assertFails, nnSupport.freeze

local answers = nnSupport.answers "training"

support.onEveryDevice("optim.EMA", function()
  for name, buffers in pairs { ema = false, ["ema with buffers"] = true } do
    it("has PyTorch's keys and values: " .. name, function()
      local model = nn.Sequential { nn.Linear(2, 3), nn.BatchNorm2d(3) }
      local ema = optim.EMA(model, { decay = 0.75, buffers = buffers })
      for step = 1, 4 do
        model:loadStateDict(answers[name][tostring(step)])
        ema:update()
      end
      local dict = ema:stateDict()
      assertClose({ 0.25 }, dict.ema_rate, 0)
      dict.ema_rate = nil
      ema:loadStateDict(dict)
      assert.same(nnSupport.sortedKeys(answers[name].final), nnSupport.sortedKeys(dict))
      for key, expected in pairs(answers[name].final) do assertClose(expected:toTable(), dict[key], 1e-6) end
    end)
  end

  it("follows a captured step, and resumes from a checkpoint bit for bit", function()
    local x = oa.randN { 4, 2 }
    local function newRun(wrap)
      oa.setRngSeed(1)
      local model = nn.Sequential { nn.Linear(2, 3), nn.Dropout(0.5), nn.Linear(3, 1) }
      local run = { model = model, optimizer = optim.Adam(model:parameters()), ema = optim.EMA(model, { decay = 0.9 }) }
      return run, wrap(function()
        run.optimizer:zeroGrad()
        run.model(x):sum():backward()
        run.optimizer:step()
        run.ema:update(run.model)
      end)
    end
    local eager, step = newRun(function(fn) return fn end)
    for _ = 1, 2 do step() end
    local bytes = oa.serializeCheckpoint(eager)
    for _ = 1, 3 do step() end

    local resumed, captured = newRun(oa.capture)
    oa.loadCheckpoint({ bytes = bytes }, resumed)
    for _ = 1, 3 do captured() end
    assert.equal(1, (captured:recordings()))
    assert.same(freeze(eager.ema:stateDict()), freeze(resumed.ema:stateDict()))
    assert.same(freeze(eager.ema(x)), freeze(resumed.ema.module(x)))
    assert.is_false(eager.ema(x):requiresGrad())

    resumed.ema.decay = 0
    captured()
    assert.same(freeze(resumed.model:stateDict()), freeze(resumed.ema.module:stateDict()))
  end)

  it("follows an assigned decay in one recording, and has it in a checkpoint", function()
    local model, expected = nn.Module(), 0
    model.weight = nn.parameter(oa.zeros { 1 })
    local ema = optim.EMA(model)
    local step = oa.capture(function() ema:update() end)
    for index, decay in ipairs { 0.1, 0.3, 0.5, 0.9999 } do
      ema.decay, expected = decay, decay * expected + (1 - decay) * (index - 1)
      oa.noGrad(oa.fillInPlace, model.weight, index - 1)
      step()
      assert.equal(decay, ema.decay)
      assertClose({ expected }, ema.module.weight, 1e-6)
    end
    assert.equal(1, (step:recordings()))
    local resumed = nn.Module()
    resumed.ema = optim.EMA(model)
    oa.loadCheckpoint({ bytes = oa.serializeCheckpoint { ema = ema } }, { ema = resumed.ema })
    assert.same({ 0.9999, 0.9999 }, { resumed.ema.decay, resumed:clone().ema.decay })
  end)

  it("follows the clone of its model if both are cloned together, and else the model", function()
    local agent = nn.Module()
    agent.net = nn.PReLU()
    agent.ema = optim.EMA(agent.net)
    local twin, alone = agent:clone(), agent.ema:clone()
    nn.init.constant(agent.net.weight, 2)
    nn.init.constant(twin.net.weight, 3)
    for ema, expected in pairs { [agent.ema] = 2, [twin.ema] = 3, [alone] = 2 } do
      ema:update()
      assert.equal(expected, ema.module.weight:scalar())
    end
  end)

  it("averages halves in f32, where a half would not move", function()
    local model = nn.Module()
    model.weight = nn.parameter(oa.ones({ 1 }, "bf16"))
    local ema = optim.EMA(model)
    local step = oa.capture(function() ema:update() end)
    step()
    oa.noGrad(oa.fillInPlace, model.weight, 2)
    for _ = 1, 16 do step() end
    assertClose({ 2 - 0.999 ^ 16 }, ema:stateDict()["wide.weight"], 1e-6)
    assert.same({ "bf16", 1 + 2 ^ -6 }, { ema.module.weight:dtype(), ema.module.weight:scalar() })
  end)

  it("may stay on the CPU, and averages a tied weight once", function()
    local model = nn.Module()
    model.a = nn.parameter(oa.zeros { 1 })
    model.b = model.a
    local ema = optim.EMA(model, { decay = 0.5 }):to "cpu"
    ema:update()
    oa.noGrad(oa.fillInPlace, model.a, 4)
    ema:update()
    assert.same({ "cpu", 2 }, { ema.module.b:device(), ema.module.b:scalar() })
  end)
end)

describe("optim.EMA", function()
  it("refuses a model that no longer matches, and changes nothing", function()
    local model = nn.Sequential { nn.Linear(2, 3) }
    local ema = optim.EMA(model)
    assertFails(function() ema:update(nn.Sequential { nn.Linear(2, 1) }) end, "0.weight is", "[1, 2]", "[3, 2]")
    model[2] = nn.PReLU()
    assertFails(function() ema:update() end, "training_spec.lua:", "1.weight", "make a new EMA")
    assert.equal(0, ema.n_averaged:scalar())
    assertFails(function() optim.EMA(model:parameters()) end, "the model must be a module")
    assertFails(function() optim.EMA(nn.ReLU()) end, "no parameters")
    assertFails(function() ema.decay = 2 end, "decay must be a number in [0, 1]")
  end)
end)

describe("optim.oneCycleSchedule", function()
  for name, settings in pairs {
    plain = {},
    linear = { annealStrategy = "linear", pctStart = 0.45, divFactor = 4, finalDivFactor = 10 },
    threePhase = { threePhase = true },
    falling = { pctStart = 0 },
  } do
    it("gives PyTorch's rates: " .. name, function()
      local schedule = optim.oneCycleSchedule(0.1, 17, settings)
      for step, rates in ipairs(answers.oneCycle[name]:toTable()) do
        assert.near(1, schedule(step) / rates[1], 1e-12)
      end
      assert.equal(schedule(17), schedule(99))
    end)
  end

  it("starts at its peak if the rise takes one step", function()
    assert.equal(1, optim.oneCycleSchedule(1, 10, { pctStart = 0.1 })(1))
  end)
end)

describe("optim.plateauSchedule", function()
  local function newRun(settings)
    local groups = { { params = { support.leaf { 0 } }, lr = 1 }, { params = { support.leaf { 0 } }, lr = 0.01 } }
    local optimizer = optim.SGD(groups)
    return { optimizer = optimizer, plateau = optim.plateauSchedule(optimizer, settings) }
  end

  for name, settings in pairs {
    plain = {},
    cooling = { patience = 1, cooldown = 2, factor = 0.5, minLr = 0.004, threshold = 0.1 },
    max = { mode = "max", patience = 0, thresholdMode = "abs", threshold = 0.2, eps = 1e-4 },
  } do
    it("gives PyTorch's rates, through a checkpoint at every step: " .. name, function()
      local run = newRun(settings)
      for step, rates in ipairs(answers.plateau[name]:toTable()) do
        local bytes = oa.serializeCheckpoint(run)
        run = newRun()
        oa.loadCheckpoint({ bytes = bytes }, run)
        assert.same(rates, { run.optimizer.groups[1].lr, run.optimizer.groups[2].lr })
        run.plateau:step(answers.plateau.metrics[step - 1])
      end
      assert.is_true(run.optimizer.groups[1].lr < 1)
    end)
  end

  it("counts every call of a captured step", function()
    local run = newRun { patience = 2 }
    local step = oa.capture(function() run.plateau:step(1) end)
    for _ = 1, 4 do step() end
    assert.equal(0.1, run.optimizer.groups[1].lr)
  end)

  it("names a wrong argument", function()
    local plateau = newRun().plateau
    assertFails(function() optim.plateauSchedule(0.1) end, "the optimizer must be an optimizer, got 0.1")
    assertFails(function() plateau:step(oa.ones { 2 }) end, "the metric must be a number", "[2]")
    assertFails(function() plateau.step(1) end, "with a colon")
    assertFails(function() plateau.patience = 1 end, "cannot be assigned")
    assertFails(function() plateau:loadStateDict { best = 1 } end, "loadStateDict")
  end)
end)
