-- oa.grad, the options of m:backward, and derivatives of derivatives. The conformance cases check each op's second one.
local oa = require "oa"
local leaks = require "spec.leaks"
local support = require "spec.core.support"

local assertClose, assertFails, leaf = support.assertClose, support.assertFails, support.leaf

local function derivative(y, x) return oa.grad(y:sum(), { x }, { createGraph = true })[1] end

local function nthDerivative(order, y, x)
  for _ = 1, order do y = derivative(y, x) end
  return y
end

local tripled = oa.customOp {
  forward = function(_, x) return x * 3 end,
  backward = function(_, dy) return dy * 3 end,
}

support.onEveryDevice("oa.grad", function(device)
  it("answers for leaves and for results in between, and leaves every m:grad() alone", function()
    local x, w = leaf { 1, 2 }, leaf { 3, 4 }
    x:sum():backward()
    local square = x * x
    local loss = oa.sum(square * x * w)
    assertClose({ { 3, 8 }, { 9, 48 }, { 1 } }, oa.grad(loss, { square, x, loss }))
    assertClose({ 1, 1 }, x:grad())
    assert.is_nil(w:grad())
  end)

  it("gives dense gradients that share their elements with nothing", function()
    local a, b, weights = leaf { 1, 2 }, leaf { 3, 4 }, oa.matrix { 5, 6 }
    local found = oa.grad(a + b, { a, b, a }, { gradient = weights })
    found[1]:fillInPlace(0)
    assertClose({ { 5, 6 }, { 5, 6 }, { 5, 6 } }, { found[2], found[3], weights })
    local ones = oa.grad(a:sum(), a)[1]
    ones[0] = 7
    assertClose({ 7, 1 }, ones)
  end)

  it("differentiates twice across devices and dtypes, in a captured step too", function()
    local function curvature(x) return nthDerivative(2, x:to "cpu":cast "f64" ^ 3, x):detach() end
    local step = oa.capture(function(x) return curvature(x:detach():requiresGrad(true)) end)
    assert.equal(device, curvature(leaf { 1 }):device())
    for i = 1, 2 do assertClose({ 6 * i }, step(oa.matrix { i })) end
  end)
end)

