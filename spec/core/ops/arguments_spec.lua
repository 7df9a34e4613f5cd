-- No op drops an argument: each one that it declares changes something, and any other is refused.
local oa = require "oa"
local literal = require "spec.conformance.literal"
local support = require "spec.core.support"
local sweep = require "spec.core.ops.sweep"

local assertFails, assertClose = support.assertFails, support.assertClose

-- Arguments whose values cannot matter, by the mathematics.
local REDUNDANT = {}
for reason, names in pairs {
  ["what the op computes again from its other arguments"] = [[
    layerNormBwd.out layerNormBwd.mean layerNormBwd.rstd batchNorm2dBwd.out swigluBwd.out flashAttentionCausalBwd.out
    flashAttentionCausalBwd.logSumExp scatterRowsBwdSource.dispatchArgs]],
  ["a term whose value no gradient depends on"] = "batchNorm2dBwd.beta layerNormBwd.b",
  ["only its shape is used"] = [[
    avgPool2dBwd.x maxPool2dBwd.x upsampleBwd.x conv1dBwdWeight.w conv2dBwdWeight.w convTranspose2dBwdWeight.w
    philoxNormal.like philoxUniform.like zerosLike.like onesLike.like]],
  ["it is overwritten"] = "castInto.dst vqEmaUpdate.codebook",
  ["a hint about speed"] = "empty.placement matMulNt.precision",
} do
  for name in names:gmatch "%S+" do REDUNDANT[name] = reason end
end

