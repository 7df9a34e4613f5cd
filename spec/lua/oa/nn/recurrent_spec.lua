local oa = require "oa"
local support = require "spec.support"
local answers = require("spec.lua.oa.nn.support").answers
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

local function partsOf(state)
  return oa.isMatrix(state) and { state } or state
end

local function meanSquare(x)
  return (x * x):mean()
end

describe("a recurrent layer with PyTorch's weights", function()
  local SETTINGS = { plain = {}, stacked = { layers = 2, bidirectional = true }, unbiased = { bias = false } }

  for name, expected in pairs(answers "recurrent") do
    it("gives its results and follows its losses: " .. name, function()
      local cell, variant = name:match "(%a+) (%a+)"
      local layer = nn[cell](2, 3, SETTINGS[variant])
      layer:loadStateDict(expected.weights)
      local initial = cell == "LSTM" and expected.initial or expected.initial[1]
      assertClose(expected.fromZeros, (layer(expected.x)))
      local output, final = layer(expected.x, initial)
      assertClose(expected.output, output)
      assertClose(expected.final, partsOf(final))

      local optimizer, losses = oa.optim.SGD(layer:parameters(), { lr = 0.5 }), {}
      for step = 1, #expected.losses do
        optimizer:zeroGrad()
        output, final = layer(expected.x, initial)
        local loss = meanSquare(output - expected.target)
        for _, part in ipairs(partsOf(final)) do
          loss = loss + meanSquare(part)
        end
        loss:backward()
        optimizer:step()
        losses[step] = loss:scalar()
      end
      assertClose(expected.losses, losses)
    end)
  end
end)

for _, cell in ipairs { "RNN", "GRU", "LSTM" } do
  describe("nn." .. cell, function()
    -- The output and every gradient, with the sequence fed in the given ranges.
    local function run(layer, x, ranges)
      local outputs, state = {}, nil
      for index, range in ipairs(ranges) do
        outputs[index], state = layer(x[{ {}, range }], state)
      end
      local results = { oa.concat(outputs, 1) }
      layer:zeroGrad()
      meanSquare(results[1]):scale(100):backward()
      for index, parameter in ipairs(layer:parameters()) do
        results[index + 1] = parameter:grad()
      end
      return results
    end

    it("gives the same values and gradients in pieces as whole", function()
      oa.setRngSeed(1)
      local layer, x = nn[cell](4, 19, { layers = 2 }), oa.randN { 3, 7, 4 }
      assertClose(run(layer, x, { { 0, 7 } }), run(layer, x, { { 0, 1 }, { 1, 4 }, { 4, 5 }, { 5, 7 } }))
    end)

    it("scans a state that threads share out as it takes single steps", function()
      oa.setRngSeed(1)
      local layer, x = nn[cell](4, 261), oa.randN { 41, 3, 4 }
      local whole, stepped = run(layer, x, { { 0, 3 } }), run(layer, x, { { 0, 1 }, { 1, 2 }, { 2, 3 } })
      for index, expected in ipairs(stepped) do
        assertClose(0, (whole[index] - expected):abs():max():scalar())
      end
    end)

    it("gives the same bits on any number of threads, narrow or wide", function()
      local threads = oa.threads()
      finally(function() oa.setThreads(threads) end)
      for _, hidden in ipairs { 70, 261 } do
        local layer, x = nn[cell](4, hidden), oa.randN { 41, 3, 4 }
        local function bitsOn(count)
          oa.setThreads(count)
          return require("spec.lua.oa.nn.support").freeze(run(layer, x, { { 0, 3 } }))
        end
        assert.same(bitsOn(1), bitsOn(3))
      end
    end)
  end)
end

