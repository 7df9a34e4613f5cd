-- Checks every way in which the CPU cuts and computes a product. It needs no busted, and so also runs under emulation.
local oa = require "oa"

local SHAPES = { -- batch, m, n, k
  ["ragged tiles"] = { 1, 29, 43, 19 },
  ["one column"] = { 1, 50, 1, 70 },
  ["no depth"] = { 1, 5, 9, 0 },
  ["a batch"] = { 5, 37, 71, 33 },
  ["one row"] = { 1, 1, 1031, 515 },
  ["one deep row"] = { 1, 1, 13, 9001 },
  ["three rows"] = { 1, 3, 301, 77 },
  ["tiny matrices"] = { 37, 3, 2, 5 },
  ["the largest tiny matrix"] = { 1, 8, 8, 8 },
  ["narrow"] = { 2, 701, 2, 301 },
  ["narrow and shallow"] = { 1, 37, 4, 61 },
  ["a narrow rest"] = { 1, 67, 81, 131 },
  ["tiles of dot products"] = { 1, 13, 251, 269 },
  ["passes over the depth"] = { 1, 61, 701, 601 },
  ["many pieces"] = { 2, 263, 301, 259 },
  ["wide and shallow"] = { 1, 101, 4201, 45 },
  ["parts of the depth"] = { 1, 45, 35, 1037 },
  ["parts of the depth, in passes"] = { 1, 51, 3, 20011 },
}

local function wholeNumbers(shape) return (oa.rand(shape) * 7):floor() - 3 end

local function operand(random, batch, rows, columns, transposed)
  return transposed and random { batch, columns, rows }:permute { 0, 2, 1 } or random { batch, rows, columns }
end

-- m [B, rows, columns] times v [B, 1, columns] as [B, 1, rows], without the product's kernel.
local function apply(m, v) return (m:cast("f64") * v):reduceSum(2):reshape { m:size(0), 1, m:size(1) } end

-- Products of small whole numbers are exact, so (a b) v must equal a (b v) for a random v.
local function checkValues(name, a, b, c)
  local y = oa.gemm(a, b, c, 2, -3)
  local v = (oa.rand { y:size(0), 1, y:size(2) } * 1000 + 1):floor():cast("f64")
  local expected = apply(a, apply(b, v)) * 2 - apply(oa.zeros(y:shape()) + c, v) * 3
  assert((apply(y, v) - expected):abs():max():scalar() == 0, name .. ": wrong values")
end

local function checkThreads(name, a, b, c)
  local function resultOn(threads)
    oa.setThreads(threads)
    return oa.gemm(a, b, c, 0.7, 0.3):copyToHost()
  end
  assert(resultOn(1) == resultOn(5), name .. ": depends on the threads")
end

---Leaves the number of threads changed.
return function()
  oa.setRngSeed(1)
  for name, shape in pairs(SHAPES) do
    local batch, m, n, k = table.unpack(shape)
    for layout, addend in ipairs { { n }, { m, 1 }, { batch, m, n }, { 1 } } do
      for check, random in pairs { [checkValues] = wholeNumbers, [checkThreads] = oa.rand } do
        oa.scope(function()
          local a, b = operand(random, batch, m, k, layout > 2), operand(random, batch, k, n, layout % 2 == 0)
          check(("%s, layout %d"):format(name, layout), a, b, random(addend))
        end)
      end
    end
  end
end
