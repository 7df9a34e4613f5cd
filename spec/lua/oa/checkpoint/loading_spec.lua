local oa = require "oa"
local native = require "oa.native"
local support = require "spec.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn, optim, assertFails = oa.nn, oa.optim, support.assertFails

local path
before_each(function() path = support.temporaryFolder() .. "/run.safetensors" end)

local function newModel(width, device)
  local layers = {}
  for index = 1, 4 do layers[index] = nn.Linear(width, width, { bias = false }) end
  return nn.Sequential(layers):to(device or "cpu")
end

---Every parameter gets a gradient of its own.
local function step(model, optimizer)
  optimizer:zeroGrad()
  for index, parameter in ipairs(model:parameters()) do
    (parameter * parameter * index):sum():backward()
  end
  optimizer:step()
end

local function newRun(width, device)
  local model = newModel(width, device)
  local run = { model = model, optimizer = optim.Adam(model:parameters()) }
  step(model, run.optimizer)
  return run
end

local function stateOf(run) return freeze { run.model:stateDict(), run.optimizer:stateDict() } end

describe("loading a checkpoint", function()
  for _, device in ipairs(oa.devices()) do
    it("restores matrices of several pieces on " .. device.name, function()
      local saved, loaded = newRun(300, device.name), newRun(300, device.name)
      oa.saveCheckpoint(path, saved)
      oa.loadCheckpoint(path, loaded)
      for _, run in ipairs { saved, loaded } do step(run.model, run.optimizer) end
      assert.is_true(oa.serializeCheckpoint(saved) == oa.serializeCheckpoint(loaded))
    end)
  end

  it("and saving one take little memory beside the state", function()
    local code = [[
      local oa = require "oa"
      local layers = {}
      for index = 1, 16 do layers[index] = oa.nn.Linear(256, 256) end
      local model = oa.nn.Sequential(layers)
      local run = { model = model, optimizer = oa.optim.Adam(model:parameters()) }
      local before = oa.memory().peak
      oa.saveCheckpoint(%q, run)
      oa.loadCheckpoint(%q)
      oa.loadCheckpoint(%q, run)
      print(oa.memory().peak / before)
    ]]
    local output = support.runLua(code:format(path, path, path))
    assert.is_true(assert(tonumber(output), output) < 1.1)
  end)

  it("changes nothing, whichever allocation fails", function()
    oa.saveCheckpoint(path, newRun(2))
    local run, count = newRun(2), 0
    local before = stateOf(run)
    collectgarbage "stop" -- or a failed call would be tried again
    finally(function() collectgarbage "restart" end)
    repeat
      count = count + 7
      native.failAllocation(count)
      local ok = pcall(oa.loadCheckpoint, path, run)
      native.failAllocation(0)
      assert[ok and "not_same" or "same"](before, stateOf(run))
    until ok
    assert.is_true(count > 50)
  end)

  it("is whole or undone, wherever Ctrl-C lands", function()
    local saved = newRun(2)
    oa.saveCheckpoint(path, saved)
    local after, instructions = stateOf(saved), 0
    repeat
      instructions = instructions + 97
      local run = newRun(2)
      local before, generator = stateOf(run), { native.rngState() }
      local ok = pcall(function()
        debug.sethook(function()
          debug.sethook()
          error("interrupted", 0)
        end, "", instructions)
        oa.loadCheckpoint(path, run)
        debug.sethook()
      end)
      local isUndone = select(2, native.rngState()) == generator[2]
      assert.same(isUndone and before or after, stateOf(run))
    until ok
  end)

  local function hook(onLoad)
    return { stateDict = function() return {} end, loadStateDict = onLoad }
  end

  it("changes nothing if the file is cut short after it was checked", function()
    local run = newRun(2)
    run.first = hook(function() io.open(path, "wb"):close() end)
    oa.saveCheckpoint(path, run)
    step(run.model, run.optimizer)
    local before = stateOf(run)
    assertFails(function() oa.loadCheckpoint(path, run) end, path, "changed in place")
    assert.same(before, stateOf(run))
  end)

  it("lets an object that comes after a module see its saved weights", function()
    local run, seen = newRun(2), nil
    run.watcher = hook(function() seen = stateOf(run) end)
    oa.saveCheckpoint(path, run)
    local saved = stateOf(run)
    step(run.model, run.optimizer)
    oa.loadCheckpoint(path, run)
    assert.same(saved, seen)
  end)

  it("refuses two different tensors for a tied weight", function()
    oa.saveCheckpoint(path, { model = newModel(2) })
    local layer = nn.Linear(2, 2, { bias = false })
    local tied = nn.Sequential { layer, layer, layer, layer }
    assertFails(function() oa.loadCheckpoint(path, { model = tied }) end, "tied")
  end)

  it("refuses different values for elements that two objects share, and takes equal ones", function()
    local function holding(values)
      local module = nn.Module()
      module.weight = nn.parameter(values)
      return module
    end
    local function pair(first, second) return { actor = holding(first), critic = holding(second) } end
    for _, dtype in ipairs { "f32", "f16" } do
      local flat = oa.zeros({ 3 }, dtype)
      local run = pair(flat[{ { 0, 2 } }], flat[{ { 1, 3 } }])
      oa.saveCheckpoint(path, pair(oa.matrix { 1, 2 }, oa.matrix { 7, 3 }))
      assertFails(function() oa.loadCheckpoint(path, run) end, 'weight of "actor" and weight of "critic"')
      assert.same({ 0, 0, 0 }, flat:toTable())
      oa.saveCheckpoint(path, pair(oa.matrix { 1, 2 }, oa.matrix { 2, 3 }))
      oa.loadCheckpoint(path, run)
      assert.same({ 1, 2, 3 }, flat:toTable())
    end
    local layer = nn.Linear(2, 2)
    oa.saveCheckpoint(path, { actor = nn.Linear(2, 2), critic = nn.Linear(2, 2) })
    assertFails(function() oa.loadCheckpoint(path, { actor = layer, critic = layer }) end, "share their elements")
  end)
end)

