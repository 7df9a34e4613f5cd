-- Runs one case and compares what came with what was expected.
--
-- A case is { op, args, n (the number of arguments), tol } and either `refuse`, or these:
--   expect   the result
--   after    arguments that the op writes, by position, as they should end
--   seeds    the gradient fed to each field of the result ("" for the result itself)
--   grads    the gradient that should reach each matrix argument, by its number
local oa = require "oa"
local literal = require "spec.conformance.literal"
local slack = require "spec.conformance.slack"

local check = {}

local RANDOM_SEED = 1 -- RUNNER_SEED in reference/families/basic.py

function check.fail(format, ...)
  error(format:format(...), 0)
end
local fail = check.fail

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

local function backward(result, seeds)
  local loss
  for key, seed in pairs(seeds) do
    local term = oa.sum(oa.mul(check.seeded(result, key), literal.upload(seed)))
    loss = loss and oa.add(loss, term) or term
  end
  loss:backward()
end

---Calls the op and returns the outcome in literals, under a case's names: { expect, after, grads }.
---`upload(literal, number)` makes each matrix argument.
function check.evaluate(case, upload)
  local leaves = {}
  local args = literal.map(case.args, function(source, number)
    leaves[number] = (upload or literal.upload)(source, number)
    if source.grad then leaves[number]:requiresGrad(true) end
    return leaves[number]
  end)
  oa.setRngSeed(RANDOM_SEED)
  local result = oa[case.op](table.unpack(args, 1, case.n))
  oa.sync() -- a device reports a bad index at the next synchronisation

  local outcome = { expect = literal.map(result, literal.download), after = {}, grads = {} }
  for position in pairs(case.after or {}) do outcome.after[position] = literal.download(args[position]) end
  if next(case.grads or {}) then backward(result, case.seeds) end
  for number in pairs(case.grads or {}) do
    outcome.grads[number] = literal.download(leaves[number]:grad() or fail("matrix %d got no gradient", number))
  end
  return outcome
end

local function checkRefusal(case, upload)
  local ok, message = pcall(check.evaluate, case, upload)
  if ok then fail("bad input was accepted") end
  if not tostring(message):find(case.op, 1, true) then fail("the error does not name the op: %s", message) end
end

---Raises an error unless the op does what the case says. `case.gradientTol` may set the gradients' own tolerance.
function check.run(case, upload)
  if case.refuse then return checkRefusal(case, upload) end
  local outcome = check.evaluate(case, upload)
  local slackAt = slack.of(case, function(changes)
    local changed, found = check.evaluate(check.vary(case, changes)), {}
    collect(changed.expect, "result", found)
    collect(changed.after, "argument", found)
    collect(changed.grads, "gradient", found)
    return found
  end)
  compare(outcome.expect, case.expect, "result", case.tol, slackAt)
  compare(outcome.after, case.after, "argument", case.tol, slackAt)
  local arguments = literal.list(case.args)
  for number, want in pairs(case.grads or {}) do
    local inArgumentDtype = literal.new(arguments[number].dtype, want.shape, want.data)
    compare(outcome.grads[number], inArgumentDtype, "gradient." .. number, case.gradientTol or case.tol, slackAt)
  end
end

---A copy of a case with some fields replaced.
function check.vary(case, changes)
  for key, value in pairs(case) do
    if changes[key] == nil then changes[key] = value end
  end
  return changes
end

return check
