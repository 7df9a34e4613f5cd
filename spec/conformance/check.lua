-- Runs one case and compares what came with what was expected.
--
-- A case is { op, args, n (the number of arguments), tol } and either `refuse`, or these:
--   expect   the result
--   after    arguments that the op writes, by position, as they should end
--   seeds    the gradient fed to each field of the result ("" for the result itself)
--   grads    the gradient that should reach each matrix argument, by its number
local oa = require "oa"
local literal = require "spec.conformance.literal"

local check = {}

local RANDOM_SEED = 1 -- RUNNER_SEED in reference/families/basic.py
local MASK_FILL = 1e8 -- values this large set no scale for the others

function check.fail(format, ...)
  error(format:format(...), 0)
end
local fail = check.fail

local function isNear(got, want, slack)
  if want ~= want then return got ~= got end
  return got == want or math.abs(got - want) <= slack
end

local function compareMatrix(got, want, tolerance, place)
  if not literal.is(got) then fail("%s: a matrix expected, got %s", place, type(got)) end
  local gotShape, wantShape = table.concat(got.shape, ", "), table.concat(want.shape, ", ")
  if gotShape ~= wantShape then fail("%s: shape [%s], expected [%s]", place, gotShape, wantShape) end
  if got.dtype ~= want.dtype then fail("%s: dtype %s, expected %s", place, got.dtype, want.dtype) end
  if not literal.isFloat(want) then tolerance = 0 end
  local largest = 0
  for _, value in ipairs(want.data) do
    if math.abs(value) < MASK_FILL then largest = math.max(largest, math.abs(value)) end
  end
  for i, value in ipairs(want.data) do
    local scale = math.abs(value) < math.huge and math.max(largest, math.abs(value)) or 0
    if not isNear(got.data[i], value, tolerance * (1 + scale)) then
      fail("%s: element %d is %s, expected %s", place, i - 1, got.data[i], value)
    end
  end
end

local function compare(got, want, tolerance, place)
  if literal.is(want) then
    compareMatrix(got, want, tolerance, place)
  elseif type(want) == "table" then
    if type(got) ~= "table" then fail("%s: a table expected, got %s", place, type(got)) end
    for key, field in pairs(want) do compare(got[key], field, tolerance, place .. "." .. key) end
  elseif math.type(want) == "float" and math.type(got) then
    if not isNear(got, want, tolerance * (1 + math.abs(want))) then fail("%s: %s, expected %s", place, got, want) end
  elseif want ~= nil and got ~= want then
    fail("%s: %q, expected %q", place, tostring(got), tostring(want))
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
  compare(outcome.expect, case.expect, case.tol, "result")
  compare(outcome.after, case.after, case.tol, "argument")
  local arguments = literal.list(case.args)
  for number, want in pairs(case.grads or {}) do
    local inArgumentDtype = literal.new(arguments[number].dtype, want.shape, want.data)
    compareMatrix(outcome.grads[number], inArgumentDtype, case.gradientTol or case.tol, "gradient of matrix " .. number)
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
