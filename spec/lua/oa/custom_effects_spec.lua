-- Custom ops that wrap more than their arguments: random draws, modules and their own results.
local oa = require "oa"
local support = require "spec.core.support"
local nn = oa.nn

local assertClose, assertFails, leaf = support.assertClose, support.assertFails, support.leaf

---`fn` as an op that keeps only its input, and computes again for its gradient.
local function recomputing(fn)
  return oa.customOp {
    forward = function(context, x)
      context.x = x
      return fn(x)
    end,
    backward = function(context, dy)
      local x = context.x:dtype() == "f32" and context.x:requiresGrad(true) or context.x
      oa.sum(fn(x) * dy):backward()
      return x:grad()
    end,
  }
end

local function opOf(forward, backward)
  return oa.customOp {
    forward = function(_, x) return forward(x) end,
    backward = function(_, dy) return backward(dy) end,
  }
end

local function dropped(x) return oa.dropout(x, 0.5) end

support.onEveryDevice("a custom op that computes again", function()
  it("repeats its random draws, nested and captured too, and leaves later ones as they would be", function()
    local function trial(wrap, run)
      local inner = wrap(dropped)
      local outer = wrap(function(x) return dropped(inner(x)) end)
      local step, seen = run(function(ones)
        local x = (ones * 1):requiresGrad(true)
        local y = inner(outer(x))
        y:sum():backward()
        return y:detach(), x:grad()
      end), {}
      oa.setRngSeed(5)
      for index = 1, 3 do
        local y, gradient = step(oa.ones { 64 })
        assertClose(y, gradient, 0) -- As the input is 1.
        seen[index] = y:toTable()
      end
      return seen
    end
    local function same(fn) return fn end
    local plain = trial(same, same)
    assert.same(plain, trial(recomputing, same))
    assert.same(plain, trial(recomputing, oa.capture))
  end)

  it("trains the module that it wraps, whether or not its input needs a gradient", function()
    for _, x in ipairs { oa.randN { 3, 2 }, leaf { { 1, 2 } }, oa.matrix({ 1, 0, 1 }, "i32") } do
      local layer = x:dtype() == "f32" and nn.Linear(2, 2) or nn.Embedding(2, 2)
      layer(x):sin():sum():backward()
      local expected = layer.weight:grad():copy()
      layer:zeroGrad()
      recomputing(layer)(x):sin():sum():backward()
      assertClose(expected, layer.weight:grad(), 1e-6)
      local step = oa.capture(function(input)
        layer:zeroGrad()
        recomputing(layer)(input):sin():sum():backward()
      end)
      for _ = 1, 3 do step(x) end
      assertClose(expected, layer.weight:grad(), 1e-6)
    end
  end)
end)

describe("a custom op", function()
  it("refuses a backward function that repeats only some draws, but lets it draw for a forward that did not", function()
    local function op(forward)
      return opOf(forward, dropped)
    end
    local y = op(function(x) return dropped(dropped(x)) end)(leaf { 1 })
    assertFails(function() y:backward() end, "forward made 2 random draw(s) and backward 1")
    local noisy, a, b = op(oa.copy), oa.ones({ 64 }):requiresGrad(true), oa.ones({ 64 }):requiresGrad(true)
    oa.sum(noisy(a) + noisy(b)):backward()
    assert.are_not.same(a:grad():toTable(), b:grad():toTable())
  end)

  it("refuses to leave a parameter that it uses without a gradient, unless told that it is constant", function()
    local w = nn.parameter(oa.matrix { 3 })
    local function scaled(forward, x)
      return opOf(forward, function(dy) return dy * 3 end)(x)
    end
    for _, x in ipairs { oa.ones { 1 }, leaf { 1 } } do
      assertFails(function() scaled(function(input) return input * w end, x):backward() end, "shape [1] that needs a")
    end
    local x = leaf { 1 }
    scaled(function(input) return input * w:detach() end, x):backward()
    scaled(function(input) return oa.noGrad(oa.mul, input, w) end, x):backward()
    assertClose({ 6 }, x:grad())
  end)

  it("gives or refuses the gradient of a parameter that it returns, and refuses a matrix in a table", function()
    local w, x = leaf { 3 }, leaf { 1 }
    local function same(dy) return dy end
    assertFails(function() opOf(function() return w end, same)(x):backward() end, "shape [1] that needs a")
    recomputing(function() return w end)(x):backward()
    assertClose({ 1 }, w:grad())
    opOf(same, oa.neg)(x):backward()
    assertClose({ -1 }, x:grad())
    local nested = opOf(function(input) return input * 2, { more = { input * 3 } } end, same)
    assertFails(function() nested(x) end, "result 2 is a table with a float matrix")
  end)

  it("counts a batch once in a batch norm, and refuses layers whose call changes their next result", function()
    local norm = nn.BatchNorm2d(1)
    recomputing(norm)(oa.matrix { { { { 1, 3 } } } }):sum():backward()
    assertClose({ 0.2 }, norm.running_mean, 1e-6)
    for _, layer in ipairs { nn.MoE(2, 2, 3), nn.VectorQuantizer(2, 2) } do
      local y = recomputing(function(x) return (layer(x)) end)(leaf { { 1, 2 } })
      assertFails(function() y:sum():backward() end, "cannot repeat one")
    end
  end)

  it("is collected although its backward function refers to its result, or to a later one", function()
    local function make()
      local y, loss
      y = oa.customOp {
        forward = function(_, x) return x:exp() end,
        backward = function(_, dy) return dy * y:detach() + loss:detach() * 0 end,
      }
      local x = leaf { 0 }
      y = y(x)
      loss = y * 2 + recomputing(oa.sin)(x)
      return loss * 1, x
    end
    local before = support.reachableObjects()
    for _ = 1, 3 do make() end
    assert.equal(before, support.reachableObjects())
    local loss, x = make()
    support.reachableObjects()
    loss:backward()
    assertClose({ 3 }, x:grad())
  end)
end)
