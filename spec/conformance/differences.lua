-- Checks a case's gradients against central differences of the op itself, in "f64", along one direction per argument.
-- Differences say nothing at a kink or a tie, or where a value is not finite: such arguments are passed over.
local check = require "spec.conformance.check"
local literal = require "spec.conformance.literal"
local precision = require "spec.conformance.precision"

local STEP = 1e-6
local TOLERANCE = 1e-6
local KINK = 1e-3 -- the one-sided slopes of a smooth function differ by less, relative to their size
local ROUNDING = 1e-15
local MASK = 1e9

local function direction(i)
  return math.sin(i * i + 0.5 * i)
end

---The result with argument `moved` shifted by `step`.
local function resultAt(case, moved, step)
  local args = literal.map(case.args, function(source, number)
    local data = source.data
    if number == moved then
      data = {}
      for i, value in ipairs(source.data) do data[i] = value + step * direction(i) end
    end
    return literal.new(source.dtype, source.shape, data)
  end)
  return check.evaluate(check.vary(case, { args = args, grads = {} })).expect
end

---How much the seeded results grow from `from` to `to`, and the sum of the terms' magnitudes.
---Element by element, so that a mask's fills cancel exactly and do not drown the rest.
local function growth(case, from, to)
  local change, magnitude = 0, 0
  for key, seed in pairs(case.seeds) do
    local before = check.seeded(from, key).data
    for i, value in ipairs(check.seeded(to, key).data) do
      change = change + (value - before[i]) * seed.data[i]
      if value ~= before[i] or math.abs(value) < MASK then magnitude = magnitude + math.abs(value * seed.data[i]) end
    end
  end
  return change, magnitude
end

---Returns whether the differences could judge the gradient.
local function checkArgument(case, number, gradient)
  local slope, scale = 0, 1
  for i, value in ipairs(gradient.data) do
    slope, scale = slope + value * direction(i), scale + math.abs(value * direction(i))
  end
  local centre = resultAt(case, number, 0)
  local rise, magnitude = growth(case, centre, resultAt(case, number, STEP))
  local right, left = rise / STEP, growth(case, resultAt(case, number, -STEP), centre) / STEP
  local uncertainty = math.abs(right - left) + ROUNDING * magnitude / STEP
  local isSound = uncertainty < KINK * (1 + math.abs(right)) -- false for NaN
  local agrees = math.abs(slope - (right + left) / 2) <= TOLERANCE * scale + uncertainty
  if isSound and not agrees then
    check.fail("gradient of matrix %d: slope %.9g, but the differences give %.9g", number, slope, (right + left) / 2)
  end
  return isSound
end

return {
  name = "differences",
  cpuOnly = true,
  applies = function(case) return precision.applies(case) and not case.partial and next(case.grads or {}) ~= nil end,
  run = function(case)
    local wide, judgedAny = precision.convertCase(case, "f32", "f64"), false
    for number, gradient in pairs(check.evaluate(wide).grads) do
      judgedAny = checkArgument(wide, number, gradient) or judgedAny
    end
    return not judgedAny and "skipped" or nil
  end,
}
