-- modules, apply, clone and onForward.
local oa = require "oa"
local samples = require "spec.lua.oa.nn.samples"
local support = require "spec.core.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local native = require "oa.native"
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

local function assertSameObjects(expected, actual)
  assert.equal(#expected, #actual)
  for index, object in ipairs(expected) do assert.is_true(rawequal(object, actual[index]), index) end
end

local function namesOf(module)
  local names = {}
  for name in module:namedParameters() do names[#names + 1] = name end
  return names
end

describe("modules and apply", function()
  local a, b, relu = nn.Linear(1, 1), nn.Linear:extend "Affine"(1, 1), nn.ReLU()
  local inner = nn.Sequential { a, relu }
  local model = nn.Sequential { inner, b, inner }
  b.owner = model

  it("meet each module once: parents first, and children first", function()
    assertSameObjects({ model, inner, a, relu, b }, model:modules())
    local met = {}
    assert.equal(model, model:apply(function(module) met[#met + 1] = module end))
    assertSameObjects({ a, relu, inner, b, model }, met)
  end)

  it("keep to a class and its subclasses", function()
    assertSameObjects({ a, b }, model:modules(nn.Linear))
    local met = {}
    model:apply(function(module) met[#met + 1] = module end, nn.Sequential)
    assertSameObjects({ inner, model }, met)
    assertFails(function() model:modules "Linear" end, "the class must be a class, such as nn.Linear")
    assertFails(function() model:apply() end, "fn must be a function")
  end)

  it("work on a LoRA, whose class has an apply of its own", function()
    local count = 0
    nn.LoRA(nn.Linear(2, 2)):apply(function() count = count + 1 end, nn.Linear)
    assert.equal(3, count)
  end)
end)

describe("a clone", function()
  for _, sample in ipairs(samples.all) do
    it("of " .. sample.name .. " draws nothing, behaves alike and shares no matrix", function()
      local original, x, memory = samples.build(sample), sample.input(2)
      local random, before = { native.rngState() }, freeze(original:stateDict())
      local copy = oa.scope(original.clone, original)
      assert.same(random, { native.rngState() })
      assert.same({ namesOf(original), tostring(original) }, { namesOf(copy), tostring(copy) })
      local results = freeze { copy(x, memory) }
      for _, matrix in pairs(copy:stateDict()) do matrix:fillInPlace(3) end
      assert.same(before, freeze(original:stateDict()))
      native.setRngState(random[1], random[2])
      assert.same(freeze { original(x, memory) }, results)
    end)
  end

  it("refuses what the original refuses", function()
    local model, x = oa.models.MLP { inputs = 2, outputs = 1, hidden = { 3 } }, oa.ones { 1, 2 }
    local copy = model:clone()
    copy.config.hidden[1] = 4
    assertFails(function() copy(x) end, "changing config.hidden")
    assertFails(function() copy:clone() end, "changing config.hidden")
    assert.same({ 1, 1 }, model(x):shape())
    assertFails(function() nn.Linear(1, 1):clone().weight = x end, "weight is a parameter")
  end)
end)

support.onEveryDevice("a clone", function(device)
  it("keeps ties, frozen parameters, modes, buffers, adapters and the device", function()
    local model = nn.Module()
    model.first, model.second, model.dropout = nn.Linear(2, 2), nn.Linear(2, 2), nn.Dropout():eval()
    model.second.weight, model.first.owner = model.first.weight, model
    model.extras = { mask = nn.buffer(oa.ones { 1 }, { persistent = false }), plain = oa.ones { 1 } }
    oa.scope(function() model.freed = oa.ones { 1 } end)
    nn.LoRA.apply(model, { targets = { "second" }, rank = 1 })
    model.second(oa.ones { 1, 2 }):sum():backward()
    oa.setDevice "cpu"
    local copy = model:clone()
    assert.is_true(rawequal(copy.first.weight, copy.second.base_layer.weight) and rawequal(copy, copy.first.owner))
    assert.same({ true, false }, { copy.training, copy.dropout.training })
    assert.same(freeze(model:stateDict()), freeze(copy:stateDict()))
    for name, parameter in copy:namedParameters() do
      assert.same({ device, name:find "lora" ~= nil }, { parameter:device(), parameter:requiresGrad() })
      assert.is_nil(parameter:grad())
    end
    copy.extras.plain:fillInPlace(2)
    assertClose({ 1 }, model.extras.plain, 0)
    assert.equal("cpu", copy:to("cpu").extras.mask:device())
    assert.equal(device, model.extras.mask:device())
  end)
end)

describe("a forward hook", function()
  it("sees the call, may replace its results, and can be removed", function()
    local gru, x, h, seen = nn.GRU(2, 3), oa.randN { 1, 2, 2 }, oa.randN { 1, 1, 3 }, nil
    local output, final = gru(x, h)
    local function double(_, _, y, state) return y * 2, state end
    local first = gru:onForward(double)
    gru:onForward(function(module, inputs, y, state) seen = { module, inputs[1], inputs[2], y, state } end)
    gru:onForward(double)
    assertClose({ output * 4, final }, { gru(x, h) }, 0)
    assertSameObjects({ gru, x, h }, { table.unpack(seen, 1, 3) })
    assertClose({ output * 2, final }, { seen[4], seen[5] }, 0)
    first:remove()
    first:remove()
    assertClose(output * 2, (gru(x, h)), 0)
    assertClose(output * 2, (gru:clone()(x, h)), 0)
    assertClose(output, (gru:forward(x, h)), 0)
    assertFails(function() gru:onForward(3) end, "the hook must be a function")
  end)

  it("runs on the layers that a Sequential would fuse or exchange", function()
    local x = oa.randN { 1, 1, 4, 4 }
    local model = nn.Sequential { nn.Linear(4, 4), nn.ReLU(), nn.ReLU(), nn.MaxPool2d(2) }
    local usual, expected = model(x), x
    for _, layer in ipairs(model) do
      local seen, handle = {}, nil
      handle = layer:onForward(function(_, _, y)
        seen[#seen + 1] = y
        handle:remove()
      end)
      assertClose({ usual, usual }, { model(x), model(x) }, 1e-6)
      expected = layer(expected)
      assertClose({ expected }, seen, 1e-6)
    end
  end)

  it("is no field and no part of a checkpoint", function()
    local layer = nn.Linear(1, 1)
    local function fieldCount()
      local count = 0
      for _ in pairs(layer) do count = count + 1 end
      return count
    end
    local before = { oa.serializeCheckpoint { layer = layer }, fieldCount() }
    layer:onForward(function() end)
    assert.same(before, { oa.serializeCheckpoint { layer = layer }, fieldCount() })
  end)
end)

support.onEveryDevice("a captured step", function()
  it("notices a hook that is added, changes or is removed, and replays it", function()
    local model, x, factor, latest = nn.Sequential { nn.Identity(), nn.ReLU() }, oa.ones { 1 }, 2, nil
    local step = oa.capture(function(input) return model(input) end)
    local function check(expected)
      for _ = 1, 3 do assertClose({ expected }, step(x), 0) end
    end
    check(1)
    local handle = model[2]:onForward(function(_, _, y) return y * factor end)
    check(2)
    factor = 3
    check(3)
    handle:remove()
    check(1)
    assert.equal(3, (step:recordings()))
    model[1]:onForward(function(_, _, y) latest = y + 1 end)
    check(1)
    local recordings = step:recordings()
    step(x * 5)
    assertClose({ 6 }, latest, 0)
    assert.equal(recordings, (step:recordings()))
  end)
end)

describe("a module's own use of these names", function()
  for _, name in ipairs { "modules", "apply", "clone", "onForward" } do
    it("hides the method " .. name, function()
      local Own = nn.Module:extend "Own"
      function Own:init(layers)
        self[name] = layers
        self.head = nn.Linear(1, 1, { bias = false })
      end
      assert.same({ name .. ".0.weight", "head.weight" }, namesOf(Own { nn.Linear(1, 1, { bias = false }) }))
      assert.is_falsy(Own(nil)[name])

      local Random = nn.Linear:extend "Random"
      Random[name] = function() return math.random() end
      local model = nn.Sequential { Random(1, 1), Own { nn.ReLU() } }
      assert.equal(5, #model:clone():modules())
      local layer = model[1]
      local step = oa.capture(function(x) return layer(x) end)
      for _ = 1, 3 do step(oa.ones { 1 }) end
      assert.equal(1, (step:recordings()))
    end)
  end
end)
