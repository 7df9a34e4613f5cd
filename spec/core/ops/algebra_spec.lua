-- What the operator cases cannot say of einsum, cdist, gridSample and oa.linalg: messages, costs and longer inputs.
local oa = require "oa"
local support = require "spec.core.support"

local assertClose, assertFails, linalg = support.assertClose, support.assertFails, oa.linalg

local function kernelsOf(work)
  local names = {}
  for _, row in ipairs((oa.profile(work))) do names[#names + 1] = row.kernel .. " " .. row.calls end
  table.sort(names)
  return table.concat(names, ", ")
end

describe("einsum", function()
  it("takes its operands one by one, or many in an array", function()
    local a, b = oa.matrix { { 1, 2 }, { 3, 4 } }, oa.matrix { 1, -1 }
    assertClose({ -1, -1 }, oa.einsum("ij,j", a, b))
    assertClose({ 3, -3 }, oa.einsum("i,->i", b, oa.matrix { 3 }))
    local many = {}
    for i = 1, 41 do many[i] = b end
    assertClose(b, oa.einsum(("i,"):rep(40) .. "i->i", many))
  end)

  it("names the letter and the sizes", function()
    local a = oa.zeros { 2, 3 }
    assertFails(function() oa.einsum("ij,jk", a, a) end, "einsum: 'j' has size 3 in operand 1, but 2 in operand 2")
    assertFails(function() oa.einsum("ii", a) end, "'i' is repeated in operand 1 with the sizes 2 and 3")
    assertFails(function() oa.einsum("ij, ijk ->", a, a) end, "'ijk' names 3 axes, but operand 2 has shape [2, 3]")
    assertFails(function() oa.einsum("ij,jk", a) end, "is for 2 operands, got 1")
    assertFails(function() oa.einsum("ij->k", a) end, "'k' is in the output but in no operand")
    assertFails(function() oa.einsum("i\0j", a) end, "unexpected")
  end)

  it("copies nothing that a product can read in place", function()
    local q = oa.randN { 2, 5, 3, 4 }
    for _, equation in ipairs { "bqhd,bkhd->bhqk", "abcd,ebcd->ea", "abcd,abef->cdef" } do
      assert.equal("gemm 1", kernelsOf(function() oa.einsum(equation, q, q) end), equation)
    end
  end)

  it("multiplies the cheapest pair first", function()
    local a, v = oa.randN { 200, 200 }, oa.randN { 200 }
    local bytes = 0
    for _, row in ipairs((oa.profile(oa.einsum, "ij,jk,k", a, a, v))) do bytes = bytes + row.bytes end
    assert.is_true(bytes < 2.1 * 4 * a:size(), bytes)
  end)

  it("gives new storage", function()
    local x = oa.ones { 2, 2 }
    for _, equation in ipairs { "ij->ji", "ii->i" } do oa.einsum(equation, x):fillInPlace(0) end
    assertClose(oa.ones { 2, 2 }, x)
  end)
end)

support.onEveryDevice("cdist", function()
  it("is exact for equal points, and for near ones far from the origin", function()
    local points = oa.arange(40):reshape { 40, 1 } / 64 + oa.matrix { 4096, -65536, 1e30 }
    points:requiresGrad(true)
    local distances = oa.cdist(points, points)
    assertClose(oa.zeros { 40 }, distances:diag(), 0)
    assertClose(oa.arange(40) / 64 * math.sqrt(2), distances[0], 1e-6)
    distances:diag():sum():backward()
    assertClose(oa.zeros { 40, 3 }, points:grad(), 0)
  end)

  it("sums over many coordinates and many points", function()
    local count = 2500
    assertClose({ { 50 } }, oa.cdist(oa.ones { 1, count }, oa.zeros { 1, count }))
    local origin = oa.zeros({ 1, 2 }):requiresGrad(true)
    oa.cdist(oa.matrix({ { 3, -4 } }):expand { count, 2 }, origin):mean():backward()
    assertClose({ { -0.6, 0.8 } }, origin:grad(), 1e-4)
  end)
end)

describe("linalg.lstsq", function()
  local years = oa.arange(1920, 2020):cast "f32"
  local function fit(...) return oa.linalg.lstsq(oa.stack({ ... }, 1), years / 8 - 50) end

  it("keeps the weak directions that the data determine, in a capture too", function()
    local ones = oa.onesLike(years)
    for _, found in ipairs { fit(ones, years), oa.capture(fit)(ones, years) } do
      assert.equal(2, found.rank:scalar())
      assertClose({ -50, 0.125 }, found.solution)
    end
    local curve = fit(ones, years, years ^ 2)
    assert.equal(3, curve.rank:scalar())
    assertClose({ -50, 0.125, 0 }, curve.solution)
  end)

  it("drops those that rounding made", function()
    local found = fit(oa.onesLike(years), years, years / 3)
    assert.equal(2, found.rank:scalar())
    assertClose({ -50, 0.1125, 0.0375 }, found.solution, 1e-3)
    oa.setRngSeed(1)
    local product = oa.randN({ 4, 60, 5 }):matmul(oa.randN { 4, 5, 20 })
    assert.same({ 5, 5, 5, 5 }, oa.linalg.lstsq(product, oa.randN { 60 }).rank:toTable())
  end)
end)

describe("gridSample", function()
  it("gives NaN for a NaN, and keeps an infinite pixel out of the padding", function()
    local image = oa.matrix { { { { math.huge, 2 }, { 3, 4 } } } }
    local grid = oa.matrix { { { { 0 / 0, 0 }, { 1e30, 0 }, { 0, -math.huge }, { -3, -3 } } } }
    for _, mode in ipairs { "bilinear", "nearest" } do
      assertClose({ { { { 0 / 0, 0, 0, 0 } } } }, image:gridSample(grid, mode))
    end
  end)
end)

describe("oa.linalg", function()
  if not support.hasLapack() then
    it("is refused without OpenBLAS", function()
      for name, op in pairs(linalg) do
        local b = (name == "solve" or name == "lstsq") and oa.eye(2) or nil
        assertFails(function() op(oa.eye(2), b) end, "linalg." .. name .. ": this build has no LAPACK")
      end
    end)
    return
  end

  local function definite(side, dtype)
    local x = oa.randN({ side, 2 * side }):cast(dtype)
    return x:matMulNt(x) / side
  end

  it("says which matrix is bad, eagerly and in a replay", function()
    local good = oa.eye(2):expand({ 2, 2, 2 }):copy()
    for name, bad in pairs {
      inv = { { { 1, 2 }, { 2, 4 } }, "is singular: pivot 1 is 0" },
      cholesky = { { { 1, 2 }, { 2, 1 } }, "is not positive definite: its leading minor of order 2" },
      svd = { { { 1, 0 / 0 }, { 0, 1 } }, "holds a NaN or an infinity, in column 1" },
    } do
      local spoiled = oa.stack({ oa.eye(2), oa.matrix(bad[1]) }, 0)
      for _, call in ipairs { linalg[name], oa.capture(function(a) return linalg[name](a) end) } do
        for _ = 1, 3 do call(good) end
        assertFails(function() call(spoiled) end, "linalg." .. name .. ": matrix 1 of a " .. bad[2])
        call(good)
      end
    end
  end)

  it("refuses a gradient that it would lose, and a matrix beyond LAPACK's counts", function()
    local a = oa.eye(2):requiresGrad(true)
    for _, name in ipairs { "qr", "svd", "eigh" } do
      assertFails(function() linalg[name](a) end, "linalg." .. name .. ": a needs a gradient")
    end
    assertFails(function() linalg.lstsq(oa.eye(2), a) end, "linalg.lstsq: b needs a gradient")
    assertFails(function() linalg.inv(oa.ones({ 1 }):expand { 20000, 20000 }) end, "20000 by 20000", "limit")
    assertFails(function() linalg.svd(oa.ones { 20000, 1 }) end, "20000 by 20000", "limit")
  end)

  it("keeps a determinant and its gradient in range on the way", function()
    local a = oa.matrix({ 1e30, 1e30, 1e-30, 1e-30 }):diag():requiresGrad(true)
    assertClose({ 1 }, linalg.det(a))
    a = oa.matrix({ 1e20, 1e-20, 0 }):diag():requiresGrad(true)
    linalg.det(a):backward()
    assertClose(oa.matrix({ 0, 0, 1 }):diag(), a:grad())
  end)

  it("divides by a subnormal pivot, and refuses one that overflows", function()
    for _, side in ipairs { 2, 12 } do
      local a = oa.eye(side)
      a[{ { 0, 2 }, { 0, 2 } }] = oa.matrix { { 2 ^ -130, 2 ^ 120 }, { 2 ^ -131, 2 ^ 120 } }
      assertClose({ 0.5 }, linalg.det(a) * 2 ^ 10)
    end
    assertFails(function() linalg.inv(oa.matrix { { 3e38, 3e38 }, { -3e38, 3e38 } }) end, "overflows at pivot 1")
  end)

  it("has third derivatives, but no second one at a singular determinant", function()
    local function derivative(y, x) return oa.grad(y:sum(), { x }, { createGraph = true })[1] end
    local t = oa.matrix({ 1 }, "f64"):requiresGrad(true)
    local a = oa.eye(3, 3, "f64") * t
    local b = oa.ones({ 3 }, "f64")
    -- Summed, these are t^3, 3 / t, 3 sqrt(t) and 3 / t.
    for y, third in pairs {
      [linalg.det(a)] = 6, [linalg.inv(a)] = -18, [linalg.cholesky(a)] = 9 / 8, [linalg.solve(a, b)] = -18,
    } do
      assertClose({ third }, derivative(derivative(derivative(y, t), t), t), 1e-12)
    end
    local singular = oa.ones({ 2, 2 }):requiresGrad(true)
    assertFails(function() derivative(derivative(linalg.det(singular), singular), singular) end, "det: ", "singular")
  end)

  it("is right for matrices that it cuts into panels and pieces", function()
    for dtype, tolerance in pairs { f32 = 1e-3, f64 = 1e-11 } do
      local side = 331
      local function assertSame(expected, got) assertClose({ 0 }, (got - expected):abs():max(), tolerance) end
      local a, square = definite(side, dtype), oa.randN({ side, side }):cast(dtype)
      local shuffled = a:flip(0)
      assertSame(square, shuffled:matmul(linalg.solve(shuffled, square)))
      local l, e, s = linalg.cholesky(a), linalg.eigh(a), linalg.svd(square)
      assertSame(a, l:matMulNt(l))
      assertSame(a, (e.eigenvectors * e.eigenvalues):matMulNt(e.eigenvectors))
      assertSame(square, (s.U * s.S):matmul(s.Vh))
    end
  end)

  it("pauses inside LAPACK, while others use it", function()
    local a, other = definite(200, "f32"), definite(150, "f32")
    local step = oa.capture(function(x) return linalg.eigh(x).eigenvectors end)
    local expected, slices = step(a), 0
    step:start(a)
    local finished, vectors
    repeat
      finished, vectors = step:resume(1e-6)
      slices = slices + 1
      linalg.inv(other)
    until finished
    assert.is_true(slices > 3 and vectors:copyToHost() == expected:copyToHost(), slices)
  end)

  it("gives the same on several threads as on one", function()
    local batch, threads = oa.randN { 24, 70, 70 }, oa.threads()
    finally(function() oa.setThreads(threads) end)
    local function answers(count)
      oa.setThreads(count)
      return linalg.inv(batch):copyToHost() .. linalg.eigh(batch).eigenvectors:copyToHost()
    end
    assert.is_true(answers(1) == answers(4))
  end)
end)
