-- Maps and reductions take many short rows together. Where one batch of them ends must not show in the result.
local oa = require "oa"

-- Element [i, j, k] is its own position, so a misplaced one cannot go unnoticed.
local function counting(outer, middle, inner)
  local values = {}
  for i = 1, outer * middle * inner do values[i] = i - 1 end
  return oa.matrix(values):reshape { outer, middle, inner }
end

local function tabulate(outer, middle, inner, element)
  local values = {}
  for i = 0, outer - 1 do
    for j = 0, middle - 1 do
      for k = 0, inner - 1 do values[#values + 1] = element(i, j, k) end
    end
  end
  return values
end

local function elements(x) return x:reshape({ -1 }):toTable() end

describe("short rows on the CPU", function()
  for _, shape in ipairs { { 700, 2, 3 }, { 5, 411, 7 }, { 9, 13, 127 } } do
    local outer, middle, inner = table.unpack(shape)
    local function position(i, j, k) return (i * middle + j) * inner + k end
    local name = table.concat(shape, " by ")

    it("are broadcast along each axis of " .. name, function()
      local sum = counting(outer, middle, inner) + counting(outer, middle, 1) + counting(outer, 1, inner)
      local function expected(i, j, k) return position(i, j, k) + (i * middle + j) + (i * inner + k) end
      assert.same(tabulate(outer, middle, inner, expected), elements(sum))
    end)

    it("are read from and written to a transposed view of " .. name, function()
      local target = oa.zeros { middle, outer, inner }
      target:permute({ 1, 0, 2 }):assign(counting(outer, middle, inner))
      assert.same(tabulate(middle, outer, inner, function(j, i, k) return position(i, j, k) end), elements(target))
      assert.same(tabulate(outer, middle, inner, position), elements(target:permute({ 1, 0, 2 }) * 1))
    end)

    it("are summed along and across " .. name, function()
      local x = counting(outer, middle, inner)
      local function along(i, j) return (position(i, j, 0) + position(i, j, inner - 1)) * inner / 2 end
      local function across(i, _, k) return (position(i, 0, k) + position(i, middle - 1, k)) * middle / 2 end
      assert.same(tabulate(outer, middle, 1, along), elements(x:reduceSum(2)))
      assert.same(tabulate(outer, 1, inner, across), elements(x:reduceSum(1)))
    end)
  end

  it("keep their places when one sum among them overflows on the way", function()
    local rows, expected = {}, {}
    for i = 1, 700 do rows[i], expected[i] = { i, 0, i, 0 }, 2 * i end
    rows[600], expected[600] = { 2 ^ 127, -2 ^ 127, 2 ^ 127, -2 ^ 126 }, 2 ^ 126
    assert.same(expected, elements(oa.matrix(rows):reduceSum(1)))
  end)
end)
