-- Arguments, results and errors of captured functions.
local oa = require "oa"
local support = require "spec.core.capture.support"
local counted = support.counted

local function values(m) return m:toTable() end

support.onEveryDevice("oa.capture", function(device)
  it("records once for each set of shapes, dtypes and plain values, in a bounded cache", function()
    local step, runs = counted(function(x, factor) return x * factor end)
    for _ = 1, 3 do
      assert.same({ 2, 4 }, values(step(oa.matrix { 1, 2 }, 2)))
      assert.same({ 3, 6 }, values(step(oa.matrix { 1, 2 }, 3)))
      assert.same({ 2 }, values(step(oa.matrix { 1 }, 2)))
      assert.equal("i32", step(oa.matrix({ 1 }, "i32"), 2):dtype())
    end
    assert.equal(4, runs())
    local function objectsAfter(first)
      for factor = first, first + 20 do assert.same({ factor }, values(step(oa.ones { 1 }, factor))) end
      return support.reachableObjects(), oa.memory().live
    end
    assert.same({ objectsAfter(10) }, { objectsAfter(100) })
  end)

  it("takes views at any offset and with any strides", function()
    local data = oa.arange(0, 12):cast("f32"):reshape { 3, 4 }
    local step, runs = counted(function(x) return x + 1, x[1] end)
    for row = 0, 2 do
      local sum, view = step(data[row])
      assert.same({ values(data[row] + 1), values(data[row][1]) }, { values(sum), values(view) })
    end
    assert.equal(1, runs())
    assert.same({ 2, 6, 10 }, values(step(data[{ {}, 1 }])))
  end)

  it("tells an argument from the same matrix reached otherwise", function()
    local fixed = oa.matrix { 1, 2 }
    local step = oa.capture(function(a, b) return a * 100 + b * 10 + fixed end)
    assert.same({ 111, 222 }, values(step(fixed, fixed)))
    assert.same({ 351, 462 }, values(step(oa.matrix { 3, 4 }, oa.matrix { 5, 6 })))
  end)

  it("finds matrices in tables, and returns tables and plain values", function()
    local step, runs = counted(function(batch)
      return { sum = batch.x + batch.rest[1], { batch.x * 2 } }, nil, "text", false
    end)
    for index = 1, 3 do
      local x = oa.matrix { index }
      local batch = { x = x, rest = { oa.matrix { 10 } } }
      local results = table.pack(step(batch))
      assert.same({ { 10 + index }, { 2 * index } }, { values(results[1].sum), values(results[1][1][1]) })
      assert.same({ 4, "text", false }, { results.n, results[3], results[4] })
      assert.is_true(rawequal(x, batch.x))
    end
    assert.equal(1, runs())
  end)

  it("is right for a table that is passed twice, and then for two", function()
    local step = oa.capture(function(a, b) return a[1] - b[1] * 2 end)
    local one = { oa.matrix { 1 } }
    assert.same({ -1 }, values(step(one, one)))
    assert.same({ -5 }, values(step(one, { oa.matrix { 3 } })))
  end)

  it("gives results that are the caller's own, constants too", function()
    local step = oa.capture(function(x)
      local start = oa.matrix { 1, 2 }
      start:addInPlace(x)
      return start, oa.matrix { 7 }
    end)
    local first, constant = step(oa.ones { 2 })
    constant:fillInPlace(0)
    local second, again = step(oa.ones { 2 } * 10)
    assert.same({ { 2, 3 }, { 11, 12 }, { 7 } }, { values(first), values(second), values(again) })
  end)

  it("uses state that the first call makes", function()
    local total
    local step, runs = counted(function(x)
      total = total or oa.ones { 1 }
      total:addInPlace(x)
    end)
    for _ = 1, 5 do step(oa.matrix { 2 }) end
    assert.same({ { 11 }, 2 }, { values(total), runs() })
  end)

  it("is right for state that is carried in a Lua variable or a table", function()
    local carried, state = oa.ones { 1 }, { h = oa.ones { 1 } }
    local double = oa.capture(function() carried = carried * 2 end)
    local triple = oa.capture(function(holder) holder.h = holder.h * 3 end)
    for _ = 1, 5 do
      double()
      triple(state)
    end
    assert.same({ { 32 }, { 243 } }, { values(carried), values(state.h) })
  end)

  it("is right for state that comes back only some calls later", function()
    local queue = { oa.zeros { 1 }, oa.zeros { 1 }, oa.zeros { 1 } }
    local delay = oa.capture(function(x)
      queue[4] = x:copy()
      return table.remove(queue, 1) + 0
    end)
    for index = 1, 7 do assert.same({ math.max(index - 3, 0) }, values(delay(oa.matrix { index }))) end
  end)

  it("fills each table that it is given", function()
    local accumulate = oa.capture(function(state)
      state.total = state.total or oa.zeros { 1 }
      state.total:addScalarInPlace(1)
      return state.total:copy()
    end)
    local double = oa.capture(function(holder, x) holder.out = x * 2 end)
    for round = 1, 4 do
      local state, holder = {}, { out = oa.zeros { 1 } }
      for index = 1, 3 do assert.same({ index }, values(accumulate(state))) end
      double(holder, oa.matrix { round })
      assert.same({ 2 * round }, values(holder.out))
    end
  end)

  it("is right for results inside an object, a function or a key", function()
    local wrappers = {
      [function(m) return setmetatable({ m }, {}) end] = function(object) return object[1] end,
      [function(m) return { function() return m end } end] = function(holder) return holder[1]() end,
      [function(m) return { [m] = true } end] = next,
    }
    for wrap, unwrap in pairs(wrappers) do
      local step = oa.capture(function(x) return wrap(x * 2) end)
      for index = 1, 4 do assert.same({ 2 * index }, values((unwrap(step(oa.matrix { index }))))) end
    end
    local object = setmetatable({}, {})
    local step, runs = counted(function(x) return x * 2, object end)
    for _ = 1, 3 do assert.equal(object, select(2, step(oa.ones { 1 }))) end
    assert.equal(1, runs())
  end)

  it("refuses to make an argument need a gradient, and gives the gradient of a detached one", function()
    local function slope(x)
      (x:requiresGrad(true) * x):sum():backward()
      return x:grad()
    end
    local function restart(x) x:requiresGrad(false):requiresGrad(true):sum():backward() end
    for fn, x in pairs { [slope] = oa.ones { 1 }, [restart] = support.leaf { 1 } } do
      assert.error_matches(function() oa.capture(fn)(x) end, "requiresGrad: it cannot change an argument")
    end
    local step, runs = counted(function(x) return slope(x:detach()) end)
    for index = 1, 3 do assert.same({ 2 * index }, values(step(oa.matrix { index }))) end
    assert.equal(1, runs())
  end)

  it("follows whether a matrix that it does not compute with needs a gradient", function()
    local w = support.leaf { 1 }
    local step = oa.capture(function(x) return w:requiresGrad() and x + 1 or x - 1 end)
    for _, expected in ipairs { 2, 0, 2 } do
      w:requiresGrad(expected == 2)
      assert.same({ expected }, values(step(oa.ones { 1 })))
    end
  end)

  it("replays a function that leaves a matrix behind, and leaves each call's own", function()
    local last
    local step, runs = counted(function(x)
      last = x + 1
      return last
    end)
    for index = 1, 5 do assert.same({ index + 1 }, values(step(oa.matrix { index }))) end
    assert.same({ { 6 }, 2 }, { values(last), runs() })
  end)

  it("calls other captured functions, and moves matrices between devices", function()
    local inner = oa.capture(function(x) return x * 2 end)
    local outer, runs = counted(function(x) return inner(inner(x:to(device))):to "cpu" end)
    for index = 1, 3 do assert.same({ 4 * index }, values(outer(oa.matrix({ index }):to "cpu"))) end
    assert.equal(1, runs())
  end)

  it("fuses an activation into a product only where nothing else reads it", function()
    local w = oa.randN { 5, 4 }
    local function fn(x)
      local shared = oa.matMulNt(x, w)
      return oa.tanh(oa.matMulNt(x, w)), oa.gelu(shared) + shared, oa.exp(oa.matMulNt(x, w):transpose(0, 1))
    end
    local step, x = oa.capture(fn), oa.randN { 3, 4 }
    local function all(...) return { values((...)), values((select(2, ...))), values((select(3, ...))) } end
    assert.same(all(fn(x)), all(step(x)))
    for _, row in ipairs((oa.profile(step, x))) do assert.not_equal("tanh", row.op) end
  end)

  it("refuses to read a value, having done what came before", function()
    local total = oa.zeros { 1 }
    local readers = {
      oa.scalar, oa.copyToHost, tostring, values,
      function(m) return m:at(0) end,
      function(m) return m:read {} end,
      function(m) return oa.map(math.abs, m) end,
      function(m) return oa.serialize { m = m } end,
    }
    for _, read in ipairs(readers) do
      assert.error_matches(oa.capture(function()
        total:addInPlace(oa.ones { 1 })
        read(total)
      end), "inside oa.capture")
    end
    assert.same({ #readers }, values(total))
  end)

  it("names the op of a bad label in a replay, and then works again", function()
    local step = oa.capture((support.training()))
    local x, labels = support.batch()
    step(x, labels)
    assert.error_matches(function() return step(x, labels + 7):scalar() end, "crossEntropy.*outside %[0, 3%)")
    assert.is_number(step(x, labels):scalar())
  end)

  it("refuses a backward pass through a result, or through what a replay overwrote", function()
    local w = support.leaf { 1, 2 }
    local forward = oa.capture(function(x) return (x * w):sum() end)
    for _ = 1, 2 do
      assert.error_matches(function() (forward(oa.ones { 2 }) + w:sum()):backward() end, "captured step keeps no graph")
    end
    local x = oa.ones { 2 }
    local overwrite = oa.capture(function() x:scaleInPlace(2) end)
    overwrite()
    local loss = (x * w):sum()
    overwrite()
    assert.error_matches(function() loss:backward() end, "overwritten")
  end)
end)

describe("oa.capture", function()
  it("refuses what is no function, a yield, and arguments without end", function()
    assert.error_matches(function() oa.capture(3) end, "capture: expected a function, got 3")
    assert.error_matches(coroutine.wrap(function() oa.capture(coroutine.yield)() end), "yield")
    local cycle = {}
    cycle[1] = cycle
    assert.error_matches(function() oa.capture(print)(cycle) end, "holds itself")
    assert.same({ 2 }, values(oa.ones { 1 } + 1))
  end)

  it("runs the function itself where anomalies are detected", function()
    local step = oa.capture(function(x) return oa.log(x) end)
    step(oa.ones { 1 })
    assert.error_matches(function() oa.detectAnomaly(step, -oa.ones { 1 }) end, "log.*NaN")
  end)
end)

support.onEveryDevice("positions as matrices", function()
  local function position(number) return oa.matrix({ number }, "i32") end

  it("turn rope as the number does", function()
    local x = oa.randN { 2, 3, 8 }
    assert.same(values(oa.rope(x, 1234)), values(oa.rope(x, position(1234))))
    assert.error_matches(function() return values(oa.rope(x, position(-1))) end, "positionOffset %-1 is outside")
    assert.error_matches(function() oa.rope(x, oa.ones { 1 }) end, "positionOffset must be an integer")
  end)

  it("limit attention to the first keys, whatever the others hold", function()
    for _, length in ipairs { 1, 66, 130 } do
      local function run(k, v, options)
        oa.setRngSeed(1)
        local q = oa.randN({ 1, 4, 3, 8 }):requiresGrad(true)
        local out = oa.attention(q, k:requiresGrad(true), v:requiresGrad(true), options)
        out:mul(out):sum():backward()
        local held = { {}, {}, { 0, length } }
        support.assertClose(k:grad():abs():sum():scalar(), k:grad()[held]:abs():sum():scalar(), 1e-5)
        return { values(out), values(q:grad()), values(k:grad()[held]), values(v:grad()[held]) }
      end
      local k, v, junk = oa.randN { 1, 2, length, 8 }, oa.randN { 1, 2, length, 8 }, oa.full({ 1, 2, 9, 8 }, 0 / 0)
      local limited = run(oa.concat({ k, junk }, 2), oa.concat({ v, junk }, 2),
        { causal = true, keyLength = length == 66 and length or position(length) })
      support.assertClose(run(k, v, { causal = true }), limited, 1e-6)
    end
    local x = oa.ones { 1, 1, 2, 4 }
    local function attendTooFar() return values(oa.attention(x, x, x, { keyLength = 3 })) end
    assert.error_matches(attendTooFar, "keyLength 3 is outside")
  end)
end)
