-- `make test-onnx` also gives these files to ONNX's checker and to ONNX Runtime.
local oa = require "oa"
local graphs = require "spec.lua.oa.onnx.support"
local mapped = require("oa.onnx.export.trace").mapped
local support = require "spec.support"

local assertClose, assertFails, nn = support.assertClose, support.assertFails, oa.nn

local function flattened(nested)
  local list = {}
  mapped(nested, function(m) table.insert(list, m) end)
  return list
end

describe("oa.onnx.export", function()
  local path

  before_each(function()
    oa.setRngSeed(1)
    path = support.temporaryFolder() .. "/model.onnx"
  end)

  for name, make in pairs(require "spec.onnx.samples") do
    it("writes the sample " .. name .. " for any batch", function()
      local model, inputsAt, options = make()
      oa.onnx.export(path, model, inputsAt(1), options)
      if type(model) == "table" then
        assert.is_true(model.training)
        model:eval()
      end
      local inputs = inputsAt(4)
      assertClose(flattened { model(table.unpack(inputs)) }, { oa.onnx.load(path)(table.unpack(flattened(inputs))) },
        1e-4)
    end)
  end

  for _, device in ipairs { table.unpack(oa.devices(), 2) } do
    it("writes a model that is on " .. device.name, function()
      for _, name in ipairs { "mlp", "gru", "llama" } do
        local model, inputsAt = require("spec.onnx.samples")[name]()
        local x = inputsAt(2)[1]
        local expected = model:eval()(x):toTable()
        oa.onnx.export(path, model:to(device.name), { x:to(device.name) })
        assertClose(expected, (oa.onnx.load(path)(x)), 1e-4)
      end
    end)
  end

  it("keeps the names of the parameters, and takes those of the inputs and outputs", function()
    local model = nn.Sequential { nn.Linear(2, 3), nn.BatchNorm1d(3) }
    oa.onnx.export(path, model, { oa.ones { 1, 2 } }, { inputNames = { "obs" }, outputNames = { "action" } })
    local loaded = oa.onnx.load(path)
    assert.matches("input  obs: f32 %[batch, 2%]\n  output action: f32 %[batch, 3%]", tostring(loaded))
    assertClose(model[1].weight, loaded:namedParameters()["0.weight"])
    assert.equal(model:parameterCount(), loaded:parameterCount())
  end)

  it("writes an import as its own graph, with its new weights", function()
    local model = graphs.load {
      "mean = MatMul obs w", "noise = RandomNormalLike mean", "action = Add mean noise",
      inputs = "obs:f32[1,2]", outputs = "mean:f32[1,1] action:f32[1,1]", weights = { w = oa.ones { 2, 1 } },
    }
    oa.noGrad(oa.assign, model.w, 3)
    oa.onnx.export(path, model, { oa.ones { 1, 2 } })
    local again = oa.onnx.load(path)
    assert.matches("obs: f32 %[1, 2%].*action: f32 %[1, 1%].*RandomNormalLike", tostring(again))
    assertClose({ { 6 } }, (again(oa.ones { 1, 2 })))
  end)

  it("frees the batch of an import for one example", function()
    local model = graphs.load {
      "flat = Reshape obs shape", "action = MatMul flat w", inputs = "obs:f32[1,2,2]", outputs = "action:f32[1,1]",
      weights = { w = oa.ones { 4, 1 }, shape = graphs.integers { 1, -1 } },
    }
    oa.onnx.export(path, model, { oa.ones { 1, 2, 2 } })
    assert.matches("obs: f32 %[batch, 2, 2%]\n  output action: f32 %[batch, 1%]", tostring(oa.onnx.load(path)))
  end)

  it("refuses a function with a layer in training mode, before that learns", function()
    local norm = nn.BatchNorm1d(2)
    assertFails(function() oa.onnx.export(path, function(x) return norm(x) end, { oa.ones { 3, 2 } }) end, "eval()")
    assertClose({ 0, 0 }, norm.running_mean)
  end)

  it("traces an import inside a model of one's own", function()
    local inner = graphs.load {
      "s = Shape x", "t = Expand w s", "y = Mul x t", inputs = "x", weights = { w = oa.randN { 2 } },
    }
    local model, x = nn.Sequential { inner, nn.Linear(2, 1) }, oa.randN { 7, 2 }
    oa.onnx.export(path, model, { oa.ones { 1, 2 } })
    assertClose(model(x), oa.onnx.load(path)(x))
  end)

  it("refuses what a graph would not repeat, and leaves an earlier file", function()
    support.writeFile(path, "earlier")
    local linear = nn.Linear(3, 3)
    for problem, fn in pairs {
      ["uses scalar"] = function(x) return x:sum():scalar() > 0 and x or -x end,
      ["uses m:at"] = function(x) return x:at(0, 0) > 0 and x or -x end,
      ["uses addInPlace"] = function(x) x = x * 2 x:addInPlace(1) return x end,
      ["the op cumprod"] = function(x) return x:cumprod() end,
      ["at random"] = function(x) return x + oa.randN { 3 } end,
      ["changes with the batch"] = function(x) return oa.map(math.sin, x) end,
      ["the ops change"] = function(x) return #x == 2 and x:sin() or x:cos() end,
      ["at another batch size"] = function(x) return #x == 5 and x:sin() or x:cos() end,
      ["does not do what the model does"] = function(x) return x:squeeze():softmax(0) end,
      ["returns no matrix"] = function() return 1 end,
      ["linear:"] = function(x) return linear(x:transpose()) end,
    } do
      assertFails(function() oa.onnx.export(path, fn, { oa.ones { 4, 3 } }) end, problem)
    end
    assertFails(function() oa.onnx.export(path, oa.add, { oa.ones { 4, 3 }, oa.ones { 3 } }) end, "batchAxes")
    assert.equal("earlier", support.readFile(path))
    assert.equal(1, oa.ones({ 1 }):at(0))
  end)

  it("writes a fixed batch on request", function()
    oa.onnx.export(path, function(x) return x / #x end, { oa.ones { 4 } }, { batchAxes = { false } })
    assertClose({ 1, 1, 1, 1 }, oa.onnx.load(path)(oa.full({ 4 }, 4)))
  end)
end)