-- All that a call leaves behind, as a string; nil if it is refused. `arrange` may pass the arguments in another way.
local function outcome(name, args, count, arrange)
  local uploaded = literal.map(args, literal.upload)
  local ok, result = pcall(sweep.call, name, arrange and arrange(uploaded) or uploaded, count)
  if not ok then return nil end
  local parts = { tostring(oa.rand({ 1 }):scalar()) }
  local function describe(m)
    parts[#parts + 1] = m:dtype() .. table.concat(m:shape(), " ") .. m:copyToHost()
  end
  literal.map(result, describe)
  if type(result[""]) ~= "userdata" then parts[#parts + 1] = tostring(result[""]) end
  if next(result) == nil then -- The op writes in place: note what it has changed.
    local before = literal.list(args)
    literal.map(uploaded, function(m, number)
      if m:copyToHost() ~= literal.upload(before[number]):copyToHost() then describe(m) end
    end)
  end
  return table.concat(parts, "|")
end

local function changedValues(source, change)
  local data = {}
  for i = 1, #source.data do data[i] = change(source.data[i], i) end
  return literal.new(source.dtype, source.shape, data)
end

local WORDS = { "f32", "f16", "i32", "add", "set", "q4", "bf16", "unified" }

local function copyWith(original, key, value)
  local copy = {}
  for other, kept in pairs(original) do copy[other] = kept end
  copy[key] = value
  return copy
end

-- Other values of the same kind.
local function alternatives(value, declaration)
  if value == nil then value = declaration and declaration.default end
  if literal.is(value) then
    local data, isFloat = value.data, literal.isFloat(value)
    return {
      changedValues(value, function(x, i) return isFloat and x * 0.5 + i % 2 * 0.25 or data[#data + 1 - i] end),
      changedValues(value, function() return 0 end),
      changedValues(value, function(x, i) return i < #data and 0 or x end), -- offsets end at the number of rows
      changedValues(value, function() return isFloat and -1 or 1 end),
      changedValues(value, function(x) return isFloat and 0 / 0 or x end),
    }
  elseif type(value) == "table" then
    local found = {}
    for key, inner in pairs(value) do
      for _, other in ipairs(alternatives(inner)) do found[#found + 1] = copyWith(value, key, other) end
    end
    return found
  elseif type(value) == "string" then
    return { value:reverse(), table.unpack(WORDS) }
  elseif type(value) == "boolean" then
    return { not value }
  elseif type(value) == "number" then
    return { value + 1, value - 1, value * 0.5, value + 0.25, 0, 1e6 }
  end
  return {}
end

-- Whether another value changes what the op does. The shapes determine some integers, such as the axis along which
-- pieces fit, and for those it is enough that the neighbouring values are refused.
local function matters(op, position)
  local pinned = false
  for _, case in ipairs(op.cases) do
    local count = math.max(case.n, position)
    local usual, given = outcome(op.name, case.args, count), case.args[position]
    local refused, accepted = 0, 0
    for _, value in ipairs(alternatives(given, op.arguments[position])) do
      local other = outcome(op.name, copyWith(case.args, position, value), count)
      if other and other ~= usual then return true end
      local isSame = pcall(assert.same, given, value)
      refused, accepted = refused + (other and 0 or 1), accepted + (other and not isSame and 1 or 0)
    end
    pinned = pinned or refused > 0 and accepted == 0
  end
  return pinned
end

describe("every op", function()
  local ops = sweep.ops()

  it("heeds each of its arguments", function()
    local idle = {}
    for _, op in ipairs(ops) do
      for position, argument in ipairs(#op.cases > 0 and op.arguments or {}) do
        local name = op.name .. "." .. argument.name
        if oa.scope(matters, op, position) == (REDUNDANT[name] ~= nil) then idle[#idle + 1] = name end
      end
    end
    assert.equal("", table.concat(idle, " "))
  end)

  it("does the same with arguments by name as by position", function()
    local ALL_BY_POSITION = { sum = true, mean = true, max = true, argmax = true } -- They refuse a -1 by name.
    local differing = {}
    for _, op in ipairs(ops) do
      for number, case in ipairs(op.cases) do
        -- The first case names all its arguments, and each later one begins at another position.
        local first = (number - 1) % math.max(case.n, 1) + 1
        local function byName(args)
          local named = {}
          for position = first, case.n do named[op.arguments[position].name] = args[position] end
          return copyWith(table.move(args, 1, first - 1, 1, {}), first, next(named) and named)
        end
        local replaced = op.arguments[first] and op.arguments[first].name
        local hasOwnFields = replaced == "options" or replaced == "config"
        local comparable = not hasOwnFields and not (ALL_BY_POSITION[op.name] and case.args[2] == -1)
        if comparable and outcome(op.name, case.args, first, byName) ~= outcome(op.name, case.args, case.n) then
          differing[#differing + 1] = ("%s#%d"):format(op.name, number)
        end
      end
    end
    assert.equal("", table.concat(differing, " "))
  end)

  it("refuses one argument too many, and an unknown field in any table", function()
    local lax = {}
    for _, op in ipairs(ops) do
      for _, case in ipairs(op.cases) do
        local extra = #op.arguments + 1
        if case == op.cases[1] and outcome(op.name, copyWith(case.args, extra, 0), extra) then
          lax[#lax + 1] = op.name
        end
        for position, value in pairs(case.args) do
          local isTable = type(value) == "table" and not literal.is(value) and not value.rowMap -- That is a result.
          local changed = isTable and copyWith(case.args, position, copyWith(value, "stray", 1))
          if changed and outcome(op.name, changed, case.n) then lax[#lax + 1] = op.name .. "." .. position end
        end
      end
    end
    assert.equal("", table.concat(lax, " "))
  end)
end)

describe("an argument by name", function()
  local x = oa.matrix { { 1, 5 }, { 4, 2 } }

  it("may skip others, and spell an axis in any of three ways", function()
    assertClose({ { 12 } }, x:reduceSum { keepDims = true })
    for _, name in ipairs { "dim", "axis", "axes" } do assertClose({ 6, 6 }, x:reduceSum { [name] = 1 }) end
    assertClose({ { 6 }, { 6 } }, oa.reduceSum(x, nil, { axes = 1, keepDims = true }, nil))
    assertClose({ { 5, 1 }, { 4, 2 } }, x:sort({ descending = true }).values)
  end)

  it("is refused if it is unknown, unsuitable or given twice", function()
    assertFails(function() x:reduceSum { keepdim = true } end,
      "reduceSum: unknown argument 'keepdim'", "axes, keepDims")
    assertFails(function() x:reduceSum { keepDims = 1 } end, "reduceSum: keepDims must be true or false, got 1")
    assertFails(function() x:reduceSum(0, { axes = 1 }) end, "reduceSum: axes is given twice")
    assertFails(function() x:reduceSum { axis = 0, dim = 1 } end, "reduceSum: axes is given twice")
    assertFails(function() x:reduceSum { 1, keepDims = true } end, "reduceSum: ", "array")
    assertFails(function() x:reduceSum(0, true, 0, { axes = 1 }) end, "reduceSum: takes at most 3")
    assertFails(function() x:sum { dim = -1 } end, "sum: ", "x:reduceSum(-1)")
  end)

  it("is absent from an empty table, unless the argument in that place may be an array", function()
    assertClose(x:sort().values, x:sort({}).values)
    assertClose(x:exp(), x:exp {})
    assertClose(x, x:reduceSum {})
  end)
end)

describe("the functions and methods that are no ops", function()
  it("refuse one argument too many", function()
    local m = oa.ones { 1 }
    local calls = {
      shape = {}, size = { 0 }, dtype = {}, device = {}, to = { "cpu" }, at = { 0 }, toTable = {}, keep = {},
      free = {}, write = { { 1 } }, read = { {} }, requiresGrad = { false }, grad = {}, zeroGrad = {}, backward = {},
    }
    for name in pairs(require("oa.native").methods) do
      if not require("oa.native").ops[name] then
        local args = assert(calls[name], name .. " is missing from this sweep")
        args[#args + 1] = 0
        assertFails(function() m[name](m, table.unpack(args)) end, name .. ": ")
      end
    end
    for name, args in pairs {
      matrix = { { 1 }, "f32" }, devices = {}, device = {}, setDevice = { "cpu" }, threads = {}, memory = {},
      setThreads = { oa.threads() }, setMatmulPrecision = { "f32" },
    } do
      args[#args + 1] = "vulkan"
      assertFails(function() oa[name](table.unpack(args)) end, name .. ": takes ")
    end
    assertFails(function() m:write { [0] = 5, 1 } end, "write: ", "the key 0")
  end)
end)

support.onEveryDevice("a call that PyTorch would read differently", function()
  local v, x
  before_each(function() v, x = oa.matrix { 3, -1, 2, -5 }, oa.matrix { { 1, 5 }, { 4, 2 } } end)

  it("is refused where max and argmax cannot honour its dim", function()
    assertFails(function() x:max(1) end, "max: ", "x:reduceMax(1)")
    assertFails(function() oa.argmax(x, 0) end, "argmax: ", "x:argMaxAlong(0)")
    assertFails(function() x:max(99) end, "max: ", "99")
    assert.same({ 3, 0, 5 }, { v:max(0):scalar(), oa.argmax(v:reshape { 1, 4 }, 1), x:max():scalar() })
  end)

  it("is refused as a method where -1 may be the last axis", function()
    local right = { sum = "reduceSum", mean = "reduceMean", max = "reduceMax", argmax = "argMaxAlong" }
    for name, other in pairs(right) do
      assertFails(function() x[name](x, -1) end, name .. ": ", ("x:%s(-1)"):format(other))
      assertFails(function() v[name](v:reshape { 4, 1 }, -1.0) end, other)
      assertClose(x[name](x), oa[name](x, -1))
      assertClose(v[name](v), v[name](v, -1))
    end
  end)

  it("is refused where either matrix may be where's condition", function()
    assertFails(function() v:where(v:gt(0), 0) end, "where: ", "oa.where(condition, a, b)")
    assertFails(function() v:where(v:greaterEqual(0), 0) end, "oa.where(condition, a, b)")
    assertClose({ 3, 0, 2, 0 }, v:gt(0):where(v, 0))
  end)

  it("is refused where the stacked matrices may be numbers", function()
    assertFails(function() oa.stack { v[0], v[1] } end, "stack: ", "oa.concat(inputs) for [2]")
    assertClose({ { 3 }, { -1 } }, oa.stack({ v[0], v[1] }, 0))
  end)

  it("is a range where it might be a list", function()
    assertClose({ 3 }, v[{ { 0, 2, 3 } }])
    assertClose({ 3, 2, -5 }, v:gather(oa.matrix({ 0, 2, 3 }, "i32")))
  end)

  it("is refused where labels are laid out otherwise than their rows", function()
    local logits, labels = oa.zeros { 2, 3, 5 }, oa.zeros({ 3, 2 }, "i32")
    assertFails(function() oa.crossEntropy(logits, labels) end, "crossEntropy: labels", "[2, 3]", "[3, 2]")
    assertFails(function() oa.categoricalAccuracyCount(logits, labels) end, "labels")
    assertFails(function() oa.maskedCategoricalAccuracyCount(logits, labels:transpose(), labels) end, "mask")
    assertFails(function() oa.gatherBwd(labels, logits, 1, 5) end, "gatherBwd: indices")
    for _, shape in ipairs { { 6 }, { 2, 3 }, { 2, 3, 1 }, { 6, 1 } } do
      assertClose({ math.log(5) }, oa.crossEntropy(logits, labels:reshape(shape)))
    end
    assertClose({ math.log(5) }, oa.crossEntropy(logits:reshape { 6, 5 }, labels))
  end)

  it("is refused where the maps of two plans are mixed", function()
    local one = oa.moeExpertPlan(oa.matrix({ { 0 }, { 1 } }, "i32"), 2)
    local other = oa.moeExpertPlan(oa.matrix({ { 1 }, { 0 } }, "i32"), 2)
    local twice, gate = oa.matrix({ 0, 0 }, "i32"), oa.ones { 2, 1 }
    assertFails(function() oa.moeGather(x, one.packedToken, other.inverse):toTable() end, "moeGather", "plan")
    assertFails(function() oa.moeGather(x[{ { 0, 1 } }], twice, twice):toTable() end, "moeGather", "plan")
    assertFails(function() oa.moeCombine(x, gate, one.inverse, other.packedSlot):toTable() end, "moeCombine", "plan")
  end)

  it("is refused where a target is no probability, captured too", function()
    local loss = oa.capture(oa.bceWithLogits)
    for _, call in ipairs { oa.bceWithLogits, loss } do
      assertClose({ math.log(2) }, call(oa.zeros { 3 }, oa.matrix { 0, 0.5, 1 }))
      for _, target in ipairs { 2, -1, 1.001 } do
        local targets = oa.matrix { 0, target, 1 }
        assertFails(function() call(oa.zeros { 3 }, targets):scalar() end, "bceWithLogits", "outside [0, 1]")
      end
    end
  end)
end)
