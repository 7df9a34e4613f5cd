-- PReLU, Embedding's padding, the recurrent cells and padded batches.
local oa = require "oa"
local support = require "spec.core.support"
local nnSupport = require "spec.lua.oa.nn.support"
local nn = oa.nn
local assertClose, assertFails, freeze = support.assertClose, support.assertFails, nnSupport.freeze

local LENGTHS = { 3, 5, 1, 4 }

local function stateOf(h, c) return c and { h, c } or h end

local function flatten(output, final)
  local parts = { output:reshape { -1 } }
  for _, part in ipairs(oa.isMatrix(final) and { final } or final) do
    table.insert(parts, part:reshape { -1 })
  end
  return oa.concat(parts, 0)
end

local function packed(layer, x, h, c) return flatten(layer(x, stateOf(h, c), { lengths = LENGTHS })) end

local function twice(cell, x, h, c)
  h, c = cell(x, stateOf(cell(x, stateOf(h, c))))
  return c and oa.stack { h, c } or h
end

---For each of PyTorch's answers: the call, and then the constructor's arguments.
local CASES = {
  ["PReLU shared"] = { function(layer, x) return layer(x) end },
  ["PReLU channels"] = { function(layer, x) return layer(oa.where(x:abs():gt(0.5), x, 0)) end, 3 },
  ["Embedding padded"] = {
    function(layer) return layer(oa.matrix({ { 3, 0, 3 }, { 1, 4, 0 } }, "i32")) end, 5, 2, { paddingIdx = -2 },
  },
  ["RNNCell relu"] = { twice, 2, 3, { nonlinearity = "relu" } },
}
for _, name in ipairs { "RNN", "GRU", "LSTM" } do
  CASES[name .. "Cell plain"], CASES[name .. "Cell single"] = { twice, 2, 3 }, { twice, 2, 3 }
  CASES[name .. "Cell unbiased"] = { twice, 2, 3, { bias = false } }
  CASES[name .. " padded"] = { packed, 2, 3 }
  CASES[name .. " stacked"] = { packed, 2, 3, { layers = 2, bidirectional = true } }
end

-- A software driver is slow to compile shaders, and the operator cases cover each kind of scan there.
local ON_EVERY_DEVICE = { "PReLU channels", "Embedding padded", "LSTMCell plain", "LSTM stacked" }

local answers = nnSupport.answers "steps"

support.onEveryDevice("a layer with PyTorch's weights", function(device)
  for _, name in ipairs(device == "cpu" and nnSupport.sortedKeys(CASES) or ON_EVERY_DEVICE) do
    local case = CASES[name]
    it("gives its results and gradients, eager and replayed: " .. name, function()
      local expected, layer = answers[name], nn[name:match "%w+"](table.unpack(case, 2))
      layer:loadStateDict(expected.weights)
      local inputs, direction = {}, expected.direction:to(device)
      for index, input in ipairs(expected.inputs or {}) do
        inputs[index] = input:to(device):copy()
      end
      for row, length in ipairs(case[1] == packed and LENGTHS or {}) do
        inputs[1][{ row - 1, { length } }] = row % 2 == 0 and math.huge or 0 / 0
      end
      local function run(...)
        local leaves, found = {}, { inputs = {}, weights = {} }
        for index, input in ipairs { ... } do leaves[index] = input:detach():requiresGrad(true) end
        layer:zeroGrad()
        found.result = case[1](layer, table.unpack(leaves))
        ;(found.result * direction):sum():backward()
        for index, leaf in ipairs(leaves) do found.inputs[index] = leaf:grad() end
        for key, parameter in layer:namedParameters() do found.weights[key] = parameter:grad():copy() end
        return found
      end
      local step = oa.capture(run)
      for _, call in ipairs { run, step, step } do
        local found = call(table.unpack(inputs))
        assertClose(expected.result, found.result)
        for index, gradient in ipairs(expected.inputGradients or {}) do assertClose(gradient, found.inputs[index]) end
        for key, gradient in pairs(expected.gradients) do assertClose(gradient, found.weights[key]) end
      end
      assert.equal(1, (step:recordings()))
    end)
  end
end)

