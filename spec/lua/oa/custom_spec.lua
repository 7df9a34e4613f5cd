local oa = require "oa"
local support = require "spec.core.support"

local assertClose, assertFails, leaf = support.assertClose, support.assertFails, support.leaf

local exponential = oa.customOp {
  forward = function(context, x, rate)
    context.y, context.rate = oa.exp(x * rate), rate
    return context.y
  end,
  backward = function(context, dy) return dy * context.y * context.rate end,
}

---The identity, with a backward function of the test's.
local function identityWith(backward, x)
  return oa.customOp { forward = function(_, same) return same end, backward = backward }(x)
end

support.onEveryDevice("oa.customOp", function()
  it("takes part in the graph, with plain arguments beside matrices", function()
    local x = leaf { 0, 1 }
    oa.sum(exponential(x * 1, 2) * 3 + x):backward()
    assertClose({ 7, 6 * math.exp(2) + 1 }, x:grad())
  end)

  it("gives zeros for unused results, and nil for those that have no gradient", function()
    local spread = oa.customOp {
      forward = function(_, _, a, b) return a + b, "text", a:gt(0), a - b end,
      backward = function(_, dSum, dText, dMask, dDifference)
        assert.same({ { 0, 0 } }, { dSum:toTable(), dText, dMask })
        return nil, dSum + dDifference, (dSum - dDifference):cast("f16")
      end,
    }
    local unused, a, b = leaf { 1 }, leaf { 1, 2 }, leaf { 3, 4 }
    local _, text, mask, difference = spread(unused, a, b)
    difference:sum():backward()
    assert.same({ "text", false, "f32" }, { text, mask:requiresGrad(), b:grad():dtype() })
    assertClose({ { 1, 1 }, { -1, -1 } }, { a:grad(), b:grad() })
    assert.is_nil(unused:grad())
  end)
end)