describe("an optimizer's state in a checkpoint with its model", function()
  local RATES = { 0.1, 0.01 }

  ---`groups` lists the parameters by number; the group of parameter 1 has the higher rate.
  local function runWith(groups)
    local model, described = newModel(2), {}
    for index, numbers in ipairs(groups) do
      described[index] = { params = {}, lr = RATES[2] }
      for position, number in ipairs(numbers) do
        described[index].params[position] = model:parameters()[number]
        described[index].lr = number == 1 and RATES[1] or described[index].lr
      end
    end
    return { model = model, optimizer = optim.Adam(described) }
  end

  local function nextWeights(source, groups)
    local run = runWith(groups)
    oa.loadCheckpoint(source, run)
    step(run.model, run.optimizer)
    return freeze(run.model:stateDict())
  end

  local function save(target)
    local run = runWith { { 1, 2 }, { 3, 4 } }
    for _ = 1, 3 do step(run.model, run.optimizer) end
    oa.saveCheckpoint(target, run)
    step(run.model, run.optimizer)
    return freeze(run.model:stateDict())
  end

  it("follows each parameter's name, and a group's settings its parameters", function()
    local expected = save(path)
    assert.same(expected, nextWeights(path, { { 2, 1 }, { 4, 3 } }))
    assert.same(expected, nextWeights(path, { { 4, 3 }, { 1, 2 } }))
  end)

  it("is refused for other parameters, and for other groups", function()
    save(path)
    assertFails(function() nextWeights(path, { { 1, 3 }, { 2, 4 } }) end, '"optimizer"', "weight was saved in a group")
    oa.saveCheckpoint(path, runWith { { 1, 2 } })
    assertFails(function() nextWeights(path, { { 1, 3 } }) end, "model.1.weight, which the optimizer does not train")
  end)

  it("keeps the order of the parameters that are in no module", function()
    local function withLoose(arrangement)
      local model = nn.Linear(1, 1, { bias = false })
      local loose = { nn.parameter(oa.ones { 1, 1 }), nn.parameter(oa.ones { 1, 1 }) }
      local optimizer = optim.SGD(arrangement(model.weight, loose[1], loose[2]), { momentum = 0.5 })
      return { model = model, optimizer = optimizer }, model.weight + loose[1] * 2 + loose[2] * 3
    end
    local saved, total = withLoose(function(weight, a, b) return { weight, a, b } end)
    total:sum():backward()
    saved.optimizer:step()
    oa.saveCheckpoint(path, saved)
    local loaded = withLoose(function(weight, a, b) return { a, b, weight } end)
    oa.loadCheckpoint(path, loaded)
    local before, after = saved.optimizer:stateDict().groups[1].state, loaded.optimizer:stateDict().groups[1].state
    assert.same(freeze { before[2], before[3], before[1] }, freeze(after))
  end)

  -- Written once by `save`.
  it("still follows the names of a file that was saved earlier", function()
    local FIXTURE = "spec/fixtures/checkpoint-with-names.safetensors"
    assert.same(nextWeights(FIXTURE, { { 1, 2 }, { 3, 4 } }), nextWeights(FIXTURE, { { 4, 3 }, { 2, 1 } }))
  end)
end)
