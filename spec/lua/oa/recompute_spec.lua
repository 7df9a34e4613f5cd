local oa = require "oa"
local leaks = require "spec.leaks"
local support = require "spec.core.support"
local nn = oa.nn

local assertClose, assertFails, leaf = support.assertClose, support.assertFails, support.leaf

local function call(fn, ...) return fn(...) end
local function same(fn) return fn end

local function gradientsOf(module)
  local found = {}
  for i, parameter in ipairs(module:parameters()) do found[i] = parameter:grad():toTable() end
  return found
end

support.onEveryDevice("oa.recompute", function()
  it("gives the bits of a plain call: with dropout, nested, captured, and from an input without a gradient", function()
    local function trial(run, wrap)
      oa.setRngSeed(3)
      local net = nn.Sequential { nn.Embedding(4, 8), nn.Sequential { nn.Linear(8, 8), nn.Dropout(0.5) } }
      local function whole(ids) return oa.dropout(run(net[2], net[1](ids)), 0.5):sin() end
      local step, seen = wrap(function(ids)
        net:zeroGrad()
        local y = run(whole, ids)
        oa.sum(y * oa.randN { 8 }):backward()
        return y:detach()
      end), {}
      for i = 1, 3 do seen[i] = { step(oa.matrix({ 1, 3 }, "i32")):toTable(), gradientsOf(net) } end
      return seen
    end
    local plain = trial(call, same)
    assert.are_not.same(plain[2], plain[3])
    assert.same(plain, trial(oa.recompute, same))
    assert.same(plain, trial(oa.recompute, oa.capture))
  end)

  it("refuses a second run that gives other results", function()
    local scale, shift = 2, oa.ones { 1 }
    for _, change in ipairs { function() scale = -scale end, function() shift:addInPlace(1) end } do
      local y = oa.recompute(function(x) return (x + shift) * scale end, leaf { 1 })
      change()
      assertFails(function()
        y:backward()
        oa.sync()
      end, "the second run gave other results")
    end
  end)

  it("refuses the same results in another order", function()
    for _, fn in ipairs {
      function(x, k) return x:roll(k) end,
      function(x, k) return x[oa.matrix({ k, 1 - k }, "i32")] end,
      function(x, k) return (x + oa.matrix { 0, -math.huge }):roll(k) end,
      function(x, k) return x * (2 * k - 1) end,
    } do
      local k = 0
      local y = oa.recompute(function(x) return fn(x, k) end, leaf { 1, -1 })
      k = 1
      assertFails(function()
        y:sum():backward()
        oa.sync()
      end, "the second run gave other results")
    end
  end)
end)

