local oa = require "oa"
local support = require "spec.support"
local helpers = require "spec.lua.oa.nn.support"
local nn, optim = oa.nn, oa.optim
local assertClose, assertFails = support.assertClose, support.assertFails

local answers, devices = helpers.answers "optimizers", oa.devices()

local function startingParameters(dtype)
  local start = answers.problem.start
  return { nn.parameter(start[1]:cast(dtype or "f32"):copy()), nn.parameter(start[2]:cast(dtype or "f32"):copy()) }
end

-- The steps from `first` to `last` of the problem in the fixture, each in a scope of its own.
local function descend(optimizer, parameters, first, last)
  for step = first, last do
    oa.scope(function()
      if step == 4 then optimizer:setLr(optimizer.groups[1].lr / 2) end
      optimizer:zeroGrad()
      for index, parameter in ipairs(parameters) do
        local target = answers.problem.targets[index][step - 1]:cast(parameter:dtype())
        local error = parameter - target:to(parameter:device())
        oa.sum(error * error):backward()
      end
      optimizer:step()
    end)
  end
end

local tunedAdam = { lr = 0.1, betas = { 0.8, 0.9 }, eps = 1e-2, weightDecay = 0.3 }
local cases = {
  SGD = {},
  ["SGD dampened"] = { lr = 0.05, momentum = 0.8, dampening = 0.3, weightDecay = 0.1 },
  ["SGD Nesterov"] = { lr = 0.05, momentum = 0.9, nesterov = true },
  Adam = {},
  ["Adam tuned"] = tunedAdam,
  AdamW = {},
  ["AdamW tuned"] = tunedAdam,
  RMSprop = {},
  ["RMSprop tuned"] = { lr = 0.05, alpha = 0.9, eps = 1e-2, weightDecay = 0.1, momentum = 0.5, centered = true },
  Muon = {},
  ["Muon fast"] = { lr = 0.1 },
  ["Muon tuned"] = { lr = 0.1, momentum = 0.5, nesterov = false, adjustLr = "matchRmsAdamW" },
}

for name, settings in pairs(cases) do
  describe("optim." .. name, function()
    local new = optim[name:match "^%a+"]

    -- A half-precision parameter is rounded at the start and at each of six steps, by up to 2^-11 of its value.
    for dtype, tolerance in pairs { f32 = 5e-6, f64 = 5e-6, f16 = 7 * 2 ^ -11 } do
      it("follows PyTorch in " .. dtype, function()
        local parameters = startingParameters(dtype)
        descend(new(parameters, settings), parameters, 1, 6)
        assertClose(answers[name]["end"], parameters, tolerance)
      end)
    end

    for _, device in ipairs(devices) do
      for dtype, tolerance in pairs(device.name ~= "cpu" and { f32 = 5e-6, f16 = 7 * 2 ^ -11 } or {}) do
        it(("follows PyTorch in %s on %s"):format(dtype, device.name), function()
          local parameters = startingParameters(dtype)
          for index, parameter in ipairs(parameters) do parameters[index] = nn.parameter(parameter:to(device.name)) end
          descend(new(parameters, settings), parameters, 1, 6)
          assertClose(answers[name]["end"], parameters, tolerance)
        end)
      end
    end

    it("continues bit for bit from its state, settings included", function()
      local parameters = startingParameters()
      local optimizer = new(parameters, settings)
      descend(optimizer, parameters, 1, 4)
      local copies = { nn.parameter(parameters[1]:copy()), nn.parameter(parameters[2]:copy()) }
      local resumed = new(copies)
      resumed:loadStateDict(optimizer:stateDict())
      descend(optimizer, parameters, 5, 6)
      descend(resumed, copies, 5, 6)
      assert.same(helpers.freeze(parameters), helpers.freeze(copies))
    end)
  end)
end

