local oa = require "oa"
local support = require "spec.core.support"

local assertFails = support.assertFails

local function assertValues(expected, m)
  assert.same(expected, m:toTable())
end

support.onEveryDevice("matrices", function(device)
  it("come from and go to nested arrays", function()
    local m = oa.matrix { { 1, 2, 3 }, { 4, 5, 6.5 } }
    assertValues({ { 1, 2, 3 }, { 4, 5, 6.5 } }, m)
    assert.same({ { 2, 3 }, 6, 3, 3, 2 }, { m:shape(), m:size(), m:size(1), m:size(-1), #m })
    assert.same({ "f32", device }, { m:dtype(), m:device() })
    assert.same({ 6.5, 4 }, { m:at(1, 2), m:at(-1, 0) })
    assert.equal("float", math.type(m:at(0, 0)))
    assert.equal("integer", math.type(oa.matrix({ 7.0 }, "u8"):toTable()[1]))
    assertValues({ {}, {} }, oa.matrix { {}, {} })
    assertValues({ 1, 2 }, oa.matrix(table.pack(1, 2)))
  end)

  it("are written from and read into flat arrays, through any view", function()
    local m, values = oa.zeros { 2, 3 }, { 9, 9, 9, 9, 9, 9, 9, 9 }
    m:permute { 1, 0 }:write { 1, 2, 3, 4, 5, 6 }
    assert.equal(values, m:read(values))
    assert.same({ 1, 3, 5, 2, 4, 6 }, values)
    assert.same({ 6, 5 }, m:flip()[{ {}, 0 }]:read(values))
  end)

  it("keep their values when a write is refused", function()
    local m = oa.matrix({ 1, 2, 3 }, "i32")
    assertFails(function() m:write { 7, 8 } end, "write: 2 values do not fill shape [3]")
    assertFails(function() m:write { 7, 8, 0.5 } end, "write: 0.5 does not fit i32")
    assertFails(function() m:write { 7, "8", 9 } end, "write: element 1 must be a number")
    assertValues({ 1, 2, 3 }, m)
  end)

  it("have Lua's arithmetic operators, with a number on either side", function()
    for name, operator in pairs {
      ["+"] = function(a, b) return a + b end,
      ["-"] = function(a, b) return a - b end,
      ["*"] = function(a, b) return a * b end,
      ["/"] = function(a, b) return a / b end,
      ["//"] = function(a, b) return a // b end,
      ["%"] = function(a, b) return a % b end,
      ["^"] = function(a, b) return a ^ b end,
    } do
      local ok, message = pcall(function()
        local a, b = oa.matrix { { -7 }, { 2.5 } }, oa.matrix { 2, -3 }
        local expected = { { operator(-7, 2), operator(-7, -3) }, { operator(2.5, 2), operator(2.5, -3) } }
        support.assertClose(expected, operator(a, b))
        support.assertClose(expected[1], operator(-7, b))
        support.assertClose({ { expected[1][1] }, { expected[2][1] } }, operator(a, 2))
      end)
      assert(ok, ("%s: %s"):format(name, message))
    end
    assertValues({ -1, 2 }, -oa.matrix { 1, -2 })
  end)

  it("are subscripted from 0, as views", function()
    local m = oa.arange(6):reshape { 2, 3 }
    assertValues({ 3, 4, 5 }, m[1])
    assertValues({ 2, 5 }, m[{ {}, -1 }])
    assertValues({ { 5, 4, 3 } }, m[{ { 1 }, { nil, nil, -1 } }])
    m[0][1] = 10
    m[{ 1, { 0, 2 } }] = oa.matrix({ 7, 8 }, "i32")
    assertValues({ { 0, 10, 2 }, { 7, 8, 5 } }, m)
  end)

  it("print aligned, with their dtype, shape and device", function()
    assert.equal("{{  1.0000,  -2.5000},\n {100.0000,      nan}}\nf32 [2, 2] on " .. device,
      tostring(oa.matrix { { 1, -2.5 }, { 100, 0 / 0 } }))
    assert.equal("{ 3, -1}\ni32 [2] on " .. device, tostring(oa.matrix({ 3, -1 }, "i32")))
    assert.equal("{1.0000e-06,        inf}\nf32 [2] on " .. device, tostring(oa.matrix { 1e-6, math.huge }))
    assert.equal("{}\nf16 [0, 3] on " .. device, tostring(oa.zeros({ 0, 3 }, "f16")))
    assert.equal("{1}\nf32 [1] on " .. device .. ", needs a gradient", tostring(support.leaf { 1 }))
  end)

  it("print only the edges when large", function()
    assert.equal("{   0,    1,    2, ..., 1998, 1999, 2000}\ni32 [2001] on " .. device, tostring(oa.arange(2001)))
    local _, lines = tostring(oa.ones { 1 }:expand { 10, 2 ^ 40 }):gsub("\n", "")
    assert.equal(7, lines)
  end)

  it("map a function over their elements in row-major order", function()
    local seen, m = {}, oa.matrix { { 1, 2 }, { 3, 4 } }
    local result = oa.map(function(a, b)
      seen[#seen + 1] = a
      m:fillInPlace(0)
      return a + b
    end, m:permute { 1, 0 }, oa.matrix { 10, 20 })
    assert.same({ 1, 3, 2, 4 }, seen)
    assertValues({ { 11, 23 }, { 12, 24 } }, result)
    assert.equal(device, result:device())
  end)
end)

describe("oa.map", function()
  it("passes on the error of its function, whatever its type", function()
    local thrown = {}
    assert.equal(thrown, select(2, pcall(oa.map, function() error(thrown) end, oa.ones { 1 })))
  end)

  it("survives its operand being released", function()
    local m = oa.matrix { 1, 2 }
    assertValues({ 2, 4 }, oa.map(function(value) return value * 2, m:free() end, m))
  end)
end)

describe("a mistake", function()
  local m = oa.ones { 2, 3 }

  it("in nested arrays is refused", function()
    local cycle = {}
    cycle[1] = cycle
    assertFails(function() oa.matrix { { 1, 2 }, { 3 } } end, "matrix: the array is ragged")
    assertFails(function() oa.matrix { { 1 }, 2 } end, "matrix: the array is ragged")
    assertFails(function() oa.matrix { 1, { 2 } } end, "matrix: element 1 must be a number")
    assertFails(function() oa.matrix { [0] = 1, 2, 3 } end, "matrix: ", "got the key 0")
    assertFails(function() oa.matrix { { x = 1, y = 2 } } end, "matrix: ", "got the key '")
    assertFails(function() oa.matrix({ 256 }, "u8") end, "matrix: 256 does not fit u8")
    assertFails(function() oa.matrix({ 1 }, "float") end, "matrix: dtype must be one of")
    assertFails(function() oa.matrix(cycle) end, "matrix: ", "holds itself")
    assertFails(function() oa.matrix { { { { { { { { { 1 } } } } } } } } } end, "matrix: ", "more than 8 deep")
    assertFails(function() oa.concat(cycle) end, "concat: ", "holds itself")
  end)

  it("in a subscript is refused, and writes nothing", function()
    assertFails(function() return m[2] end, "subscript: index 2 is outside [0, 2) on axis 0")
    assertFails(function() return m[0.5] end, "an index must be an integer, a range or a matrix, got 0.5")
    assertFails(function() return m[nil] end, "got nil")
    assertFails(function() m[nil] = 0 end, "got nil")
    assertFails(function() m.name = 0 end, "got 'name'")
    assertFails(function() m[0] = oa.zeros { 2 } end, "assign: ", "[2]", "[3]")
    assertFails(function() m:at(0) end, "at: shape [2, 3] needs 2 indices, got 1")
    assertFails(function() m[0]:expand { 2, 3 }:fillDiagonal(0) end, "fillDiagonal: ", "stretched")
    assert.equal(6, m:sum():scalar())
  end)

  it("that would overflow a size is refused at once", function()
    assertFails(function() oa.zeros { 1 << 32, 1 << 32 } end, "zeros: ", "too large")
    assertFails(function() m:pad(math.maxinteger) end, "pad: ", "too large")
    assertFails(function() m[0]:diag(math.mininteger) end, "diag: ", "too large")
    assertFails(function() oa.causalMask(1 << 40) end, "causalMask: ", "too large")
    assertFails(function() oa.empty { 1 << 47 } end, "empty: out of memory")
    assertValues({}, m:diag(math.maxinteger))
    assertValues(m:toTable(), m:band(math.maxinteger, math.maxinteger))
    assert.equal(0, m:band(math.mininteger, math.mininteger):sum():scalar())
  end)

  it("names the script's line, also through the library", function()
    for _, statement in ipairs {
      "local _ = m + oa.ones { 4 }",
      "local _ = m[5]",
      "m:at(9, 9)",
      "m.shape()",
      "oa.scope(function() m:reshape { 7 } end)",
      "oa.noGrad(1)",
      "oa.nn.Sequential { oa.nn.Linear(4, 2) }(m)",
      "coroutine.wrap(function() m:backward() end)()",
    } do
      local script = assert(load("local oa, m = ...\n\n" .. statement, "@script.lua"))
      local message = assertFails(function() script(oa, m) end)
      assert.matches("^script.lua:3: ", message)
    end
  end)
end)