describe("oa.grad", function()
  it("gives third and fourth derivatives", function()
    local x = leaf { 0.5, -1 }
    local y, wave = x:exp() * x:sin(), x:detach():exp()
    assertClose(2 * wave * (x:detach():cos() - x:detach():sin()), nthDerivative(3, y, x), 1e-5)
    assertClose(-4 * y:detach(), nthDerivative(4, y, x), 1e-5)
  end)

  it("trains on a derivative in a captured step, which is recorded once", function()
    local function trial(wrap)
      oa.setRngSeed(1)
      local net, points = oa.nn.Sequential { oa.nn.Linear(1, 4), oa.nn.Tanh(), oa.nn.Linear(4, 1) }, oa.randN { 5, 1 }
      local optimizer, losses = oa.optim.SGD(net:parameters(), { lr = 0.1 }), {}
      local step = wrap(function()
        optimizer:zeroGrad()
        local x = points:detach():requiresGrad(true)
        local u = net(x)
        local loss = ((nthDerivative(2, u, x) + u) ^ 2):mean()
        loss:backward()
        optimizer:step()
        return loss:detach()
      end)
      for i = 1, 5 do losses[i] = oa.scope(step):scalar() end
      return losses, step
    end
    local losses, step = trial(oa.capture)
    assert.same(trial(function(fn) return fn end), losses)
    assert.is_true(losses[5] < losses[1])
    assert.equal(1, (step:recordings()))
  end)

  -- Each is a polynomial in t, or a known function of it, built from other ops.
  local s = 1 / (1 + math.exp(-2))
  for name, case in pairs {
    products = { 48, 24, function(t)
      local m = t:reshape { 1, 1 }
      return oa.linearRelu(m:matmul(m), m:matmul(m), t)
    end },
    ["a product with a zero"] = { 36, 24, function(t) return oa.concat { t, t - 2, t, t }:reduceProd() end },
    ["slices and sums"] = { 48 * 5, 24 * 5, function(t)
      local pieces = oa.split((t ^ 2):expand { 4 }:cumsum():flip(), { 1, 2, 1 })
      return pieces[2]:mean() * oa.stack({ t, -t }, 0):max() * oa.concat { t, 2 * t }:min() * 2
    end },
    softmax = { s * (1 - s) * (1 - 6 * s + 6 * s ^ 2), s * (1 - s) * (1 - 2 * s) * (1 - 12 * s + 12 * s ^ 2),
      function(t) return oa.concat { t, t * 0 }:softmax()[0] end },
    logSoftmax = { -s * (1 - s) * (1 - 2 * s), -s * (1 - s) * (1 - 6 * s + 6 * s ^ 2),
      function(t) return oa.concat { t, t * 0 }:logSoftmax()[0] end },
  } do
    it("gives third and fourth derivatives through " .. name, function()
      local t = leaf { 2 }
      local third = nthDerivative(3, case[3](t), t)
      assertClose({ { case[1] }, { case[2] } }, { third, derivative(third, t) }, 1e-5)
    end)
  end

  it("tells, in a captured step, an argument that the step also closes over from any other", function()
    local w = leaf { 2 }
    local function slope(x) return oa.grad(x * w, { x })[1] end
    for _, order in ipairs { { w, leaf { 3 }, leaf { 4 }, w }, { leaf { 3 }, leaf { 4 }, w } } do
      local step = oa.capture(slope)
      for _, x in ipairs(order) do assertClose(slope(x), step(x)) end
      assert.equal(2, (step:recordings()))
    end
  end)

  it("runs only the rules between the output and the inputs", function()
    local unreachable = oa.customOp { forward = function(_, x) return x * 1 end, backward = error }
    local x, w = leaf { { 1, 2 } }, leaf { { 3, 4 } }
    local hidden = unreachable(x)
    assertClose({ { { 3, 4 } } }, oa.grad(oa.linear(hidden, unreachable(w)), { hidden }))
    local function launches(inputs)
      local y, count = oa.linear(x, w), 0
      for _, row in ipairs(oa.profile(oa.grad, y, inputs)) do
        if row.kernel == "gemm" then count = count + row.calls end
      end
      return count
    end
    assert.same({ 1, 2 }, { launches { x }, launches { x, w } })
  end)

  it("gives zeros where the gradient is flat, and tracks only with createGraph, even inside noGrad", function()
    local x = leaf { 1 }
    assertClose({ 0 }, nthDerivative(2, x:relu() * leaf { 2 } + x:abs(), x))
    assert.is_false(oa.grad(x * x, { x })[1]:requiresGrad())
    assert.is_true(oa.noGrad(oa.grad, x * x, { x }, { createGraph = true })[1]:requiresGrad())
  end)

  it("differentiates by the option gradient too", function()
    local x, v = leaf { 1, 2 }, leaf { 0, 0 }
    local pulled = oa.grad(x ^ 3, { x }, { gradient = v, createGraph = true })[1]
    assertClose({ { 3, 12 } }, oa.grad(pulled:sum(), { v }))
  end)

  it("refuses by name a gradient that has no derivative, but only on the way to an input", function()
    local x, w = leaf { 2 }, leaf { 5 }
    local first = derivative(tripled(x), x)
    assertClose({ 3 }, first)
    assertFails(function() oa.grad(first * x, { x }) end, "grad: customOp has no second derivative")
    assertFails(function() (first * w):backward() end, "backward: customOp has no second derivative")
    assert.is_nil(w:grad())
    assertClose({ { 3 } }, oa.grad(first * w, { w }))
    assertClose({ 36 }, nthDerivative(2, tripled(x) * w ^ 2 * 3, w))
  end)

  it("refuses a graph that it cannot see all of", function()
    local x = leaf { 2 }
    local step = oa.capture(function(input) return input * 2 end)
    for _ = 1, 2 do assertFails(function() oa.grad(step(x) + x, { x }) end, "a captured step keeps no graph") end
    local hiding = oa.customOp { forward = function(_, input) return input * x end, backward = error }
    assertFails(function() oa.grad(hiding(oa.ones { 1 }) + x, { x }) end, "is no argument of it")
  end)

  it("takes several outputs, a gradient by position, and inputs without effect", function()
    local x, unused, g = leaf { 1, 2 }, leaf { 1, 2, 3 }, oa.matrix { 1, 10 }
    local y = x * x
    assertClose({ { 5, 81 } }, oa.grad({ y, x:sum(), y }, { x }, { gradient = { g, oa.ones { 1 }, g } }))
    assertClose({ { 3, 5 }, { 0, 0, 0 } }, oa.grad({ x:sum(), oa.sum(x * x) }, { x, unused }, { allowUnused = true }))
    assertFails(function() oa.grad(x:sum(), { unused }) end, "allowUnused")
    oa.mul(x, x):backward(g)
    assertClose({ 2, 40 }, x:grad())
  end)

  it("refuses wrong arguments, and has used nothing up then", function()
    local x, unused = leaf { 1, 2 }, leaf { 1, 2, 3 }
    local y = x * x
    local loss = y:sum()
    for message, arguments in pairs {
      ["the output does not depend on inputs[2], of shape [3]"] = { loss, { x, unused } },
      ["gradient must have one matrix for each output, got 1 for 2"] = { { y, y }, { x }, { gradient = y } },
      ["inputs[1] needs no gradient"] = { loss, { x:detach() } },
      ["inputs[2] must be a matrix, got 3"] = { loss, { x, 3 } },
      ["inputs must be a matrix or an array of one or more"] = { loss, { x = x } },
      ["the output must have 1 element, got shape [2]"] = { y, { x } },
      ["the output needs no gradient"] = { loss:detach(), { x } },
      ["gradient must have shape [2]"] = { y, { x }, { gradient = unused } },
      ["unknown option 'create_graph'"] = { loss, { x }, { create_graph = true } },
      ["createGraph must be true or false"] = { loss, { x }, { createGraph = 1 } },
    } do
      assertFails(function() oa.grad(table.unpack(arguments)) end, "grad: " .. message)
    end
    assertClose({ { 2, 4 } }, oa.grad(loss, { x }))
  end)

  it("leaks nothing, whichever allocation fails", function()
    leaks.failEachAllocation(function() return leaf { { 1, 2 }, { 3, 4 } } end, function(x)
      local y = oa.linearRelu(x, x):exp():reduceProd(0) + x:unstack()[1]:softmax() + tripled(leaf { 1 })
      oa.grad(derivative(y, x):sum(), { x, x }, { createGraph = true })[2]:sum():backward()
    end)
  end)
end)

describe("retainGraph", function()
  it("allows another pass, and is on by default only with createGraph", function()
    local x = leaf { 1, 2 }
    local y = x * x
    y:backward { gradient = oa.matrix { 1, 10 }, retainGraph = true }
    assertClose({ 2, 40 }, x:grad())
    oa.grad(y:sum(), { x }, { retainGraph = true })
    oa.grad(y:sum(), { x }, { createGraph = true })
    oa.grad(y:sum(), { x }, { createGraph = true, retainGraph = false })
    assertFails(function() y:sum():backward() end, "was already used", "retainGraph = true")
  end)

  it("leaves a graph that the collector frees, with the rules of custom ops", function()
    local before = support.reachableObjects()
    local function run()
      local x = leaf { 1 }
      local y = tripled(x):exp() + tripled(x):tanh()
      y:backward { retainGraph = true }
      derivative(y, x)
    end
    run()
    assert.equal(before, support.reachableObjects())
  end)
end)