describe("an optimizer", function()
  local function withGradient(value)
    local parameter = nn.parameter(oa.matrix { value })
    parameter:sum():backward()
    return parameter
  end

  it("gives each group its own settings, and skips parameters without a gradient", function()
    local slow, fast, idle = withGradient(0), withGradient(0), nn.parameter(oa.ones { 1 })
    local groups = { { params = { slow, idle }, weightDecay = 1 }, { params = {} }, { params = { fast }, lr = 1 } }
    local optimizer = optim.SGD(groups, { lr = 0.5 })
    optimizer:step()
    assertClose({ { -0.5 }, { -1 }, { 1 } }, { slow, fast, idle }, 0)
    optimizer.groups[2].lr = 2
    optimizer:step()
    assertClose({ -3 }, fast, 0)
  end)

  it("starts to train a parameter that is unfrozen later", function()
    local parameter = nn.parameter(oa.zeros { 1 }):requiresGrad(false)
    local optimizer = optim.Adam({ parameter }, { lr = 0.5 })
    optimizer:step()
    parameter:requiresGrad(true):sum():backward()
    optimizer:step()
    assertClose({ -0.5 }, parameter)
  end)

  it("moves its state and learning rate with the model", function()
    local native = require "oa.native"
    local moveTo = stub(native, "moveTo")
    finally(function() moveTo:revert() end)
    local model = nn.RMSNorm(2)
    local optimizer = optim.AdamW(model:parameters())
    model:to "elsewhere"
    local moved = {}
    for _, call in ipairs(moveTo.calls) do
      moved[call.refs[1]] = call.refs[2]
    end
    assert.equal(5, #moveTo.calls) -- The weight, two moments, the step count and the rate.
    assert.equal("elsewhere", moved[optimizer.groups[1].pace.matrix])
  end)

  it("refuses a parameter that was computed from another", function()
    local scaled = oa.randN({ 2 }):requiresGrad(true) * 0.01
    support.assertFails(function() oa.optim.SGD({ scaled }, { lr = 1 }) end, "optim.SGD", "parameter 1", "computed")
  end)

  it("refuses mistaken arguments", function()
    local model = nn.Linear(2, 2)
    local parameters = model:parameters()
    assertFails(function() optim.SGD(model) end, "optim_spec.lua:", "optim.SGD", "array", "a Linear")
    assertFails(function() optim.SGD(model:namedParameters()) end, "array")
    assertFails(function() optim.SGD {} end, "no parameters")
    assertFails(function() optim.SGD { model.bias, model.bias } end, "parameter 2", "twice")
    assertFails(function() optim.SGD { { parameters = parameters } } end, "params")
    assertFails(function() optim.SGD(parameters, { nesterov = true }) end, "momentum")
    assertFails(function() optim.AdamW(parameters, { weight_decay = 0 }) end, 'did you mean "weightDecay"')
    assertFails(function() optim.Adam(parameters, { betas = { 0.9, 1 } }) end, "betas", "[0, 1)")
    assertFails(function() optim.Muon(parameters) end, "parameter 2", "two dims", "[2]")
    assertFails(function() optim.Adam(parameters):setLr(0 / 0) end, "setLr")
    assertFails(function() optim.Adam(parameters).groups[1].eps = 1 end, "only lr")
  end)

  it("says so when a method is called with a dot", function()
    local optimizer = optim.SGD(nn.Linear(1, 1):parameters())
    for _, method in ipairs { "step", "zeroGrad", "setLr", "stateDict", "loadStateDict" } do
      assertFails(function() optimizer[method]() end, "optim_spec.lua:", "optimizer:" .. method)
    end
  end)

  it("refuses the state of another optimizer or model", function()
    local function load(other) optim.Adam(nn.Linear(2, 2):parameters()):loadStateDict(other:stateDict()) end
    assertFails(function() load(optim.SGD(nn.Linear(2, 2):parameters())) end, "is Adam", "for SGD")
    assertFails(function() load(optim.Adam(nn.RMSNorm(2):parameters())) end, "has 2 parameters", "for 1")
    assertFails(function() load(optim.Adam(nn.Linear(3, 2):parameters())) end, "parameter 1", "[2, 2]", "[2, 3]")
    assertFails(function() load { stateDict = function() return { method = "Adam" } end } end, "its groups", "nil")
    local optimizer = optim.Adam(nn.RMSNorm(2):parameters())
    for _, group in ipairs { 5, { size = 1, state = { 5 } } } do
      assertFails(function() optimizer:loadStateDict { method = "Adam", groups = { group } } end, "group 1", "got 5")
    end
  end)
end)

describe("optim.clipGradNorm", function()
  it("scales gradients whose joint norm is too large, and returns that norm", function()
    local a, b = nn.parameter(oa.zeros { 1 }), nn.parameter(oa.zeros { 1 })
    oa.sum(a * 3 + b * 4):backward()
    assertClose({ 5 }, optim.clipGradNorm({ a, b, nn.parameter(oa.zeros { 1 }) }, math.huge))
    assertClose({ 5 }, optim.clipGradNorm({ a, b }, 1))
    assertClose({ { 0.6 }, { 0.8 } }, { a:grad(), b:grad() })
    assertFails(function() optim.clipGradNorm(nn.Linear(1, 1), 1) end, "optim.clipGradNorm", "array")
  end)

  it("treats a norm that is not finite as PyTorch does", function()
    for _, expected in ipairs { { 1 / 0, 0 / 0, 0 }, { 0 / 0, 0 / 0, 0 / 0 } } do
      local a, b = nn.parameter(oa.zeros { 1 }), nn.parameter(oa.zeros { 1 })
      oa.sum(a * expected[1] + b):backward()
      assertClose(expected, { optim.clipGradNorm({ a, b }, 1):scalar(), a:grad():scalar(), b:grad():scalar() })
    end
  end)
end)

describe("a schedule", function()
  local function firstRates(schedule, count)
    local rates = {}
    for step = 1, count do
      rates[step] = schedule(step)
    end
    return rates
  end

  it("gives the rate of each step", function()
    assertClose({ 1, 2, 3, 4, 4 }, firstRates(optim.warmupSchedule(4, 3), 5))
    assertClose({ 4, 3, 2, 1, 0, 0 }, firstRates(optim.linearSchedule(4, 4), 6))
    assertClose({ 4, 4, 2, 2, 1 }, firstRates(optim.stepSchedule(4, 2, { gamma = 0.5 }), 5))
    assertClose({ 2.5, 5, 4, 2, 1, 1 }, firstRates(optim.cosineSchedule(5, 4, { warmup = 1, finalLr = 1 }), 6))
    assertClose({ 1, 2 }, firstRates(optim.cosineSchedule(10, 2, { warmup = 9 }), 2))
  end)

  it("counts from 1", function()
    assertFails(function() optim.cosineSchedule(1, 10)(0) end, "optim.cosineSchedule", "at least 1")
  end)
end)
