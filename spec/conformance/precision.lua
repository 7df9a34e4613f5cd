-- Runs an "f32" case in the other float dtypes: "f64" must give the same answers, and "f16" and "bf16" those of "f32"
-- on the same rounded inputs.
local check = require "spec.conformance.check"
local literal = require "spec.conformance.literal"

local precision = {}

local function set(names)
  local members = {}
  for name in names:gmatch("%S+") do members[name] = true end
  return members
end

-- The dtype is the very subject of these.
local CONVERSIONS = set "cast castInto copyToHost"
-- These round a number to the matrix's dtype, and their result can jump with it.
local ROUNDS_NUMBERS = set "equal greaterEqual lt le gt ge eq ne idiv mod power maximum minimum"
local ALWAYS_GIVES_F32 = set "equal greaterEqual"
local SPACING_AT_ONE = { f16 = 2 ^ -10, bf16 = 2 ^ -7 }

local function givesF32(case)
  local choosesBetweenNumbers = case.op == "where" and not (literal.is(case.args[2]) or literal.is(case.args[3]))
  return ALWAYS_GIVES_F32[case.op] or choosesBetweenNumbers
end

-- Beside half-precision operands, decode states and attention's logSumExp are "f32".
local function staysF32(case, position, dtype)
  local isState = case.op:match("Step$") and case.after[position]
  return SPACING_AT_ONE[dtype] and (isState or (case.op == "flashAttentionCausalBwd" and position == 5))
end

---Whether a case has "f32" arguments, and no other float ones, to convert.
function precision.applies(case)
  if case.refuse or CONVERSIONS[case.op] then return false end
  local hasF32 = false
  for _, argument in ipairs(literal.list(case.args)) do
    if literal.isFloat(argument) and argument.dtype ~= "f32" then return false end
    hasF32 = hasF32 or argument.dtype == "f32"
  end
  return hasF32
end

local function convert(value, rounding, dtype)
  return literal.map(value, function(source)
    return source.dtype == "f32" and literal.round(source, rounding, dtype) or source
  end)
end

local function convertByPosition(case, values, rounding, dtype)
  local converted = {}
  for position, value in pairs(values or {}) do
    if math.type(value) and ROUNDS_NUMBERS[case.op] then
      converted[position] = literal.round(literal.new("f32", { 1 }, { value }), rounding, dtype).data[1]
    else
      converted[position] = staysF32(case, position, rounding) and value or convert(value, rounding, dtype)
    end
  end
  return converted
end

---The case with all its "f32" values rounded to `rounding` and held as `dtype`.
function precision.convertCase(case, rounding, dtype)
  local changes = {
    args = convertByPosition(case, case.args, rounding, dtype),
    after = convertByPosition(case, case.after, rounding, dtype),
    seeds = convert(case.seeds, rounding, givesF32(case) and "f32" or dtype),
    grads = convert(case.grads, rounding, dtype),
  }
  if not givesF32(case) then changes.expect = convert(case.expect, rounding, dtype) end
  return check.vary(case, changes)
end

precision.f64 = {
  name = "f64",
  cpuOnly = true,
  applies = precision.applies,
  run = function(case) check.run(precision.convertCase(case, "f32", "f64")) end,
}

for dtype, spacing in pairs(SPACING_AT_ONE) do
  precision[dtype] = {
    name = dtype,
    applies = precision.applies,
    run = function(case)
      local rounded = precision.convertCase(case, dtype, "f32")
      local answers = check.evaluate(rounded)
      -- A result is rounded once. A gradient may be computed from such a result, and summed from several parts.
      answers.tol, answers.gradientTol = case.tol + spacing, case.tol + 4 * spacing
      check.run(precision.convertCase(check.vary(rounded, answers), dtype, dtype))
    end,
  }
end

return precision
