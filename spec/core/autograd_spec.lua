local oa = require "oa"
local support = require "spec.core.support"

local assertClose, assertFails, leaf = support.assertClose, support.assertFails, support.leaf

local function records()
  return (leaf { 1 } * 2):requiresGrad()
end

support.onEveryDevice("backward", function(device)
  it("adds into each leaf, over all paths and passes", function()
    local x = leaf { 1, 2 }
    assert.is_nil(x:grad())
    local shared = x * x
    oa.sum(shared + shared * x):backward()
    assertClose({ 5, 16 }, x:grad())
    x:sum():backward()
    assertClose({ 6, 17 }, x:grad())
    x:zeroGrad()
    assert.is_nil(x:grad())
  end)

  it("gives each leaf a gradient of its own", function()
    local a, b = leaf { 1, 2 }, leaf { 3, 4 }
    oa.sum((a + b) * 3):backward()
    a:grad():scaleInPlace(0)
    b:sum():backward()
    assertClose({ { 0, 0 }, { 4, 4 } }, { a:grad(), b:grad() })
  end)

  it("crosses devices and dtypes", function()
    local x = leaf({ 1, 2 }, "f16")
    oa.sum(x:to("cpu"):cast("f64") ^ 2):backward()
    assert.same({ { 2, 4 }, "f16", device }, { x:grad():toTable(), x:grad():dtype(), x:grad():device() })
  end)

  it("needs no handle on the matrices in between", function()
    local x = leaf { 3 }
    local loss = oa.scope(function() return x:exp():log() * x end)
    loss:backward()
    assertClose({ 6 }, x:grad())
  end)
end)

describe("backward", function()
  it("refuses a loss that is not one number that needs a gradient", function()
    assertFails(function() leaf { 1, 2 }:backward() end, "backward: the loss must have 1 element")
    assertFails(function() oa.ones { 1 }:backward() end, "backward: the loss needs no gradient")
    assertFails(function() leaf { 1 }:backward(true) end, "such as { gradient = g }")
    assertFails(function() leaf({ 1 }, "i32") end, "requiresGrad: a matrix of dtype i32")
  end)

  it("refuses a graph that was used, before it adds anything", function()
    local x, other = leaf { 2 }, leaf { 5 }
    local hidden = x * x
    hidden:sum():backward()
    assertFails(function() (hidden + other):backward() end, "backward: the graph behind mul was already used")
    assertClose({ 4 }, x:grad())
    assert.is_nil(other:grad())
    oa.sum(x * other):backward()
    assertClose({ 9 }, x:grad())
  end)

  it("refuses a saved value that was overwritten in any way", function()
    for _, overwrite in ipairs {
      function(m) m:addInPlace(1) end,
      function(m) m:fillInPlace(0) end,
      function(m) m:fillDiagonal(0) end,
      function(m) m:write { 1, 2, 3, 4 } end,
      function(m) m:detach():flip()[{ 0, 0 }] = 5 end,
      function(m) oa.castInto(oa.zeros({ 2, 2 }, "u8"), m) end,
      function(m) oa.optim.AdamW({ m }):step() end,
      function(m) oa.optim.SGD({ m }, { lr = 0.1 }):step() end,
    } do
      local w = leaf { { 1, 2 }, { 3, 4 } }
      w:sum():backward()
      local loss = w:sin():sum()
      oa.noGrad(overwrite, w)
      assertFails(function() loss:backward() end, "a matrix of shape [2, 2] that sin saved", "overwritten")
    end
  end)

  it("notices overwritten results, indices and gradients too", function()
    local x, indices = leaf { 1, 2 }, oa.matrix({ 0 }, "i32")
    local result, gathered = x:exp():sum(), x:gather(indices)
    local grown = x:exp()
    grown:detach():scaleInPlace(2)
    assertFails(function() grown:sum():backward() end, "overwritten")
    indices[0] = 1
    assertFails(function() gathered:backward() end, "overwritten")
    result:backward()
    local penalty = oa.sum(leaf { 1, 1 } * x:grad())
    x:sum():backward()
    assertFails(function() penalty:backward() end, "overwritten")
  end)

  it("runs and frees a chain of a million nodes", function()
    local before, x = support.reachableObjects(), leaf { 0 }
    local y = x + 1
    for _ = 2, 1000000 do
      local previous <close> = y
      y = previous + 1
    end
    y:backward()
    assert.same({ 1000000, 1 }, { y:scalar(), x:grad():scalar() })
    y:free()
    x:free()
    assert.equal(before, support.reachableObjects())
  end)
end)

