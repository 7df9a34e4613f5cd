-- Arguments, gradients and upvalues that share a storage in one call and not in another.
local oa = require "oa"
local support = require "spec.core.capture.support"
local assertAsEager, counted = support.assertAsEager, support.counted

local function values(m) return m:toTable() end

---"done", or "overwritten" for that error.
local function outcome(step, ...)
  local ok, message = pcall(step, ...)
  return ok and "done" or assert(message:match "overwritten", message)
end

support.onEveryDevice("a captured step", function()
  it("notices a saved matrix being overwritten under another name, whatever it was recorded with", function()
    local w, h = support.leaf { 1, 2 }, oa.ones { 2 }
    local function overwrite(saved, written)
      w:zeroGrad()
      local loss = ((saved or h) * w):sum();
      (written or h):fillInPlace(3)
      loss:backward()
    end
    for _, names in ipairs { { h, false }, { false, h }, { h, h } } do
      local step, runs = counted(overwrite)
      for _ = 1, 2 do
        assert.equal("overwritten", outcome(step, names[1], names[2]))
        h:fillInPlace(1)
        step(names[1] and oa.ones { 2 }, names[2] and oa.ones { 2 })
        assert.same({ 1, 1 }, values(w:grad()))
      end
      assert.equal(3, runs())
    end
  end)

  it("notices a saved argument that is the gradient being added to", function()
    assertAsEager(function(wrap)
      local w, u = support.leaf { 1, 2 }, support.leaf { 3, 4 }
      local step = wrap(function(x)
        u:zeroGrad()
        local loss = (x * u):sum()
        w:sum():backward()
        loss:backward()
      end)
      w:sum():backward()
      step(oa.ones { 2 })
      assert.equal("overwritten", outcome(step, w:grad()))
      return values(w:grad())
    end)
  end)

  it("notices a write into an argument that it stored, under either name", function()
    local w, x, stored = support.leaf { 1, 2 }, oa.ones { 2 }, nil
    oa.capture(function(given) stored = given end)(x)
    for _, names in ipairs { { stored, x }, { x, stored } } do
      local loss = (names[1] * w):sum()
      names[2]:fillInPlace(3)
      assert.equal("overwritten", outcome(loss.backward, loss))
    end
  end)

  it("writes into arguments, also from one that overlaps by another amount each time", function()
    local step, runs = counted(function(target, source) target:addInPlace(source) end)
    step(oa.zeros { 3 }, oa.ones { 3 })
    for start, expected in ipairs { { 1, 3, 5, 7, 5 }, { 1, 2, 4, 6, 8 } } do
      local x = oa.matrix { 1, 2, 3, 4, 5 }
      step(x[{ { start, start + 3 } }], x[{ { 0, 3 } }])
      assert.same(expected, values(x))
    end
    assert.equal(2, runs())
  end)

  it("needs no other recording for what it only reads", function()
    local h, total = oa.matrix { 1 }, oa.zeros { 1 }
    local step, runs = counted(function(a, b) total:addInPlace(a * 100 + b * 10 + h) end)
    step(oa.matrix { 2 }, oa.matrix { 3 })
    step(h, h:detach())
    assert.same({ { 342 }, 1 }, { values(total), runs() })
  end)

  it("tells a gradient that was taken earlier from the one that the leaf has now", function()
    assertAsEager(function(wrap)
      local w, seen = support.leaf { 1, 2 }, {}
      w:sum():backward()
      local first = w:grad()
      local step = wrap(function()
        (w * w):sum():backward()
        return first + 0
      end)
      for index = 1, 4 do
        seen[index] = { values(step()), values(w:grad()) }
        if index == 2 then
          w:zeroGrad()
          w:sum():backward()
        end
      end
      return seen
    end)
  end)
end)
