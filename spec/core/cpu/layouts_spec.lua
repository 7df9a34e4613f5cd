-- The general kernels choose their loops by the shapes, strides and dtypes. Each loop is held against plain Lua here,
-- at sizes that end within a vector, a tile and a range.
local oa = require "oa"

local function elements(x) return x:reshape({ -1 }):toTable() end

-- Each element is its own position, less a multiple of `below`.
local function counting(shape, dtype, below)
  local count = 1
  for _, size in ipairs(shape) do count = count * size end
  local values = {}
  for i = 1, count do values[i] = (i - 1) % (below or count) end
  return oa.matrix(values):cast(dtype or "f32"):reshape(shape)
end

local function tabulate(rows, columns, element)
  local values = {}
  for r = 0, rows - 1 do
    for c = 0, columns - 1 do values[#values + 1] = element(r, c) end
  end
  return values
end

-- Equal but for `tolerance`, and with NaN equal to NaN.
local function assertAgree(expected, got, tolerance, what)
  assert.equal(#expected, #got, what)
  for i, value in ipairs(expected) do
    local agrees = value == got[i] or (value ~= value and got[i] ~= got[i]) or math.abs(value - got[i]) <= tolerance
    if not agrees then error(("%s: element %d is %.9g, not %.9g"):format(what, i - 1, got[i], value)) end
  end
end

-- `x` is [outer, length, inner]. Gives f(row) for each row along the middle axis, in order.
local function eachRow(x, f)
  local values, results, outer, length, inner = elements(x), {}, table.unpack(x:shape())
  for o = 0, outer - 1 do
    for c = 1, inner do
      local row = {}
      for p = 1, length do row[p] = values[(o * length + p - 1) * inner + c] end
      results[#results + 1] = f(row)
    end
  end
  return results
end

-- The same for an `f` that gives a row, with the results laid out as `x` is.
local function mapRows(x, f)
  local rows, outer, length, inner = eachRow(x, f), table.unpack(x:shape())
  return tabulate(outer * length, inner, function(r, c) return rows[r // length * inner + c + 1][r % length + 1] end)
end

describe("the CPU's maps", function()
  for _, dtype in ipairs { "f32", "f64", "f16", "i32", "i64", "u8" } do
    it("transpose, stretch, slice and reverse " .. dtype, function()
      for _, shape in ipairs { { 2, 701 }, { 3, 701 }, { 701, 2 }, { 701, 3 }, { 5, 7 }, { 37, 69 }, { 4, 300 } } do
        local rows, columns = table.unpack(shape)
        local x, name = counting(shape, dtype, 113), rows .. " by " .. columns
        local function at(r, c) return (r * columns + c) % 113 end
        local function check(view, element)
          assertAgree(tabulate(view:size(0), view:size(1), element), elements(view + view), 0, name)
        end
        check(x:permute { 1, 0 }, function(c, r) return 2 * at(r, c) end)
        check(x:flip(1), function(r, c) return 2 * at(r, columns - 1 - c) end)
        check(x[{ {}, { 1 } }], function(r, c) return 2 * at(r, c + 1) end)
        check(x[{ {}, { nil, nil, 2 } }], function(r, c) return 2 * at(r, 2 * c) end)
        check(x[{ {}, { 1, 2 } }]:expand(shape), function(r) return 2 * at(r, 1) end)
        check(counting({ rows, 1 }, dtype, 113):expand(shape), function(r) return 2 * (r % 113) end)
        check(x[{ { 1, 2 } }]:expand(shape), function(_, c) return 2 * at(1, c) end)

        local target = oa.zeros({ columns, 2 * rows }, dtype)
        target[{ {}, { nil, nil, 2 } }]:assign(x:permute { 1, 0 })
        local function written(c, r) return r % 2 == 0 and at(r // 2, c) or 0 end
        assertAgree(tabulate(columns, 2 * rows, written), elements(target), 0, name)
      end
    end)
  end

  it("transpose axes that are not neighbours, in several ranges", function()
    local function expected(row, i) return (i * 5 + row % 5) * 67 + row // 5 end
    assertAgree(tabulate(67 * 5, 45, expected), elements(counting({ 45, 5, 67 }):transpose(0, 2)), 0, "transposed")
  end)

  it("transpose and stretch many tiny matrices", function()
    local x = counting { 301, 3, 2 }
    local function swapped(n, i) return n * 6 + i % 3 * 2 + i // 3 end
    assertAgree(tabulate(301, 6, swapped), elements(x:transpose(1, 2)), 0, "transposed")
    local function less(_, i) return i // 2 * 2 end
    assertAgree(tabulate(301, 6, less), elements(x - x[{ {}, { 0, 1 } }]), 0, "less the first row")
  end)

  it("wrap bytes, and compare them with numbers", function()
    local x = counting({ 9001 }, "u8", 251)
    assertAgree(tabulate(9001, 1, function(i) return i % 251 * 3 % 256 end), elements(x * 3), 0, "tripled")
    assert.same(x:cast("f32"):ge(200):toTable(), x:ge(200):toTable())
  end)

  it("divide as Lua does, beside a zero divisor too", function()
    oa.setRngSeed(1)
    local a, b = oa.randInt(-0x80000000, 0x80000000, { 1003 }), oa.randInt(-50, 50, { 1003 }) * 2 + 1
    b[1000] = 0
    for _, pair in ipairs { { a, b }, { (a // 4096):cast "f32" / 8, b / 4 } } do
      local xs, ys = pair[1]:toTable(), pair[2]:toTable()
      local quotients, rests = (pair[1] // pair[2]):toTable(), (pair[1] % pair[2]):toTable()
      for i = 1, 1000 do
        assert(quotients[i] == xs[i] // ys[i] and rests[i] == xs[i] % ys[i], xs[i] .. " by " .. ys[i])
      end
    end
  end)

  it("give no quotient of -0", function()
    assert.equal(math.huge, (1 / (oa.full({ 33 }, -0.0) // 3)):min():scalar())
  end)

  it("read any byte but 0 of a mask as true", function()
    local a = oa.fromBytes(("\0\0\1\2\255"):rep(21), { 105 }, "bool")
    local b = oa.fromBytes(("\0\4\0\1\128"):rep(21), { 105 }, "bool")
    local function check(mask, bytes) assert.equal(bytes:rep(21), mask:copyToHost()) end
    check(a & b, "\0\0\0\1\1")
    check(a ~ b, "\0\1\1\0\0")
    check(a:lt(b), "\0\1\0\0\0")
    check(~a, "\1\1\0\0\0")
  end)

  it("saturate a whole vector of floats in a cast to i32", function()
    local x = oa.matrix({ 2 ^ 31, 2 ^ 31 - 128, -2 ^ 31, -2 ^ 40, 0 / 0, math.huge, -1.9 }):tile { 9 }
    local expected = { 0x7fffffff, 0x7fffff80, -0x80000000, -0x80000000, 0, 0x7fffffff, -1 }
    assert.same(tabulate(9, 7, function(_, c) return expected[c + 1] end), x:cast("i32"):toTable())
  end)

  it("saturate a cast to integers after many floats that fit", function()
    local x = oa.concat { counting { 70 } - 35.5, oa.matrix { -2 ^ 31, 2 ^ 40, 0 / 0 }, oa.ones { 30 } }
    for dtype, large in pairs { i32 = 0x7fffffff, i64 = 1 << 40 } do
      local others = { [70] = -0x80000000, [71] = large, [72] = 0 }
      local function expected(i) return others[i] or i > 72 and 1 or i < 36 and i - 35 or i - 36 end
      assert.same(tabulate(103, 1, expected), x:cast(dtype):toTable())
    end
  end)

  it("clamp, and replace what is not finite, in whole vectors", function()
    local nan, huge = 0 / 0, math.huge
    local x = oa.matrix({ -huge, -3, 0.5, 3, huge, nan, -1 }):tile { 5 }
    local function check(got, expected)
      assertAgree(tabulate(5, 7, function(_, c) return expected[c + 1] end), elements(got), 0, "replaced")
    end
    check(x:clamp(-2, 2), { -2, -2, 0.5, 2, 2, nan, -1 })
    check(x:clamp(2, -2), { -2, -2, -2, -2, -2, nan, -2 })
    check(oa.zeros({ 35 }):clamp(x, 1), { 0, 0, 0.5, 1, 1, nan, 0 })
    check(oa.zeros({ 35 }):clamp(-1, x), { -huge, -3, 0, 0, 0, nan, -1 })
    check(x:cast("i64"):clamp(-2, 2), { -2, -2, 0, 2, 2, 0, -1 })
    check(x:nanToNum(7, 8, -8), { -8, -3, 0.5, 3, 8, 7, -1 })
    check(x:nanToNum(7, -8, -9), { -9, -3, 0.5, 3, -8, 7, -1 })
  end)

  it("do arithmetic with one element for each run, on either side and in place", function()
    local operators = { add = "+", sub = "-", mul = "*", div = "/" }
    local x, columns = counting({ 9, 61, 39 }, "f32", 113)[{ {}, {}, { 1, -1 } }] + 1, counting { 61, 1 } + 1
    for name, operator in pairs(operators) do
      local f = load("local a, b = ... return a " .. operator .. " b")
      local function check(got, element) assertAgree(tabulate(9 * 61, 37, element), elements(got), 1e-5, name) end
      local function at(r, c) return (r * 39 + c + 1) % 113 + 1 end
      check(f(x, columns), function(r, c) return f(at(r, c), r % 61 + 1) end)
      check(f(columns, x), function(r, c) return f(r % 61 + 1, at(r, c)) end)
      check(f(x:flip(0):copy():flip(0), columns), function(r, c) return f(at(r, c), r % 61 + 1) end)
    end
    local sums = x + columns
    x:addInPlace(columns)
    assert.equal(sums:copyToHost(), x:copyToHost())
  end)

  it("give powers and their gradients that do not depend on a negative base beside them", function()
    local function outcomes(bases)
      local leaves = { bases:requiresGrad(true), (counting(bases:shape()) / 8 - 5):requiresGrad(true) }
      local y = leaves[1] ^ leaves[2]
      return oa.stack({ y, table.unpack(oa.grad(y:sum(), leaves)) })[{ {}, { 1 } }]:toTable()
    end
    for _, bases in ipairs { oa.linspace(0.1, 9, 77), oa.full({ 77 }, 2.5) } do
      assert.same(outcomes(oa.concat { oa.matrix { -1 }, bases[{ { 1 } }] }), outcomes(bases))
    end
  end)

  it("give the tanh of f64 to a few units in the last place", function()
    local x = oa.concat { oa.linspace(-45, -1, 400, true, "f64"):exp2(), oa.linspace(0.01, 25, 3001, true, "f64") }
    local grown = (2 * x):expm1()
    assert.is_true((x:tanh() / (grown / (grown + 2)) - 1):abs():max():scalar() <= 3 * 2 ^ -52)
    assert.same((-x:tanh()):toTable(), (-x):tanh():toTable())
    local special = oa.matrix({ -0.0, 2 ^ -1060, 1e308, -math.huge, 0 / 0 }, "f64"):tanh():toTable()
    assertAgree({ 0, 2 ^ -1060, 1, -1, 0 / 0 }, special, 0, "tanh")
    assert.equal(-math.huge, 1 / special[1])
  end)

  it("keep the signs and the special cases of C's pow", function()
    local bases = { 0.0, -0.0, math.huge, -math.huge, 0 / 0, -4, 4, -1 }
    for _, dtype in ipairs { "f32", "f64" } do
      for _, exponent in ipairs { -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 3, 4, 7 } do
        for i, got in ipairs(oa.matrix(bases, dtype):pow(exponent):toTable()) do
          local expected = bases[i] ^ exponent
          assertAgree({ expected, 1 / expected }, { got, 1 / got }, 0, bases[i] .. " ^ " .. exponent)
        end
      end
    end
  end)

  it("give a sine that does not depend on a huge angle beside it", function()
    local x = oa.linspace(-50, 50, 301)
    local beside = oa.concat { oa.matrix { 1e20 }, x }
    for _, f in ipairs { oa.sin, oa.cos, oa.tan } do assert.same(f(x):toTable(), f(beside)[{ { 1 } }]:toTable()) end
    assert.equal(-math.huge, 1 / oa.matrix({ -0.0 }):sin():scalar())
  end)
end)

-- Rows that are turned, run along, laid in strands and run across; the last three are cut into pieces.
local SLABS = {
  { 1031, 3, 1 }, { 70, 5, 3 }, { 67, 33, 1 }, { 2, 1100, 1 }, { 3, 71, 3 }, { 2, 11, 531 }, { 2, 50, 3 },
  { 1, 33001, 1 }, { 1, 11003, 3 }, { 1, 901, 37 },
}

describe("the CPU's reductions", function()
  local function extremeAt(row, sign)
    local best = 1
    for p, value in ipairs(row) do
      if value ~= value then return p end
      if sign * value > sign * row[best] then best = p end
    end
    return best
  end

  for _, shape in ipairs(SLABS) do
    it("take the first extreme, and the sum, of " .. table.concat(shape, " by "), function()
      oa.setRngSeed(1)
      local whole = oa.randInt(0, math.min(shape[2], 250), shape)
      local holed = whole:cast("f32"):maskedFill(oa.rand(shape):lt(0.7 / shape[2]), 0 / 0)
      for _, x in ipairs { whole:cast "f32", whole, whole:cast "u8", whole:cast "i64", holed } do
        local found = eachRow(x, function(row)
          local sum, top, bottom = 0, extremeAt(row, 1), extremeAt(row, -1)
          for _, value in ipairs(row) do sum = sum + value end
          return {
            reduceSum = sum, reduceMax = row[top], reduceMin = row[bottom],
            argMaxAlong = top - 1, argMinAlong = bottom - 1,
          }
        end)
        for name in pairs(found[1]) do
          local expected = tabulate(#found, 1, function(r) return found[r + 1][name] end)
          assertAgree(expected, elements(oa[name](x, 1)), 0, name .. " of " .. x:dtype())
        end
      end
    end)
  end

  it("find the first of infinite extremes, multiply, and add squares", function()
    for _, shape in ipairs(SLABS) do
      local lowest, signs = oa.full(shape, -math.huge), 1 - 2 * counting(shape, "f32", 7):equal(0)
      assert.equal(0, (lowest:argMaxAlong(1) + lowest:argMinAlong(1)):max():scalar())
      assert.same(elements(1 - 2 * (signs:lt(0):reduceSum(1) % 2)), elements(signs:reduceProd(1)))
      assert.near(math.sqrt(shape[2]), signs:norm(1):min():scalar(), 1e-4)
    end
  end)

  it("reduce slices, and reversed and stretched rows, as they do their copies", function()
    for _, shape in ipairs { { 301, 5 }, { 9, 77 }, { 3, 1103 }, { 4, 90, 3 } } do
      local x = counting(shape, "f32", 31)
      x[{ 1, { 1, 4 } }] = oa.matrix({ 2 ^ 127, 2 ^ 127, -2 ^ 127 }):reshape(#shape == 2 and { 3 } or { 3, 1 })
      for _, view in ipairs { x[{ {}, { 1, -1 } }], x:flip(0), x[{ { 1, 2 } }]:expand(shape) } do
        for _, op in ipairs { oa.reduceSum, oa.reduceMin, oa.argMaxAlong, oa.norm } do
          assert.same(op(view:copy(), 1):toTable(), op(view, 1):toTable())
        end
      end
    end
  end)

  it("reduce a permuted view as they do its copy", function()
    local view = counting({ 5, 7, 9 }, "f32", 31):permute { 2, 0, 1 }
    for _, axes in ipairs { { 0 }, { 1 }, { 2 }, { 0, 2 }, { 0, 1, 2 } } do
      assert.same(view:copy():reduceSum(axes):toTable(), view:reduceSum(axes):toTable())
    end
    assert.same(view:copy():argMaxAlong(0):toTable(), view:argMaxAlong(0):toTable())
    assert.equal(view:copy():argmax(), view:argmax())
  end)
end)

describe("the CPU's norms", function()
  it("need no square to fit f32", function()
    for _, shape in ipairs { { 70, 4, 3 }, { 5, 121, 1 }, { 2, 9, 37 } } do
      for _, size in ipairs { 2 ^ 100, 2 ^ -100 } do
        local sizes = counting({ shape[1], 1, shape[3] }) + 1
        assert.same(elements(sizes * math.sqrt(shape[2])), elements((sizes:expand(shape) * size):norm(1) / size))
      end
    end
  end)
end)

describe("the CPU's scans and orders", function()
  local shapes = { { 531, 3, 1 }, { 35, 64, 1 }, { 33, 70, 1 }, { 11, 50, 3 }, { 2, 5, 261 }, { 2, 17001, 2 } }
  for _, shape in ipairs(shapes) do
    it("run along " .. table.concat(shape, " by "), function()
      oa.setRngSeed(1)
      local x = oa.randInt(0, 40, shape):cast("f32"):requiresGrad(true)
      local function running(first, last, step)
        return mapRows(x, function(row)
          for p = first + step, last, step do row[p] = row[p] + row[p - step] end
          return row
        end)
      end
      local sums = running(1, shape[2], 1)
      assertAgree(sums, elements(x:cumsum(1)), 0, "cumsum")
      assertAgree(sums, elements(x:detach():cast("u8"):cumsum(1)), 0, "cumsum of bytes")
      assertAgree(sums, elements(x:detach():cast("i64"):cumsum(1)), 0, "cumsum of i64")
      local gradient = oa.grad((x:cumsum(1) * x:detach()):sum(), { x })[1]
      assertAgree(running(shape[2], 1, -1), elements(gradient), 0, "reversed")
      if shape[2] > 100 then return end
      local order = oa.matrix(mapRows(x, function(row)
        local positions = tabulate(#row, 1, function(p) return p end)
        table.sort(positions, function(p, q) return row[p + 1] > row[q + 1] or row[p + 1] == row[q + 1] and p < q end)
        return positions
      end)):reshape(shape)
      assertAgree(elements(order), elements(x:argsort(1, true)), 0, "argsort")
      assertAgree(elements(order[{ {}, { 0, 2 } }]), elements(x:topK(2, 1).indices), 0, "topK")
      assertAgree(elements(order[{ {}, (shape[2] - 1) // 2 }]), elements((-x):median(1).indices), 0, "median")
    end)
  end
end)

describe("the CPU's softmax and cross-entropy", function()
  local function logarithms(row)
    local top, total, result = math.max(table.unpack(row)), 0, {}
    for _, value in ipairs(row) do total = total + math.exp(value - top) end
    for p, value in ipairs(row) do result[p] = value - top - math.log(total) end
    return result
  end

  for _, shape in ipairs { { 1031, 3, 1 }, { 83, 23, 1 }, { 37, 65, 1 }, { 3, 7, 301 }, { 2, 131, 21 }, { 9, 5, 3 } } do
    it("agree with their definitions along " .. table.concat(shape, " by "), function()
      oa.setRngSeed(1)
      local x, dy = (oa.randN(shape) * 4):round():requiresGrad(true), oa.randN(shape) -- with ties
      local logs = oa.matrix(mapRows(x, logarithms), "f64"):reshape(shape)
      local chances, labels = logs:exp(), oa.randInt(0, shape[2], { shape[1], shape[3] })
      local target = labels:oneHot(shape[2]):permute({ 0, 2, 1 }):cast "f32" * labels:ne(1):unsqueeze(1)
      local function check(name, y, seed, value, slope)
        assertAgree(elements(value), elements(y), 1e-5, name)
        assertAgree(elements(slope), elements(oa.grad((y * seed):sum(), { x })[1]), 1e-5, name .. "'s gradient")
      end
      check("softmax", x:softmax(1), dy, chances, chances * (dy - (dy * chances):sum(1)))
      check("logSoftmax", x:logSoftmax(1), dy, logs, dy - chances * dy:sum(1))
      local losses = oa.crossEntropy(x, labels, { axis = 1, ignoreIndex = 1, reduction = "none" })
      check("crossEntropy", losses, 1, -(logs * target):sum(1), chances * target:sum(1) - target)
    end)
  end

  for _, shape in ipairs { { 9, 4, 1 }, { 9, 64, 1 }, { 1, 4, 9 } } do
    it("keep extreme rows of " .. table.concat(shape, " by ") .. " from their neighbours", function()
      local function rows(m) return m:permute({ 0, 2, 1 }):reshape { 9, shape[2] } end
      local function laidOut(m) return m:reshape({ shape[1], shape[3], shape[2] }):permute({ 0, 2, 1 }):copy() end
      local x, dy = oa.zeros { 9, shape[2] }, oa.ones { 9, shape[2] }
      x[1], x[{ 2, 1 }], x[{ 3, { 1 } }], dy[4] = -math.huge, 0 / 0, -30, 2 ^ 127
      local leaf = laidOut(x):requiresGrad(true)
      local y = leaf:logSoftmax(1)
      y:backward(laidOut(dy))
      local flawed = { 0, 1, 1, 0, 0, 0, 0, 0, 0 }
      for _, m in ipairs { y, leaf:softmax(1), leaf:grad() } do
        assert.same(flawed, elements((~rows(m):isFinite()):any(1)))
      end
      assert.near(1, rows(y):at(3, 0) / ((1 - shape[2]) * math.exp(-30)), 1e-5)
      assert.near(0, rows(leaf:grad()):at(4, 0) / 2 ^ 127, 1e-5)
    end)
  end
end)

describe("the CPU's gather and scatter", function()
  for _, shape in ipairs { { 1500, 3, 1 }, { 3, 701, 3 }, { 2, 7, 531 } } do
    it("move single elements and whole runs of " .. table.concat(shape, " by "), function()
      oa.setRngSeed(1)
      local outer, length, inner = table.unpack(shape)
      for _, dtypes in ipairs { { "f32", "i32" }, { "f16", "i64" }, { "i32", "i32" } } do
        for _, width in ipairs { 1, inner } do
          local x, indices = counting(shape, dtypes[1], 13), oa.randInt(0, length, { outer, length, width })
          indices = indices:cast(dtypes[2]):expand(shape)
          local picks, number = eachRow(indices, function(row) return row end), 0
          local function moved(step)
            return mapRows(x, function(row)
              local result = {}
              number = number % #picks + 1
              for p in ipairs(row) do result[p] = 0 end
              for k, index in ipairs(picks[number]) do step(result, row, k, index + 1) end
              return result
            end)
          end
          local gathered = moved(function(result, row, k, at) result[k] = row[at] end)
          local added = moved(function(result, row, k, at) result[at] = result[at] + row[k] end)
          assertAgree(gathered, elements(x:gatherAlong(indices, 1)), 0, "gathered")
          assertAgree(added, elements(x:zerosLike():scatterAlong(indices, x, 1, "add")), 0, "added")
        end
      end
    end)
  end
end)
