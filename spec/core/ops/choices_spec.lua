-- The random choices have the distributions that they promise. The seeds are fixed, so no test is flaky.
local oa = require "oa"
local support = require "spec.core.support"

local assertFails = support.assertFails

local DRAWS = 6000

-- How often each row occurs, by its elements joined.
local function tally(m)
  local counts = {}
  for _, row in ipairs(m:reshape({ #m, -1 }):cast("i32"):toTable()) do
    local key = table.concat(row, " ")
    counts[key] = (counts[key] or 0) + 1
  end
  return counts
end

-- Nothing else occurs, and each count lies within four standard deviations of its expectation.
local function assertChances(chances, draws)
  local counts = tally(draws)
  for key in pairs(counts) do assert(chances[key], key .. " cannot occur") end
  for key, chance in pairs(chances) do
    assert.near(#draws * chance, counts[key] or 0, 4 * math.sqrt(#draws * chance * (1 - chance)), key)
  end
end

-- On the CPU. The operator cases show that other devices draw the same.
describe("random choices", function()
  before_each(function() oa.setRngSeed(3) end)

  it("of integers are uniform, also where the range is most of a word's", function()
    assertChances({ ["-1"] = 1 / 3, ["0"] = 1 / 3, ["1"] = 1 / 3 }, oa.randInt(-1, 2, { DRAWS }))
    local wide = oa.randInt(-(1 << 31), 1 << 30, { DRAWS })
    assertChances({ ["0"] = 1 / 3, ["1"] = 1 / 3, ["2"] = 1 / 3 }, wide % 3)
    assertChances({ ["-2"] = 1 / 3, ["-1"] = 1 / 3, ["0"] = 1 / 3 }, wide // (1 << 30))
  end)

  it("of an order give each with the same chance", function()
    local orders, chances = {}, {}
    for i = 1, 300 do orders[i] = oa.randPerm(3) end
    for order in ("0 1 2,0 2 1,1 0 2,1 2 0,2 0 1,2 1 0"):gmatch "[^,]+" do chances[order] = 1 / 6 end
    assertChances(chances, oa.stack(orders))
    assert.same(oa.arange(1000):toTable(), oa.randPerm(1000):sort().values:toTable())
  end)

  it("by coin are independent", function()
    local chances = { ["0 0 0 1"] = 0.18, ["0 1 0 1"] = 0.72, ["1 0 0 1"] = 0.02, ["1 1 0 1"] = 0.08 }
    assertChances(chances, oa.matrix({ 0.1, 0.8, 0, 1 }):expand({ DRAWS, 4 }):bernoulli())
  end)

  it("by weight follow it at any scale, and pass over zeros", function()
    local chances = { ["1"] = 0.1, ["2"] = 0.3, ["4"] = 0.6 }
    for _, scale in ipairs { 1, 5e37, 1e-37 } do
      local weights = oa.matrix { 0, 1, 3, 0, 6, 0 } * scale
      assertChances(chances, weights:multinomial(DRAWS, true))
      assertChances(chances, weights:expand({ DRAWS, 6 }):multinomial())
    end
  end)

  it("without replacement draw from what is left", function()
    local weights, chances = { [0] = 1, [2] = 3, [3] = 6 }, {}
    for first, a in pairs(weights) do
      for second, b in pairs(weights) do
        if first ~= second then chances[first .. " " .. second] = a / 10 * b / (10 - a) end
      end
    end
    assertChances(chances, oa.matrix({ 1, 0, 3, 6 }):expand({ DRAWS, 4 }):multinomial(2))
    assert.same({ 2, 0 }, oa.matrix({ 1e-30, 0, 1e30 }):multinomial(2):toTable())
  end)
end)

support.onEveryDevice("captured random choices", function()
  it("are new at each replay, and those of eager calls", function()
    local weights = oa.full({ 50 }, 0.5)
    local function step()
      return oa.randInt(0, 99, { 9 }), oa.randPerm(9), weights:bernoulli(), weights:multinomial(9, true)
    end
    local function run(call)
      oa.setRngSeed(5)
      local rows = {}
      for i = 1, 4 do
        rows[i] = { call() }
        for position, draws in ipairs(rows[i]) do rows[i][position] = draws:toTable() end
      end
      return rows
    end
    local eager = run(step)
    for position = 1, 4 do assert.are_not.same(eager[3][position], eager[4][position]) end
    assert.same(eager, run(oa.capture(step)))
  end)
end)

describe("a replay of multinomial", function()
  it("refuses bad weights, and gives the value", function()
    local draw = oa.capture(function(weights) return weights:multinomial() end)
    for _ = 1, 3 do assert.same({ 1 }, draw(oa.matrix { 0, 2 }):toTable()) end
    assertFails(function() draw(oa.matrix { 3, -2 }):toTable() end, "multinomial", "at least 0", "-2")
    assertFails(function() draw(oa.matrix { 0, 0 }):toTable() end, "multinomial", "a weight above 0")
  end)
end)
