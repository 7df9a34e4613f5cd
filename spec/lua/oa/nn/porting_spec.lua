-- Lines that a port from PyTorch tends to hold: each works, or its error says what to write.
local oa = require "oa"
local support = require "spec.core.support"
local nn, optim, assertClose, assertFails = oa.nn, oa.optim, support.assertClose, support.assertFails

describe("a line ported from PyTorch", function()
  it("may state that the batch comes first", function()
    for name in ("RNN GRU LSTM MultiheadAttention TransformerBlock TransformerDecoderBlock"):gmatch "%a+" do
      assert.equal(nn[name](4, 2):parameterCount(), nn[name](4, 2, { batchFirst = true }):parameterCount())
      assertFails(function() nn[name](4, 2, { batchFirst = false }) end, "batchFirst must be true")
    end
  end)

  it("may join the parameters of several modules", function()
    local a, b, c = nn.PReLU(), nn.PReLU(), support.leaf { 0.25 }
    local all = { a:parameters(), nn.ReLU():parameters(), b:parameters(), c }
    local optimizer = optim.SGD(all, { lr = 1 })
    oa.concat({ a.weight, b.weight * 2, c * 2 }):sum():backward()
    assertClose({ 3 }, optim.clipGradNorm(all, 10))
    optimizer:step()
    assertClose({ -0.75, -1.75, -1.75 }, oa.concat { a.weight, b.weight, c })
    assert.same({ 1, 3 }, { #optimizer.groups, #optim.Adam({ { params = all } }).groups[1].params })
    assertFails(function() optim.Adam { a:parameters(), a:parameters() } end, "listed twice")
  end)

  it("is told the spelling of options, and of the larger of two matrices", function()
    local x = oa.ones { 2, 2 }
    assertFails(function() nn.Conv2d(4, 4, 4, 2, 1) end, "nn.Conv2d", "by name", "padding = ..., stride = ...")
    assertFails(function() nn.MaxPool2d(2, 2) end, "by name", "stride = ...")
    assertFails(function() nn.LSTM(3, 4, 2) end, "by name", "layers = ...")
    assertFails(function() oa.max(x, x) end, "porting_spec.lua:", "oa.maximum(a, b)")
    assertFails(function() oa.min(x, x) end, "oa.minimum(a, b)")
    assertFails(function() x:max(x) end, "oa.maximum(a, b)")
  end)

  it("is told of a wrong input under the name that it used", function()
    local x = oa.ones { 2, 5, 4 }
    for _, norm in ipairs { nn.BatchNorm1d(4), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.ChannelNorm(4),
      nn.InstanceNorm2d(4, { affine = true, trackRunningStats = true }):eval() } do
      assertFails(function() norm(x) end, "the input must have shape [N, 4, ...], got [2, 5, 4]")
    end
    local decoder, memory = nn.TransformerDecoderBlock(4, 2), oa.ones { 2, 3, 4 }
    for name, wrong in pairs { memoryPadding = { 2, 5 }, memoryMask = { 3, 5 } } do
      assertFails(function() decoder(x, memory, { [name] = oa.zeros(wrong, "bool") }) end, name .. " must be", ", 3]")
    end
    assertFails(function() decoder(x, memory, { memoryPadding = oa.zeros({ 2, 3 }, "i32") }) end, "memoryPadding")
    for _, given in ipairs { {}, { paddingIdx = 0 } } do
      assertFails(function() nn.Embedding(5, 2, given)(oa.matrix({ 7 }, "i32")) end, "nn.Embedding", "7 is outside")
    end
  end)
end)

support.onEveryDevice("a recurrent layer", function()
  it("names a length that does not fit, in a replay too", function()
    local lstm, x = nn.LSTM(2, 2), oa.ones { 2, 3, 2 }
    local step = oa.capture(function(lengths) return (oa.noGrad(lstm, x, { lengths = lengths })) end)
    step(oa.matrix({ 3, 0 }, "i32"))
    for length, words in pairs { [4] = "above the input's number of positions", [-1] = "a length is negative" } do
      assertFails(function() step(oa.matrix({ 3, length }, "i32")):toTable() end, words)
    end
  end)
end)

describe("a recurrent cell", function()
  it("has the second derivatives of its formula", function()
    local cell, x, h = nn.GRUCell(2, 2), support.leaf { { 0.5, -1 } }, support.leaf { { 0.3, 0.8 } }
    local function plain()
      local a = oa.linear(x, cell.weight_ih, cell.bias_ih):split({ 2, 2, 2 }, 1)
      local b = oa.linear(h, cell.weight_hh, cell.bias_hh):split({ 2, 2, 2 }, 1)
      local z = (a[2] + b[2]):sigmoid()
      return (1 - z) * (a[3] + (a[1] + b[1]):sigmoid() * b[3]):tanh() + z * h
    end
    local function ofPenalty(y)
      local slope = oa.grad(y:sum(), { x }, { createGraph = true })[1]
      return oa.grad((slope ^ 2):sum(), { x, h, cell.weight_hh, cell.bias_hh })
    end
    assertClose(ofPenalty(plain()), ofPenalty(cell(x, h)), 1e-5)
  end)
end)
