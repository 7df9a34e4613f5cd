-- step:start and step:resume. A budget of 0 gives the thinnest slices, so nothing here depends on the clock.
local oa = require "oa"
local support = require "spec.core.capture.support"
local freeze = require("spec.lua.oa.nn.support").freeze

support.onEveryDevice("a step in slices", function()
  it("gives the unsliced results from its first call on, with other work in between", function()
    local function run(sliced)
      local train, model = support.training()
      local step, losses, other = oa.capture(train), {}, oa.ones { 40, 40 }
      for index = 1, 3 do
        local function between() assert.equal(64000, other:matmul(other):sum():scalar()) end
        local count, loss = 2, not sliced and train(support.batch())
        if sliced then count, loss = support.inSlices(step, between, support.batch()) end
        assert.is_true(count > 1)
        losses[index] = loss:scalar()
      end
      return { losses, freeze(model:stateDict()) }
    end
    assert.same(run(false), run(true))
  end)

  it("holds its arguments, and hands the results to the scope that finishes it", function()
    local step = oa.capture(function(x) return { x * 2 + 1 }, 5 end)
    oa.scope(function() step:start(oa.ones { 2 }) end)
    local finished, results, plain = step:resume(math.huge)
    assert.same({ true, { 3, 3 }, 5 }, { finished, results[1]:toTable(), plain })
  end)

  it("refuses a write into what it has yet to use, but not a new learning rate", function()
    local train, _, optimizer = support.training()
    local step, x, labels = oa.capture(train), support.batch()
    support.inSlices(step, function() optimizer:setLr(0.5) end, x, labels)
    assert.error_matches(function()
      support.inSlices(step, function() labels:fillInPlace(1) end, x, labels)
    end, "crossEntropy has yet to use was written between two slices")
    assert.is_number(step(x, labels):scalar())
  end)

  it("refuses a write into a matrix of which it last uses one element", function()
    local step, x = oa.capture(function(m) return (m + 1) * m + m[0] end), oa.ones { 3 }
    step:start(x)
    x:fillInPlace(2)
    assert.error_matches(function() step:resume(0) end, "written between two slices")
  end)

  it("refuses a write into one element that a gradient depends on", function()
    local w, x = support.leaf { 1, 2 }, oa.ones { 1 }
    local step = oa.capture(function(factor) (w * factor):sum():exp():backward() end)
    assert.error_matches(function()
      support.inSlices(step, function() x:fillInPlace(2) end, x)
    end, "written between two slices")
  end)

  it("refuses to lose a gradient that was made or dropped between slices", function()
    local w = support.leaf { 1, 2 }
    local function accumulate() (w * w):sum():backward() end
    local step = oa.capture(accumulate)
    for _, disturb in ipairs { accumulate, function() w:zeroGrad() end } do
      step:start()
      disturb()
      assert.error_matches(function() step:resume(0) end, "gradient .* between two slices")
    end
  end)

  it("leaves the gradients alone when it is dropped after any slice", function()
    local w = support.leaf { 1, 2 }
    local finished, slices = false, 0
    while not finished and slices < 20 do
      slices = slices + 1
      local step = { oa.capture(function() (w * w):sum():backward() end) }
      step[1]:start()
      for _ = 1, slices do finished = finished or step[1]:resume(0) end
      w:zeroGrad()
      step[1] = nil
      collectgarbage()
      assert.is_nil(w:grad())
    end
  end)

  it("is closed with Lua while it is under way", function()
    local output, ok = support.runLua(([[
      local oa = require "oa"
      oa.setDevice %q
      local w = oa.ones({ 300, 300 }):requiresGrad(true)
      step = oa.capture(function() w:matmul(w):sum():backward() end)
      step:start()
      for _ = 1, 2 do assert(not step:resume(0)) end]]):format(oa.device()))
    output = output:gsub("^==%d+==WARNING: ASan doesn't fully support makecontext[^\n]*\n", "")
    assert.same({ "", true }, { output, ok })
  end)
end)

describe("a step in slices", function()
  it("pauses inside one product, on any number of threads", function()
    local threads, a = oa.threads(), oa.randN { 512, 512 }
    finally(function() oa.setThreads(threads) end)
    local step, turn = oa.capture(oa.matMulNt), 0
    local count, product = support.inSlices(step, function()
      turn = turn + 1
      oa.setThreads(1 + turn % 3)
      oa.matMulNt(a[{ { 0, 30 } }] + 1, a)
    end, a, a)
    assert.is_true(count > 2, count)
    assert.is_true(oa.copyToHost(oa.matMulNt(a, a)) == oa.copyToHost(product))
  end)

  it("says when it is used out of turn", function()
    local step = oa.capture(function(x) return x + 1 + 1 end)
    assert.error_matches(function() step:resume(1) end, "call step:start")
    step:start(oa.ones { 1 })
    assert.error_matches(function() step:resume(-1) end, "milliseconds must be a number of at least 0")
    assert.error_matches(function() step:start(oa.ones { 1 }) end, "not finished")
    assert.error_matches(function() step(oa.ones { 1 }) end, "not finished")
    assert.same({ 3 }, select(2, step:resume(math.huge)):toTable())
  end)

  it("leaks nothing when it is dropped halfway", function()
    local before = { support.reachableObjects(), oa.memory().live }
    do
      local step = oa.capture((support.training()))
      step:start(support.batch())
      for _ = 1, 5 do assert.is_false(step:resume(0)) end
    end
    assert.same(before, { support.reachableObjects(), oa.memory().live })
  end)
end)
