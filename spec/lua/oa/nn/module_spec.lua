local oa = require "oa"
local support = require "spec.support"
local helpers = require "spec.lua.oa.nn.support"
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

local Net = nn.Module:extend "Net"

function Net:init()
  self.stem = nn.Linear(2, 3)
  self.blocks = { nn.Linear(3, 3, { bias = false }), nn.Dropout(0.1) }
  self.heads = { value = nn.RMSNorm(3), policy = nn.RMSNorm(3) }
  self.gain = nn.parameter(oa.ones { 3 })
  self.seen = nn.buffer(oa.zeros({ 1 }, "i32"))
  self.mask = nn.buffer(oa.ones { 3 }, { persistent = false })
  self.scratch = oa.ones { 3 }
end

local function tiedPair()
  local pair = nn.Sequential(nn.Linear(2, 2, { bias = false }), nn.Linear(2, 2, { bias = false }))
  pair[2].weight = pair[1].weight
  return pair
end

describe("nn.Module", function()
  local order = { "gain", "stem.weight", "stem.bias", "blocks.0.weight", "heads.policy.weight", "heads.value.weight" }

  it("finds parameters in PyTorch's order", function()
    local net = Net()
    local direct, throughPairs = {}, {}
    for name, parameter in net:namedParameters() do
      direct[#direct + 1] = name
      assert.is_true(rawequal(parameter, net:parameters()[#direct]))
    end
    for name in pairs(net:namedParameters()) do
      throughPairs[#throughPairs + 1] = name
    end
    assert.same(order, direct)
    assert.same(order, throughPairs)
    assert.is_true(rawequal(net.gain, net:namedParameters().gain))
    assert.equal(27, net:parameterCount())
  end)

  it("saves persistent buffers beside the parameters, without gradients", function()
    local state, expected = Net():stateDict(), { "seen", table.unpack(order) }
    table.sort(expected)
    assert.same(expected, helpers.sortedKeys(state))
    assert.is_false(state.gain:requiresGrad())
  end)

  it("refuses to save two fields under one key", function()
    local net = Net()
    net.blocks["0"] = nn.RMSNorm(1)
    assertFails(function() net:stateDict() end, "module_spec.lua:", "two fields", "blocks.0.weight")
  end)

  for index = 2, #oa.devices() do
    local device = oa.devices()[index].name
    it("stays where it is, with its optimizer, if a part cannot move to " .. device, function()
      local model = nn.Sequential(tiedPair(), nn.RMSNorm(2))
      local optimizer = oa.optim.Adam(model:parameters())
      model[2].weight = nn.parameter(oa.ones({ 2 }, "f64"))
      assertFails(function() model:to(device) end, "module_spec.lua:", "f64")
      model[1](oa.ones { 1, 2 }):sum():backward()
      optimizer:step()
      assert.equal("cpu", model[1][1].weight:device())
    end)
  end

  it("follows fields that are replaced or removed, and ignores a link to a parent", function()
    local net = Net()
    net.stem.owner, net.blocks, net.heads, net.stem.bias = net, nil, nil, nil
    net.gain = nn.parameter(oa.zeros { 7 })
    assert.same({ "gain", "seen", "stem.weight" }, helpers.sortedKeys(net:stateDict()))
    assert.equal(13, net:parameterCount())
  end)

  it("inherits, and lets a subclass override a layer inside a Sequential", function()
    local Doubled = nn.Linear:extend "Doubled"
    function Doubled:forward(x) return nn.Linear.forward(self, x) * 2 end
    local layer, x = Doubled(2, 8), oa.randN { 4, 2 }
    assertClose(oa.linear(x, layer.weight, layer.bias):relu() * 2, nn.Sequential { layer, nn.ReLU() }(x))
    assertFails(function() Net()(x) end, "Net has no forward method")
  end)

  it("switches every level between training and evaluation", function()
    local net = Net()
    assert.is_true(net.blocks[2].training)
    assert.is_false(net:eval().blocks[2].training)
    assert.is_true(net:train().blocks[2].training)
  end)

  it("outlives the scope that made it", function()
    local net
    oa.scope(function() net = Net() end)
    assertClose({ 2, 2, 2 }, net.gain + net.mask)
  end)

  it("drops gradients", function()
    local layer = nn.Linear(2, 1)
    layer(oa.ones { 1, 2 }):backward()
    assertClose({ 1 }, layer.bias:grad())
    layer:zeroGrad()
    assert.is_nil(layer.bias:grad())
  end)

  it("says so when a method is called with a dot, or on a class", function()
    for _, method in ipairs { "parameters", "namedParameters", "parameterCount", "zeroGrad", "stateDict", "eval" } do
      assertFails(function() Net()[method]() end, "module_spec.lua:", "with a colon", "self is nil")
      assertFails(function() Net[method](Net) end, "on an instance", "a Net class")
    end
    assertFails(function() Net().train(false) end, "with a colon")
  end)

  it("runs a layer with quantized weights before a ReLU in a Sequential", function()
    local layer, x = nn.Linear(32, 4), oa.randN { 2, 32 }
    layer.weight = oa.quantize(layer.weight:detach(), "q8")
    assertClose(layer(x):relu(), nn.Sequential { layer, nn.ReLU() }(x))
  end)

  it("refuses a second input to a Sequential, which no layer would see", function()
    local model = nn.Sequential { nn.TransformerBlock(4, 2) }
    assertFails(function() model(oa.ones { 1, 3, 4 }, { causal = true }) end, "nn.Sequential", "one input")
  end)

  it("prints as a tree", function()
    local model = nn.Sequential { nn.Linear(100, 1000, { bias = false }), nn.Sequential { nn.ReLU(), nn.RMSNorm(1) } }
    assert.equal(table.concat({
      "Sequential  100,001 parameters",
      "  0: Linear(100, 1000, {bias = false})  100,000 parameters",
      "  1: Sequential  1 parameter",
      "    0: ReLU",
      "    1: RMSNorm(1)  1 parameter",
    }, "\n"), tostring(model))
  end)
end)

describe("loadStateDict", function()
  it("copies across dtypes into the same matrices", function()
    local layer = nn.Linear(2, 1)
    local weight, source = layer.weight, oa.matrix({ { 1, 2 } }, "f64")
    layer:loadStateDict { weight = source, bias = oa.matrix({ 3 }, "bf16") }
    source:fillInPlace(0)
    assertClose({ { 1, 2 } }, weight, 0)
    assert.equal("f32", layer.bias:dtype())
    assert.is_true(weight:requiresGrad())
  end)

  it("lists every kind of fault and changes nothing", function()
    local net = Net()
    local before, state = helpers.freeze(net:stateDict()), Net():stateDict()
    state.gain, state.extra, state["stem.bias"] = nil, oa.ones { 1 }, oa.ones { 4 }
    assertFails(function() net:loadStateDict(state) end,
      "missing keys: gain", "unused keys: extra", "stem.bias (expected [3], got a matrix of shape [4])")
    assert.same(before, helpers.freeze(net:stateDict()))
  end)

  it("lets two of the module's own matrices trade places", function()
    local model = nn.Sequential(nn.RMSNorm(1), nn.RMSNorm(1))
    model:loadStateDict { ["0.weight"] = oa.matrix { 1 }, ["1.weight"] = oa.matrix { 2 } }
    for round, own in ipairs { model:stateDict(), model:namedParameters() } do
      model:loadStateDict { ["0.weight"] = own["1.weight"], ["1.weight"] = own["0.weight"] }
      assertClose({ { 3 - round }, { round } }, model:parameters(), 0)
    end
  end)

  it("returns missing and unused keys when not strict", function()
    local layer = nn.Linear(1, 1)
    local missing, unused = layer:loadStateDict({ bias = oa.matrix { 5 }, extra = oa.ones { 1 } }, { strict = false })
    assert.same({ { "weight" }, { "extra" } }, { missing, unused })
    assertClose({ 5 }, layer.bias, 0)
  end)
end)

describe("a tied weight", function()
  it("is listed and updated once", function()
    local pair = tiedPair()
    pair:loadStateDict { ["1.weight"] = oa.matrix { { 1, 0 }, { 0, 1 } } }
    assert.equal(1, #pair:parameters())
    pair(oa.matrix { { 1, 0 } }):sum():backward()
    oa.optim.SGD(pair:parameters(), { lr = 0.25 }):step()
    assertClose({ { 0.5, 0 }, { -0.5, 1 } }, pair[2].weight)
  end)

  it("stays tied through to, save and load, and is stored once", function()
    local path, saved, loaded = support.temporaryFolder() .. "/tied.safetensors", tiedPair(), tiedPair()
    oa.saveCheckpoint(path, { model = saved:to "cpu" })
    oa.loadCheckpoint(path, { model = loaded:to "cpu" })
    assert.is_true(rawequal(loaded[1].weight, loaded[2].weight))
    assertClose(saved[1].weight, loaded[2].weight, 0)
    assert.same({ "model.0.weight" }, helpers.sortedKeys((oa.load(path))))
  end)

  it("refuses two different values", function()
    local state = { ["0.weight"] = oa.ones { 2, 2 }, ["1.weight"] = oa.zeros { 2, 2 } }
    assertFails(function() tiedPair():loadStateDict(state) end, "1.weight (tied to 0.weight)")
  end)
end)

describe("two fields that share elements", function()
  local Window = nn.Module:extend "Window"
  function Window:init(source)
    self.all, self.first, self.last = nn.buffer(source), nn.buffer(source[0]), nn.buffer(source[1])
  end

  it("load values that agree", function()
    local path, model = support.temporaryFolder() .. "/run.safetensors", Window(oa.zeros { 2, 2 })
    oa.saveCheckpoint(path, { model = Window(oa.matrix { { 1, 2 }, { 3, 4 } }) })
    oa.loadCheckpoint(path, { model = model })
    assert.same({ { 1, 2 }, { 3, 4 } }, { model.first:toTable(), model.last:toTable() })
  end)

  it("refuse values that would overwrite each other, and keep their own", function()
    local path = support.temporaryFolder() .. "/run.safetensors"
    local saved, model = Window(oa.ones { 2, 2 }), Window(oa.zeros { 2, 2 })
    saved.last = saved.last + 1
    oa.saveCheckpoint(path, { model = saved })
    assertFails(function() model:loadStateDict(saved:stateDict()) end, "all (shares its elements with last")
    assertFails(function() oa.loadCheckpoint(path, { model = model }) end, "all (shares its elements with last")
    assert.same({ { 0, 0 }, { 0, 0 } }, model.all:toTable())
  end)
end)
