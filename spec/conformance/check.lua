-- Runs one case and compares what came with what was expected.
--
-- A case is { op, args, n (the number of arguments), tol } and either `refuse`, or these:
--   expect   the result
--   after    arguments that the op writes, by position, as they should end
--   seeds    the gradient fed to each field of the result ("" for the result itself)
--   grads    the gradient that should reach each matrix argument, by its number
--   second   second derivatives; see second.lua
--   partial  true if the op reads one triangle of a symmetric operand, so differences cannot check its gradient
--   reads    true if the call reads elements into the host, as for its result's shape, so a capture must refuse it
local oa = require "oa"
local literal = require "spec.conformance.literal"
local slack = require "spec.conformance.slack"

local check = {}

check.RANDOM_SEED = 1 -- RUNNER_SEED in reference/families/basic.py

function check.fail(format, ...)
  error(format:format(...), 0)
end
local fail = check.fail

---The function that a case names, such as "add" or "linalg.solve".
function check.op(name)
  local found = oa
  for part in name:gmatch "[^.]+" do found = found[part] end
  return found
end

local function compareMatrix(got, want, place, allows)
  if not literal.is(got) then fail("%s: a matrix expected, got %s", place, type(got)) end
  local gotShape, wantShape = table.concat(got.shape, ", "), table.concat(want.shape, ", ")
  if gotShape ~= wantShape then fail("%s: shape [%s], expected [%s]", place, gotShape, wantShape) end
  if got.dtype ~= want.dtype then fail("%s: dtype %s, expected %s", place, got.dtype, want.dtype) end
  for i, expected in ipairs(want.data) do
    local value = got.data[i]
    local isSame, off = value == expected or (value ~= value and expected ~= expected), math.abs(value - expected)
    if not (isSame or literal.isFloat(want) and off < math.huge and allows(i, off)) then
      fail("%s: element %d is %s, expected %s", place, i - 1, value, expected)
    end
  end
end

local function ofNumber(number)
  return literal.new("f64", {}, { number })
end

local function compare(got, want, place, tolerance, slackAt)
  if literal.is(want) then
    compareMatrix(got, want, place, slackAt(place, want, tolerance))
  elseif type(want) == "table" then
    if type(got) ~= "table" then fail("%s: a table expected, got %s", place, type(got)) end
    for key, field in pairs(want) do compare(got[key], field, place .. "." .. key, tolerance, slackAt) end
  elseif math.type(want) == "float" and math.type(got) then
    compare(ofNumber(got), ofNumber(want), place, tolerance, slackAt)
  elseif want ~= nil and got ~= want then
    fail("%s: %q, expected %q", place, tostring(got), tostring(want))
  end
end

---Adds the elements of every literal and number in `value` to `found`, under the places that `compare` names.
local function collect(value, place, found)
  if literal.is(value) or math.type(value) then
    found[place] = literal.is(value) and value.data or { value }
  elseif type(value) == "table" then
    for key, field in pairs(value) do collect(field, place .. "." .. key, found) end
  end
end

---The field of a result that a seed's key names.
function check.seeded(result, key)
  return key == "" and result or result[key]
end

---The sum of each seed, a matrix, times its field of the result.
function check.seededSum(result, seeds)
  local loss
  for key, seed in pairs(seeds) do
    local term = oa.sum(oa.mul(key == "" and result or result[key], seed))
    loss = loss and oa.add(loss, term) or term
  end
  return loss
end

---A case's arguments, and the matrices among them by their numbers. `upload(literal, number)` makes each.
function check.arguments(case, upload)
  local leaves = {}
  local args = literal.map(case.args, function(source, number)
    leaves[number] = (upload or literal.upload)(source, number)
    if source.grad then leaves[number]:requiresGrad(true) end
    return leaves[number]
  end)
  oa.setRngSeed(check.RANDOM_SEED)
  return args, leaves
end

---What a call and its backward pass have left, in literals under a case's names: { expect, after, grads }.
function check.outcome(case, result, args, leaves)
  oa.sync() -- a device reports a bad index at the next synchronisation
  local outcome = { expect = literal.map(result, literal.download), after = {}, grads = {} }
  for position in pairs(case.after or {}) do outcome.after[position] = literal.download(args[position]) end
  for number in pairs(case.grads or {}) do
    outcome.grads[number] = literal.download(leaves[number]:grad() or fail("matrix %d got no gradient", number))
  end
  return outcome
end

---Calls the op, and returns the outcome.
function check.evaluate(case, upload)
  local args, leaves = check.arguments(case, upload)
  local result = check.op(case.op)(table.unpack(args, 1, case.n))
  if next(case.grads or {}) then check.seededSum(result, literal.map(case.seeds, literal.upload)):backward() end
  return check.outcome(case, result, args, leaves)
end

---Raises an error unless these results of a `pcall` are an error that names the op, and holds the text `reason`.
function check.refusal(case, reason, ok, message)
  if ok then fail("the call was accepted, and should have been refused") end
  if not tostring(message):find(case.op, 1, true) then fail("the error does not name the op: %s", message) end
  if not tostring(message):find(reason, 1, true) then fail("the error does not say %q: %s", reason, message) end
end

---Raises an error unless the outcome is the case's. `case.gradientTol` may set the gradients' own tolerance.
---`evaluate(case)` gives the outcome for slightly different inputs.
function check.judge(case, outcome, evaluate)
  local slackAt = slack.of(case, function(changes)
    local changed, found = evaluate(check.vary(case, changes)), {}
    collect(changed.expect, "result", found)
    collect(changed.after, "argument", found)
    collect(changed.grads, "gradient", found)
    return found
  end)
  compare(outcome.expect, case.expect, "result", case.tol, slackAt)
  compare(outcome.after, case.after, "argument", case.tol, slackAt)
  local arguments = literal.list(case.args)
  for key, want in pairs(case.grads or {}) do
    local inArgumentDtype = literal.new((arguments[key] or want).dtype, want.shape, want.data)
    compare(outcome.grads[key], inArgumentDtype, "gradient." .. key, case.gradientTol or case.tol, slackAt)
  end
end

---Raises an error unless the op does what the case says.
function check.run(case, upload)
  if case.refuse then return check.refusal(case, "", pcall(check.evaluate, case, upload)) end
  check.judge(case, check.evaluate(case, upload), check.evaluate)
end

---A copy of a case with some fields replaced.
function check.vary(case, changes)
  for key, value in pairs(case) do
    if changes[key] == nil then changes[key] = value end
  end
  return changes
end

return check
