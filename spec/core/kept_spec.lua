-- Kernels keep a weight packed once they have used it a few times. No result may show that.
local oa = require "oa"

local USES = 7 -- enough for a copy to be made and used

describe("a weight that is kept packed", function()
  local x, weight

  local function product() return x:matMulNt(weight) end

  -- A new matrix has no copy yet.
  local function assertFresh(multiply)
    local expected = x:matMulNt(weight:copy()):copyToHost()
    for _ = 1, USES do assert.equal(expected, multiply():copyToHost()) end
  end

  before_each(function()
    oa.setRngSeed(1)
    x, weight = oa.randN { 19, 261 }, oa.randN { 81, 261 }
  end)

  local CHANGES = {
    ["an op in place"] = function() weight:addInPlace(weight) end,
    ["a write to a view"] = function() weight[{ 5, { 3, 9 } }] = 2 end,
    ["a write from Lua"] = function() weight[80]:write(oa.rand { 261 }:read {}) end,
    ["an optimizer"] = function()
      local parameter = oa.nn.parameter(weight)
      parameter:sum():backward()
      oa.optim.SGD({ parameter }, { lr = 0.5 }):step()
      weight = parameter:detach()
    end,
    ["a replay"] = function() oa.capture(function() weight:addInPlace(weight) end)() end,
  }

  for name, change in pairs(CHANGES) do
    it("follows " .. name, function()
      for _, multiply in ipairs { product, oa.capture(product) } do
        for _ = 1, 2 do
          assertFresh(multiply)
          change()
        end
        assertFresh(multiply)
      end
    end)
  end

  it("follows a write between two uses within one replay", function()
    local function step()
      local before
      for _ = 1, USES do before = product() end
      weight:addInPlace(weight)
      return before, product()
    end
    local captured = oa.capture(step)
    for _ = 1, 3 do
      local before, after = captured()
      assert.equal((before * 2):copyToHost(), after:copyToHost())
    end
    assertFresh(product)
  end)

  it("follows a checkpoint that is loaded into its model", function()
    local path, model = os.tmpname(), oa.nn.Linear(261, 81)
    oa.saveCheckpoint(path, { model = oa.nn.Linear(261, 81) })
    weight = model.weight:detach()
    assertFresh(product)
    oa.loadCheckpoint(path, { model = model })
    os.remove(path)
    assertFresh(product)
  end)

  it("serves a recurrent layer in both directions, and follows its changes", function()
    local gru, steps = oa.nn.GRU(5, 67), oa.randN { 3, 2, 5 }:requiresGrad(true)
    local function outcome(layer)
      local y = layer(steps)
      return y:copyToHost() .. oa.grad(y:sum(), { steps })[1]:copyToHost()
    end
    for _ = 1, 2 do
      local expected = outcome(gru:clone())
      for _ = 1, USES do assert.equal(expected, outcome(gru)) end
      gru:loadStateDict(oa.nn.GRU(5, 67):stateDict())
    end
  end)

  it("is told from other views of its storage, and from the next matrix in that storage", function()
    local whole = weight
    for _, rows in ipairs { { 0, 40 }, { 40, 80 }, { 0, 80, 2 }, { 0, 33 } } do
      weight = whole[{ rows }]
      assertFresh(product)
    end
    local step = oa.capture(function(w) return x:matMulNt(w) end)
    for _ = 1, 3 do
      oa.scope(function()
        weight = oa.randN { 81, 261 }
        assertFresh(function() return step(weight) end)
      end)
    end
  end)
end)
