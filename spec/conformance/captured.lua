-- Runs a case's call and its backward pass inside oa.capture. The recording is made on other values, so the answers
-- come from a replay, and nothing that an op has taken from the first elements can pass.
local oa = require "oa"
local check = require "spec.conformance.check"
local literal = require "spec.conformance.literal"

-- Halved floats are still probabilities, still sorted and still positive definite. Reversed integers may be refused,
-- as offsets are.
local function decoy(source, reversesIntegers)
  local data = {}
  for i, value in ipairs(source.data) do
    data[i] = literal.isFloat(source) and value / 2 or reversesIntegers and source.data[#source.data + 1 - i] or value
  end
  return literal.new(source.dtype, source.shape, data)
end

-- These make leaves of their operands, which a replay cannot repeat unless the operands are the step's arguments.
local function derivesInside(op) return op:find "^mamba3.*Bwd$" or op:find "^empyrealm.*Bwd$" end

local function capture(op, args, count, seeds, seededSum)
  return oa.capture(function()
    local result = op(table.unpack(args, 1, count))
    if seeds then seededSum(result, seeds):backward() end
    return result
  end)
end

local function evaluate(case)
  local args, leaves = check.arguments(case)
  local seeds = next(case.grads or {}) and literal.map(case.seeds, literal.upload)
  local step = capture(check.op(case.op), args, case.n, seeds, check.seededSum)
  local function callOn(change, ...)
    for number, source in ipairs(literal.list(case.args)) do
      leaves[number]:detach():assign(literal.upload(change and change(source, ...) or source))
      if source.grad then leaves[number]:zeroGrad() end
    end
    oa.setRngSeed(check.RANDOM_SEED)
    return check.outcome(case, step(), args, leaves)
  end
  if not pcall(callOn, decoy, true) then callOn(decoy, false) end
  callOn(decoy, false) -- Without the collector, it takes two recordings to learn which matrices outlive the call.
  local before = step:recordings()
  local outcome = callOn()
  local after, reason = step:recordings()
  if after > before and not derivesInside(case.op) then check.fail("it was recorded again, as %s", reason) end
  return outcome
end

return {
  name = "captured",
  stopsCollector = true, -- or else each recording would walk all the cases' tables
  applies = function(case) return not case.refuse and case.op ~= "setRngSeed" end,
  run = function(case)
    local ok, outcome = pcall(evaluate, case)
    if case.reads then return check.refusal(case, "oa.capture", ok, outcome) end
    if not ok then error(outcome, 0) end
    check.judge(case, outcome, check.evaluate)
  end,
}