describe("a recurrent layer", function()
  it("orders its parameters as PyTorch does, and starts them within 1 / sqrt(hidden)", function()
    local names = {}
    for name, parameter in nn.GRU(3, 100, { bidirectional = true }):namedParameters() do
      names[#names + 1] = name
      assertClose(0.095, parameter:abs():max():scalar(), 0.0051)
    end
    local keys = "weight_ih_l0 weight_hh_l0 bias_ih_l0 bias_hh_l0"
    assert.equal(keys .. " " .. keys:gsub("l0", "l0_reverse"), table.concat(names, " "))
  end)

  it("drops out between layers, in training only", function()
    local x = oa.randN { 2, 5, 3 }
    local function repeats(layer) return layer(x):copyToHost() == layer(x):copyToHost() end
    assert.is_false(repeats(nn.GRU(3, 8, { layers = 2, dropout = 0.5 })))
    assert.is_true(repeats(nn.GRU(3, 8, { layers = 2, dropout = 0.5 }):eval()))
    assert.is_true(repeats(nn.GRU(3, 8, { dropout = 0.5 })))
  end)

  it("names an input or a state of the wrong shape", function()
    local x, h = oa.zeros { 2, 5, 3 }, oa.zeros { 1, 2, 4 }
    assertFails(function() nn.GRU(3, 4)(x[0]) end, "recurrent_spec.lua:", "nn.GRU", "[batch, positions, 3]", "[5, 3]")
    assertFails(function() nn.RNN(3, 4)(x[{ {}, { 0, 0 } }]) end, "nn.RNN", "at least one position", "[2, 0, 3]")
    assertFails(function() nn.GRU(3, 4)(x, h[0]) end, "shape [1, 2, 4]", "[2, 4]")
    assertFails(function() nn.LSTM(3, 4)(x, h) end, "nn.LSTM", "{h, c}")
    assertFails(function() nn.LSTM(3, 4, { num_layers = 2 }) end, 'did you mean "layers"')
  end)
end)

describe("the recurrent ops", function()
  it("refuse sizes and offsets that would overflow", function()
    local gates, h, weight = oa.zeros { 4, 2 }, oa.zeros { 2, 2 }, oa.zeros { 2, 2 }
    assertFails(function() oa.rnnCellLinear(gates, h, weight, 1, math.maxinteger) end, "past the last row")
    assertFails(function() oa.rnnCellLinear(gates, h, weight, math.maxinteger, 1) end, "past the last row")
    assertFails(function() oa.lstmScan(gates, weight, 1 << 62, 2, 2) end, "lstmScan", "too large")
    assertClose(h[{ { 0, 1 } }], oa.rnnCellLinear(gates, h[{ { 0, 1 } }], weight, 3, math.maxinteger))
  end)
end)

for _, device in ipairs(oa.devices()) do
  if device.name ~= "cpu" then
    describe("a recurrent layer on " .. device.name, function()
      local function resultsOn(name, layer, x, lengths)
        layer:to(name):zeroGrad()
        local output = layer(x:to(name), { lengths = lengths })
        meanSquare(output):scale(100):backward()
        return { output:to "cpu", layer.weight_ih_l0:grad():to "cpu":copy(), layer.weight_hh_l0:grad():to "cpu":copy() }
      end

      for name, case in pairs {
        ["a sequence too long for one dispatch"] = { "GRU", hidden = 9, batch = 2, positions = 2000 },
        ["a state that workgroups share out"] = { "LSTM", hidden = 183, batch = 11, positions = 3 },
        ["such a state and padding"] = { "LSTM", hidden = 183, batch = 3, positions = 3, lengths = { 2, 3, 1 } },
      } do
        it("gives the CPU's results for " .. name, function()
          oa.setRngSeed(1)
          local layer, x = nn[case[1]](2, case.hidden), oa.randN { case.batch, case.positions, 2 }
          local expected = resultsOn("cpu", layer, x, case.lengths)
          for index, actual in ipairs(resultsOn(device.name, layer, x, case.lengths)) do
            assertClose(0, (actual - expected[index]):abs():max():scalar())
          end
        end)
      end
    end)
  end
end