describe("a write in place", function()
  it("refuses operands that need a gradient, except inside noGrad", function()
    for _, write in ipairs {
      function(target, source) target:mulInPlace(source) end,
      function(target, source) target[0] = source[1] end,
      function(target, source) target:fillDiagonal(source[0]) end,
      function(target, source) oa.castInto(source, target) end,
    } do
      local plain, learned = oa.ones { 2, 2 }, oa.ones { 2, 2 }:requiresGrad(true)
      assertFails(function() write(plain, learned) end, "needs a gradient", "oa.noGrad")
      assertFails(function() write(learned, plain) end, "needs a gradient", "oa.noGrad")
      oa.noGrad(write, learned, plain)
      assert.is_true(learned:requiresGrad())
    end
    assertFails(function() leaf { 1 }:write { 2 } end, "write: an operand needs a gradient")
  end)
end)

describe("oa.noGrad", function()
  it("passes arguments and results, nils included, to and from any callable", function()
    local callable = setmetatable({}, { __call = function(_, ...) return records(), ... end })
    assert.same({ false, 1, nil, n = 3 }, table.pack(oa.noGrad(callable, 1, nil)))
    assert.is_true(records())
  end)

  it("nests, and restores the mode after an error of any type", function()
    local thrown = {}
    oa.noGrad(function()
      assert.equal(thrown, select(2, pcall(oa.noGrad, error, thrown)))
      assert.is_false(records())
    end)
    assertFails(function() oa.noGrad(error, "stop") end, "stop")
    assert.is_true(records())
  end)

  it("belongs to its coroutine, which may yield", function()
    local resume = coroutine.wrap(function()
      oa.noGrad(function() coroutine.yield(records(), coroutine.yield(records())) end)
      return records()
    end)
    assert.is_false(resume())
    assert.is_true(records())
    assert.is_false((resume()))
    assert.is_true(oa.noGrad(resume))
  end)
end)

describe("oa.detectAnomaly", function()
  local negative = oa.matrix { -1, 4 }

  it("raises at the first op that makes a NaN", function()
    assertFails(function() oa.detectAnomaly(function() return negative:exp():neg():sqrt():sum() end) end,
      "sqrt: the result, of shape [2], holds a NaN")
    assertFails(function() oa.detectAnomaly(oa.map, math.sqrt, negative) end, "map: the result")
    assert.equal(-math.huge, oa.detectAnomaly(oa.log, oa.zeros { 1 }):scalar())
    assert.equal(1, negative:sqrt():isnan():at(0))
  end)

  it("names the op whose gradient is NaN", function()
    local loss = (leaf { 0 }:sqrt() * 0):sum()
    assertFails(function() oa.detectAnomaly(loss.backward, loss) end, "sqrt: the gradient")
  end)

  it("sees what is written in place, and nothing around it", function()
    assertFails(function() oa.detectAnomaly(oa.divInPlace, oa.zeros { 2 }, 0) end, "divInPlace: the target")
    local w = leaf { 1 }
    oa.sum(w * math.huge):backward()
    local optimizer = oa.optim.Adam { w }
    assertFails(function() oa.detectAnomaly(optimizer.step, optimizer) end, "the target", "holds a NaN")
    local unfilled = oa.fill({ 2 }, 0 / 0)
    oa.detectAnomaly(function() unfilled[0] = 1 end)
    assert.matches("{  1, nan}", oa.detectAnomaly(tostring, unfilled))
  end)

  it("belongs to its coroutine", function()
    local resume = coroutine.wrap(oa.detectAnomaly)
    resume(function()
      coroutine.yield()
      negative:log()
    end)
    negative:log()
    assertFails(resume, "log: the result")
    oa.detectAnomaly(coroutine.wrap(oa.log), negative)
  end)
end)
