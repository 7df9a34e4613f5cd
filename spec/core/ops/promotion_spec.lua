-- Masks and promotion as a script meets them. spec/conformance/cases/promotion.lua has PyTorch's dtype for each op.
local oa = require "oa"
local support = require "spec.core.support"

local assertFails, assertClose = support.assertFails, support.assertClose

local function assertMatrix(dtype, values, m)
  assert.equal(dtype, m:dtype())
  assertClose(values, m)
end

support.onEveryDevice("a mask", function()
  local v, positive
  before_each(function()
    v = oa.matrix { 3, -1, 2, -5 }
    positive = v:gt(0)
  end)

  it("never wraps", function()
    assertMatrix("i32", { 1, -1, 1, -1 }, positive * 2 - 1)
    assertMatrix("i32", { 1, -1, 1, -1 }, positive - v:lt(0))
    assertMatrix("i32", { -1, 0, -1, 0 }, -positive)
    assertMatrix("i32", { 300, 0, 300, 0 }, positive * 300)
    assertMatrix("f32", { 3, 0, 2, 0 }, v * positive)
    assertMatrix("i32", { 600 }, positive:expand({ 300, 4 }):sum())
    assertMatrix("f32", { 0.5 }, positive:mean())
  end)

  it("is never read as positions", function()
    local rows = oa.eye(4)
    for name, args in pairs {
      gather = { v, positive }, gatherLastDim = { v, positive }, gatherAlong = { v, positive, 0 },
      scatterAlong = { v, positive, 0, 0 }, scatterAddRows = { v, positive, 4 }, oneHot = { positive, 2 },
      crossEntropy = { rows, positive }, scatterRows = { v, v, positive, oa.ones({ 1 }, "i32") },
    } do
      assertFails(function() oa[name](table.unpack(args)) end, name .. ": ", "a mask holds no positions")
    end
    assertFails(function() oa.nn.Embedding(4, 2)(positive) end, "bool")
    assert.same({ v:at(0), v:at(2) }, v[positive]:toTable())
  end)

  it("combines by &, | and ~", function()
    local large = v:abs():gt(2)
    assertMatrix("bool", { 1, 0, 0, 0 }, positive & large)
    assertMatrix("bool", { 1, 0, 1, 1 }, positive | large)
    assertMatrix("bool", { 0, 0, 1, 1 }, positive ~ large)
    assertMatrix("bool", { 0, 1, 0, 1 }, ~positive)
  end)

  it("refuses to count in one bit", function()
    assertFails(function() return positive + positive end, "add: ", "a | b", 'a:cast "i32" + b')
    assertFails(function() positive:addInPlace(positive) end, "addInPlace: ")
    assertFails(function() positive:subInPlace(1) end, "subInPlace: ", "i32")
    assertFails(function() positive:mulInPlace(2) end, "mulInPlace: ", "2 does not fit bool")
    assertFails(function() positive:matmul(positive) end, "matmul: ", "cannot count")
    assertFails(function() positive:scatterAlong(oa.zeros({ 2 }, "i32"), 1, 0, "add") end, "cannot count")
    assertMatrix("bool", { 1, 0, 1, 0 }, positive)
  end)

  it("takes true and false, and reads as 1 and 0", function()
    local mask = oa.matrix { { true, false }, { false, false } }
    mask[{ 1, 1 }] = true
    assert.equal("bool", mask:dtype())
    assert.same({ { 1, 0 }, { 0, 1 } }, mask:toTable())
    assertFails(function() return v + true end, "add: ", "true fits only bool")
    assertFails(function() oa.matrix({ 2 }, "bool") end, "2 does not fit bool")
  end)

  it("reads any byte but 0 as true", function()
    local mask = oa.fromBytes("\0\1\2\255", { 4 }, "bool")
    assertMatrix("bool", { 0, 1, 1, 1 }, mask)
    assertMatrix("bool", { 1, 0, 0, 0 }, ~mask)
    assertMatrix("i32", { 3 }, mask:sum())
  end)

  it("stays a mask in a file", function()
    for _, name in ipairs { "/mask.safetensors", "/mask.npz" } do
      local path = support.temporaryFolder() .. name
      oa.save(path, { mask = positive })
      assertMatrix("bool", { 1, 0, 1, 0 }, oa.load(path).mask)
    end
  end)
end)

support.onEveryDevice("promotion", function()
  it("makes integers f32 beside a Lua float", function()
    assertMatrix("f32", { 0, 0.1, 0.2 }, oa.arange(3) * 0.1)
    assertMatrix("f32", { 400 }, oa.matrix({ 200 }, "u8") * 2.0)
    assertMatrix("f32", { 0, 0.5, 1 }, oa.arange(3) / 2)
    assertMatrix("i32", { 0, 1 }, oa.matrix({ 256, 257 }, "i32") & 2 ^ 8 - 1)
  end)

  it("leaves a comparison of integers with a number exact", function()
    local large = oa.matrix({ 16777216, 16777217 }, "i32")
    assertMatrix("bool", { 0, 1 }, large:eq(16777217.0))
    assertMatrix("bool", { 0, 1 }, large:gt(16777216.5))
    assertMatrix("bool", { 1 }, oa.matrix({ 255 }, "u8"):gt(-1))
  end)

  it("gives each operand a gradient in its own dtype", function()
    local half, single = support.leaf({ 2, 3 }, "f16"), support.leaf { 5 }
    oa.concat({ half * single * oa.arange(1, 3), half }):sum():backward()
    assertMatrix("f16", { 6, 11 }, half:grad())
    assertMatrix("f32", { 8 }, single:grad())
  end)

  it("writes in place only what the target's kind holds", function()
    local floats, integers = oa.zeros({ 2 }, "f16"), oa.zeros({ 2 }, "u8")
    floats:addInPlace(oa.arange(2))
    floats[0] = oa.matrix { 0.5 }
    integers:addInPlace(floats:gt(0.75))
    assertFails(function() integers:addInPlace(floats) end, "addInPlace: ", "does not fit u8")
    assertFails(function() integers:assign(oa.arange(2)) end, "assign: ", "does not fit u8")
    assertFails(function() integers:divInPlace(2) end, "divInPlace: ", "f32")
    assertMatrix("f16", { 0.5, 1 }, floats)
    assertMatrix("u8", { 0, 1 }, integers)
  end)
end)

describe("a half that equals a clamp's bound", function()
  it("keeps its gradient, though the bound has more digits", function()
    for op, bound in pairs { clampMin = 0.1, clampMax = 0.3 } do
      local x = oa.matrix({ bound }, "f16"):requiresGrad(true)
      oa[op](x, bound):sum():backward()
      assert.same({ 1 }, x:grad():toTable())
    end
  end)
end)
