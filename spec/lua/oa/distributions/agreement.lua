-- Compares oa.distributions on the default device with the answers of spec/fixtures/write_distributions.py.
local oa = require "oa"
local support = require "spec.support"

local agreement = {}

agreement.CASES = {
  "Categorical.logits", "Categorical.probs", "Bernoulli.logits", "Bernoulli.probs", "Normal.broadcast",
  "TanhNormal.broadcast",
}

---The matrices of a case whose names begin with `group`, by the rest of their names.
local function read(case, group, dtype)
  local device, found, prefix = oa.device(), {}, case .. "/" .. group
  oa.setDevice "cpu"
  for key, matrix in pairs((oa.load "spec/fixtures/distributions.safetensors")) do
    if key:sub(1, #prefix) == prefix then
      found[key:sub(#prefix + 2)] = matrix:cast(matrix:dtype() == "f64" and dtype or "i32"):to(device)
    end
  end
  oa.setDevice(device)
  return found
end

function agreement.check(case, dtype, tolerance)
  local parameters, value = read(case, "parameter", dtype), read(case, "value", dtype)[""]
  local class = oa.distributions[case:match "%w+"]
  local function make() return parameters.loc and class(parameters.loc, parameters.scale) or class(parameters) end
  for field, expected in pairs(read(case, "field", dtype)) do
    support.assertClose(expected, make()[field], tolerance)
  end
  for method, arguments in pairs { logProb = { value }, entropy = {} } do
    local expected = read(case, method, dtype)
    assert(expected.result or case:find "TanhNormal" and method == "entropy")
    if expected.result then
      for _, parameter in pairs(parameters) do parameter:requiresGrad(true):zeroGrad() end
      local distribution = make()
      local result = distribution[method](distribution, table.unpack(arguments))
      support.assertClose(expected.result, result, tolerance)
      result:backward { gradient = expected.weights }
      for key, parameter in pairs(parameters) do
        support.assertClose(expected[key], parameter:grad() or oa.zerosLike(parameter), tolerance)
      end
    end
  end
end

---A step that uses all four distributions gives the same draws, results and gradients when it is replayed.
function agreement.checkReplay()
  local D, x = oa.distributions, oa.linspace(-2, 2, 12):reshape({ 4, 3 }):requiresGrad(true)
  local function step(scale)
    x:zeroGrad()
    local results, loss = {}, 0
    for _, d in ipairs { D.Categorical { logits = x }, D.Bernoulli { logits = x }, D.Normal(x, scale),
      D.TanhNormal(x * 10, scale) } do
      results[#results + 1] = d.rsample and d:rsample { 2 } or d:sample { 2 }
      loss = loss + d:logProb(results[#results]):mean()
    end
    loss:backward()
    return { loss:detach(), x:grad():copy(), results[1], results[2], results[3]:detach(), results[4]:detach() }
  end
  local captured, scale = oa.capture(step), oa.matrix { 0.5 }
  for seed = 1, 3 do
    oa.setRngSeed(seed)
    local expected = step(scale)
    oa.setRngSeed(seed)
    support.assertClose(expected, captured(scale), 0)
  end
  assert(captured:recordings() == 1, select(2, captured:recordings()))
  support.assertFails(function()
    captured(-scale)
    oa.sync()
  end, "distributions.Normal", "scale must be above 0")
end

return agreement