support.onEveryDevice("the lengths of a recurrent layer's call", function()
  it("may change between replays, and are checked there", function()
    local layer, x = nn.LSTM(2, 3, { bidirectional = true }), oa.randN { 2, 4, 2 }
    local step = oa.capture(function(lengths) return flatten(layer(x, { lengths = lengths })) end)
    for _, lengths in ipairs { { 4, 2 }, { 1, 3 }, { 0, 4 } } do
      assertClose(flatten(layer(x, nil, { lengths = lengths })), step(oa.matrix(lengths, "i32")), 0)
    end
    assert.equal(1, (step:recordings()))
    assertFails(function() step(oa.matrix({ 1, 5 }, "i32")):toTable() end, "recurrent layer", "a length is above")
  end)

  it("leave a sequence of length 0 in its initial state", function()
    local h = oa.randN { 1, 1, 3 }
    local output, final = nn.LSTM(2, 3)(oa.randN { 1, 2, 2 }, { h, h }, { lengths = { 0 } })
    assertClose(oa.zeros { 1, 2, 3 }, output, 0)
    assertClose({ h, h }, final, 0)
  end)
end)

describe("the layers of padded batches and single steps", function()
  it("start from PyTorch's values", function()
    assertClose({ 0.25 }, nn.PReLU().weight, 0)
    assertClose({ 0.5, 0.5 }, nn.PReLU(2, { init = 0.5 }).weight, 0)
    oa.setRngSeed(1)
    local padded = nn.Embedding(3, 2, { paddingIdx = 1 }).weight
    oa.setRngSeed(1)
    local plain = nn.Embedding(3, 2).weight:detach()
    plain[1] = 0
    assertClose(plain, padded, 0)
    local names = {}
    for name, parameter in nn.LSTMCell(3, 100):namedParameters() do
      names[#names + 1] = name
      assertClose(0.095, parameter:abs():max():scalar(), 0.0051)
    end
    assert.same({ "weight_ih", "weight_hh", "bias_ih", "bias_hh" }, names)
  end)

  it("give each sequence of a wide layer what it gets alone", function()
    local layer, x = nn.GRU(2, 261), oa.randN { 3, 3, 2 }
    local lengths, output, final = { 2, 1, 2 }, layer(x, { lengths = { 2, 1, 2 } })
    ;(output:sum() + final:sum()):backward()
    local together = layer.weight_hh_l0:grad():copy()
    layer:zeroGrad()
    for row, length in ipairs(lengths) do
      local alone, last = layer(x[{ { row - 1, row }, { 0, length } }])
      assertClose(last[{ 0, 0 }], final[{ 0, row - 1 }])
      ;(alone:sum() + last:sum()):backward()
    end
    assertClose(0, (together - layer.weight_hh_l0:grad()):abs():max():scalar())
  end)

  it("take {nil, nil} for an LSTM cell's first state", function()
    local cell, x = nn.LSTMCell(2, 3), oa.randN { 4, 2 }
    assert.same(freeze { cell(x) }, freeze { cell(x, { nil, nil }) })
  end)

  it("name what does not fit", function()
    local gru, x = nn.GRU(2, 3), oa.zeros { 2, 4, 2 }
    local function withLengths(lengths) return function() gru(x, { lengths = lengths }) end end
    assertFails(withLengths { 1 }, "steps_spec.lua:", "nn.GRU: a batch of 2 needs as many lengths, got 1")
    assertFails(withLengths { 1, 5 }, "each length must be an integer from 0 to 4, got 5")
    assertFails(withLengths(oa.ones { 2 }), "lengths must be an array or a matrix of integers")
    assertFails(withLengths(oa.ones({ 2, 1 }, "i32")), "[2, 1]")
    assertFails(withLengths(oa.matrix({ 1, -1 }, "i64")), "a length is negative: element 1 is -1")
    assertFails(function() gru(x, { length = { 1, 1 } }) end, 'did you mean "lengths"')
    assertFails(function() gru(x, nil, { length = { 1, 1 } }) end, 'did you mean "lengths"')
    assertFails(function() nn.GRUCell(2, 3)(x) end, "nn.GRUCell: the input must be [batch, 2]", "[2, 4, 2]")
    assertFails(function() nn.RNNCell(2, 3)(x[0], oa.zeros { 1, 3 }) end, "shape [4, 3]", "[1, 3]")
    assertFails(function() nn.LSTMCell(2, 3)(x[0], oa.zeros { 4, 3 }) end, "nn.LSTMCell", "{h, c}")
    assertFails(function() nn.PReLU(2)(x) end, "nn.PReLU: the input must be [batch, 2, ...]", "[2, 4, 2]")
    assertFails(function() nn.Embedding(3, 2, { paddingIdx = 3 }) end, "paddingIdx is 3", "only 3 ids")
  end)
end)