describe("oa.customOp", function()
  it("tracks nothing inside noGrad, or when no argument needs a gradient", function()
    assert.is_false(oa.noGrad(exponential, leaf { 1 }, 1):requiresGrad())
    assert.is_false(exponential(oa.ones { 1 }, 1):requiresGrad())
  end)

  it("keeps what the context holds beyond a scope, and notices when it is overwritten", function()
    local product = oa.customOp {
      forward = function(context, a, b)
        context.factors = { a * 1, b }
        return a * b
      end,
      backward = function(context, dy) return dy * context.factors[2], dy * context.factors[1] end,
    }
    local a, b = leaf { 2 }, leaf { 5 }
    oa.scope(product, a, b):backward()
    assertClose({ { 5 }, { 2 } }, { a:grad(), b:grad() })
    local loss = product(a, b)
    b:detach():fillInPlace(0)
    assertFails(function() loss:backward() end, "that customOp saved for its gradient was overwritten")
  end)

  it("lets backward write to the gradients that it takes and returns", function()
    local buffer, a, b = oa.zeros { 2 }, leaf { 1, 1 }, leaf { 1, 1 }
    local function scaled(factor)
      return function(_, dy)
        dy:scaleInPlace(factor)
        buffer:assign(dy)
        return buffer
      end
    end
    local shared = a * 1
    oa.sum((identityWith(scaled(2), shared) + identityWith(scaled(5), shared) + b) * 1):backward()
    assertClose({ { 7, 7 }, { 1, 1 } }, { a:grad(), b:grad() })
  end)

  it("refuses a gradient that is misshapen, missing or no matrix", function()
    for expected, backward in pairs {
      ["shape [2, 1] or nil for argument 1, got a matrix of shape [1, 2]"] = function() return oa.ones { 1, 2 } end,
      ["got a matrix of shape [2, 1]"] = function(_, dy) return dy:cast("i32") end,
      ["got 1"] = function() return 1 end,
      ["backward returned 0 value(s)"] = function() end,
    } do
      local x = leaf { { 1 }, { 2 } }
      assertFails(function() identityWith(backward, x):sum():backward() end, "custom_spec.lua:", "customOp: ", expected)
      assert.is_nil(x:grad())
    end
  end)

  it("refuses a bad definition, and what would lose a gradient", function()
    assertFails(function() oa.customOp { forward = print } end, "customOp: backward must be a function")
    assertFails(function() oa.customOp { forward = print, backwards = print } end, 'did you mean "backward"')
    local first = oa.customOp { forward = function(_, list) return { list[1] } end, backward = error }
    assertFails(function() first { leaf { 1 } } end, "customOp: argument 1 is a table with a matrix that needs")
    assertFails(function() first(leaf { 1, 2 }) end, "customOp: result 1 is a table with a float matrix")
  end)

  it("passes errors on unchanged, and restores the modes", function()
    local thrown = {}
    local function throw() error(thrown) end
    assert.equal(thrown, select(2, pcall(oa.customOp { forward = throw, backward = throw }, leaf { 1 })))
    local loss = identityWith(throw, leaf { 1 })
    oa.noGrad(function()
      assert.equal(thrown, select(2, pcall(loss.backward, loss)))
      assert.is_false((leaf { 1 } * 2):requiresGrad())
    end)
    assert.is_true((leaf { 1 } * 2):requiresGrad())
    assertFails(function() loss:backward() end, "already used")
  end)

  it("may yield in forward, but not in backward", function()
    local pausing = oa.customOp {
      forward = function(_, x) return x * coroutine.yield() end,
      backward = function() coroutine.yield() end,
    }
    local resume = coroutine.wrap(pausing)
    resume(leaf { 2 })
    local y = resume(3)
    assert.same({ 6, true }, { y:scalar(), y:requiresGrad() })
    assertFails(function() coroutine.wrap(y.backward)(y) end, "attempt to yield")
  end)

  it("may run a backward pass of its own, as recomputation does", function()
    local w, x = leaf { 3 }, leaf { 2 }
    local function layer(input) return exponential(input * w, 0.5) end
    local recomputed = oa.customOp {
      forward = function(context, input)
        context.input = input
        return layer(input)
      end,
      backward = function(context, dy)
        local input = context.input:requiresGrad(true)
        coroutine.wrap(function() oa.sum(layer(input) * dy):backward() end)()
        return input:grad()
      end,
    }
    exponential(recomputed(exponential(x, 0) * x), 0.1):backward()
    local slope = 0.1 * math.exp(0.1 * math.exp(3)) * 0.5 * math.exp(3)
    assertClose({ { slope * 3 }, { slope * 2 } }, { x:grad(), w:grad() })
  end)

  it("refuses an inner pass over the graph that the outer one is walking", function()
    local x = leaf { 2 }
    local hidden = x * x
    identityWith(function(_, dy)
      assertFails(function() hidden:backward() end, "the graph behind mul is in use")
      assertFails(function() (hidden * 2):backward() end, "the graph behind mul is in use")
      return dy
    end, hidden):backward()
    assertClose({ 4 }, x:grad())
  end)

  it("survives backward releasing the loss and collecting", function()
    local x, loss = leaf { 2 }, nil
    loss = identityWith(function(_, dy)
      loss:free()
      collectgarbage()
      return dy
    end, x * x) * 3
    loss:backward()
    assertClose({ 12 }, x:grad())
  end)

  it("lets go of its context and results, with or without a backward pass", function()
    local before, contexts = support.reachableObjects(), setmetatable({}, { __mode = "k" })
    local watched = oa.customOp {
      forward = function(context, x)
        contexts[context], context.y = true, x * 2
        return context.y
      end,
      backward = function(_, dy) return dy * 2 end,
    }
    watched(leaf { 1 })
    local used = watched(leaf { 1 })
    used:backward()
    support.reachableObjects()
    assert.is_nil(next(contexts))
    used:free()
    assert.equal(before, support.reachableObjects())
  end)
end)
