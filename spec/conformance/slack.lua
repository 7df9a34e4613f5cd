-- How far each element of an outcome may be from its expected value.
--
-- An element y may be off by the case's tolerance times |y|. If it is a sum whose terms cancel, it may also be off by
-- the tolerance times the size of those terms, since each of them was rounded. The other elements have no say.
--
-- The terms are measured. Every input x is scaled by a factor of its own near 1, and y then moves by about
-- x * dy/dx for each. In a sum of products, these are the terms.
local literal = require "spec.conformance.literal"

local slack = {}

local NUDGE, TRIALS = 2 ^ -10, 8
local MASK_FILL = 1e8 -- values this large set no scale for the others

-- Below these, a value or one of its factors has underflowed. Other dtypes have the range of "f32", or are given
-- answers that were rounded to it.
local UNDERFLOW, UNDERFLOW_F16 = 2 ^ -100, 2 ^ -24

-- A few roundings of a value near 1.
local ROUNDINGS = { f64 = 2 ^ -44, f32 = 2 ^ -20, f16 = 2 ^ -8, bf16 = 2 ^ -5 }

-- Ops with terms that come from no input, by the start of their names.
local DRAWS_NORMALS = { "philoxNormal", "randN" } -- a radius times the cosine of a rounded angle
local SUBTRACTS_FROM_ONE = { "sigmoid", "tanh", "mamba3[SM]", "empyrealmSiso" } -- 1 - y in the gradient, as in PyTorch

local function isAmong(op, starts)
  for _, start in ipairs(starts) do
    if op:find("^" .. start) then return true end
  end
  return false
end

---The slack for terms that no nudge shows: a few roundings of `scale`, for the few elements that have such terms.
local function hiddenSlack(op, isGradient, dtype, size, scale)
  -- Some gradients are zero for every input, such as that of a softmax over one element. They do not move, and the
  -- reference has only its own roundings there.
  local isZero = size <= ROUNDINGS.f64 * scale
  if isAmong(op, DRAWS_NORMALS) or isGradient and (isZero or isAmong(op, SUBTRACTS_FROM_ONE)) then
    return ROUNDINGS[dtype] * scale
  end
  return size == 0 and 2 ^ -53 * scale or 0 -- The reference may have lost a tiny value, as in 1 + tanh(-20).
end

---The float inputs of a case, each scaled by a factor between 1 - amount and 1. Halves are widened to hold that.
local function nudge(case, amount, random)
  local function scale(source)
    if not literal.isFloat(source) then return source end
    local data = {}
    for i, value in ipairs(source.data) do data[i] = value * (1 - amount * random()) end
    return literal.new(source.dtype == "f64" and "f64" or "f32", source.shape, data, source.grad)
  end
  return { args = literal.map(case.args, scale), seeds = literal.map(case.seeds, scale) }
end

---The size of each element's terms, by place. `valuesWith(changes)` gives the elements of a changed case, by place.
local function measureTerms(case, valuesWith)
  local state = 1
  local function random() -- Park and Miller's, which is the same in every Lua
    state = state * 48271 % 0x7FFFFFFF
    return state / 0x7FFFFFFF
  end
  local centre, terms = valuesWith(nudge(case, 0, random)), {}
  for place in pairs(centre) do terms[place] = {} end
  for _ = 1, TRIALS do
    for place, values in pairs(valuesWith(nudge(case, NUDGE, random))) do
      for i, value in ipairs(values) do
        local size = math.abs(value - (centre[place][i] or value)) / (NUDGE / 2)
        if size > (terms[place][i] or 0) then terms[place][i] = size end -- false for NaN
      end
    end
  end
  return terms
end

local function largestOf(values)
  local largest = 0
  for _, value in ipairs(values) do
    if math.abs(value) < MASK_FILL then largest = math.max(largest, math.abs(value)) end
  end
  return largest
end

---Returns a function that takes a place in the case's outcome, the literal expected there and the tolerance. That gives
---`allows(i, error)`, which says whether element i may be off by so much.
function slack.of(case, valuesWith)
  local terms -- measured only when an element needs them, which few do
  return function(place, want, tolerance)
    local isGradient = place:find "^gradient" or case.op:find "Bwd$"
    local scale, underflow = 1 + largestOf(want.data), want.dtype == "f16" and UNDERFLOW_F16 or UNDERFLOW
    return function(i, off)
      local size = math.abs(want.data[i])
      if off <= tolerance * size + underflow + (case.referenceError or 0) * scale then return true end
      -- A nudge across a jump says nothing about terms, so the largest element bounds what they can excuse.
      if off > tolerance * math.max(scale, 1 + size) then return false end
      if off <= hiddenSlack(case.op, isGradient, want.dtype, size, scale) then return true end
      terms = terms or measureTerms(case, valuesWith)
      return off <= tolerance * (size + (terms[place][i] or 0)) + underflow
    end
  end
end

return slack