describe("oa.recompute", function()
  it("takes and gives any values, with matrices in tables too, which outlive a scope", function()
    local x, w = leaf { 1, 2 }, leaf { 3, 4 }
    local function fn(factor, nothing, given)
      local y = given.list[1] * given.mask * factor
      return nothing, y, { "text", inner = { y * w, y:gt(0) } }, w, y * 5
    end
    local loss = oa.scope(function()
      local results = table.pack(oa.recompute(fn, 2, nil, { list = { x * x }, mask = oa.matrix { 1, 0 } }))
      assert.same({ 5, "text", "bool" }, { results.n, results[3][1], results[3].inner[2]:dtype() })
      return oa.sum(results[2] + results[3].inner[1] + results[4])
    end)
    loss:backward()
    assertClose({ { 16, 0 }, { 3, 1 } }, { x:grad(), w:grad() })
  end)

  it("passes gradients to results that it closes over, and serves oa.grad to any order", function()
    local x, w = leaf { 2 }, leaf { 3 }
    local shared = w * x
    local function block(h) return h * shared end
    local y = oa.recompute(function(h) return oa.recompute(block, block(h)) end, x) + shared -- w²x³ + wx
    for _, expected in ipairs { 111, 108, 54 } do
      y = oa.grad(y, { x }, { createGraph = true })[1]
      support.reachableObjects()
      assertClose({ expected }, y)
    end
    assert.is_nil(w:grad())
    y:backward()
    assertClose({ 36 }, w:grad())
  end)

  it("lets its function call oa.grad or a custom op that hides a parameter, but not backward", function()
    local w = leaf { 3 }
    local hiding = oa.customOp {
      forward = function() return w * 2 end,
      backward = function(_, dy) (w * 2):backward { gradient = dy } return nil end,
    }
    oa.recompute(function(x)
      x = x:detach():requiresGrad(true)
      return oa.grad(w * x ^ 2, { x }, { createGraph = true })[1] + hiding()
    end, oa.matrix { 5 }):backward()
    assertClose({ 12 }, w:grad())
    assertFails(function() oa.recompute(function() (w * w):backward() end) end, "recompute: the function called")
  end)

  it("changes a layer's statistics once, and repeats what they were", function()
    local function trial(run, class, ...)
      oa.setRngSeed(2)
      local layer = class(...)
      local function apply(x) return (layer(x)) end
      local x = oa.randN { 6, 2, 1, 2 }:requiresGrad(true)
      run(function() return run(apply, apply(x)) end):sin():sum():backward()
      local seen = { x:grad():toTable() }
      for key, m in pairs(layer:stateDict()) do seen[key] = m:toTable() end
      return seen
    end
    for _, layer in ipairs {
      { nn.BatchNorm2d, 2 }, { nn.MoE, 2, 3, 4, { balanceRate = 1 } }, { nn.VectorQuantizer, 3, 2 },
    } do
      assert.same(trial(call, table.unpack(layer)), trial(oa.recompute, table.unpack(layer)))
    end
  end)

  it("refuses an overwritten argument or weight, and a variable that has moved on", function()
    local layer, x = nn.Linear(2, 2), leaf { { 0, 0 } }
    local y = oa.recompute(layer, x):sum()
    oa.noGrad(oa.scaleInPlace, layer.weight, 2) -- The result stays the same, since x is 0.
    assertFails(function() y:backward() end, "recompute: a matrix that the function uses", "overwritten")
    y = oa.recompute(layer, x):sum()
    oa.noGrad(oa.addInPlace, x, 1)
    assertFails(function() y:backward() end, "that recompute saved for its gradient was overwritten")
    local h = x
    h = oa.recompute(function() return h * 1 end)
    assertFails(function() h:sum():backward() end, "a matrix of shape [1, 2] that the first did not")
    assertFails(function() oa.recompute(3) end, "recompute: fn must be")
  end)

  it("passes on an error from either run, and leaves the random generator where it was", function()
    local thrown, fails = {}, false
    local function fn(x) return fails and error(thrown) or oa.dropout(x, 0.5) end
    local y = oa.recompute(fn, leaf { 1 })
    local before = { require("oa.native").rngState() }
    fails = true
    assert.equal(thrown, select(2, pcall(y.backward, y)))
    assert.equal(thrown, select(2, pcall(oa.recompute, fn, y)))
    assert.same(before, { require("oa.native").rngState() })
  end)

  it("leaks nothing, whichever allocation fails, nor when its function refers to its result", function()
    leaks.failEachAllocation(function() return leaf { 1, 2 } end, function(x)
      local y = oa.recompute(function(h) return oa.recompute(oa.exp, h) * x end, x)
      oa.grad(y:sum(), { x }, { createGraph = true })[1]:sum():backward()
    end)
    local before = support.reachableObjects()
    local function make()
      local y
      y = oa.recompute(function(x) return x * (y and 2 or 2) end, leaf { 1 })
    end
    make()
    assert.equal(before, support.reachableObjects())
  end)

  it("more than halves the peak memory of twelve blocks: plain, in a scope and captured", function()
    local program = [[
      local oa = require "oa"
      local blocks, x = oa.nn.Sequential {}, oa.randN { 4, 64, 32 }
      for i = 1, 12 do blocks[i] = oa.nn.TransformerBlock(32, 2) end
      local run = %s
      local function step()
        local h = x
        for i = 1, 12 do h = run(blocks[i], h) end
        h:sum():backward()
      end
      local before = oa.memory().live
      %s
      print(oa.memory().peak - before)]]
    for _, loop in ipairs { "step()", "oa.scope(step)", "oa.capture(step)()" } do
      local function peak(run) return tonumber((support.runLua(program:format(run, loop)))) end
      assert.is_true(peak "oa.recompute" < peak "function(block, h) return block(h) end" / 2, loop)
    end
  end)
end)
