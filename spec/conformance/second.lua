-- Checks second derivatives against PyTorch's, in "f64" on the CPU and in "f32" elsewhere.
--
-- The first gradients are those of the seeded sum of the results. A case's field `second` holds:
--   probes   a weight for each element of each of those gradients, by the matrix's number
--   grads    the gradients of their weighted sum: to each matrix by its number, and to each seed under "seed KEY"
local oa = require "oa"
local check = require "spec.conformance.check"
local literal = require "spec.conformance.literal"
local precision = require "spec.conformance.precision"

local F64_TOLERANCE = 1e-10 -- The answers have 12 digits.
-- PyTorch computes in "f64" too, and loses a tiny value in 1 + tanh(x) or 1 - sigmoid(x).
local REFERENCE_ERROR = 2 ^ -50

-- The ops that may refuse by name, as patterns. Any other must agree.
local MAY_REFUSE = {
  "Bwd",
  "^mamba3", "^empyrealm", -- state-space
  "^moe", "^grouped", "^vq", -- experts and codebooks
}

local function mayRefuse(op)
  for _, pattern in ipairs(MAY_REFUSE) do
    if op:find(pattern) then return true end
  end
  return false
end

-- Here `case.seeds` holds both kinds of weight, so that slack.lua moves both.
local function evaluate(case)
  local args, leaves = check.arguments(case)
  local seeds, inputs, probes = {}, {}, {}
  for key, seed in pairs(case.seeds.results) do
    seeds[key] = literal.upload(seed):requiresGrad(true)
    leaves["seed " .. key] = seeds[key]
  end
  for number, probe in pairs(case.seeds.probes) do
    inputs[#inputs + 1], probes[#probes + 1] = leaves[number], literal.upload(probe)
  end
  local loss = check.seededSum(check.op(case.op)(table.unpack(args, 1, case.n)), seeds)
  local total = check.seededSum(oa.grad(loss, inputs, { createGraph = true }), probes)
  if total:requiresGrad() then total:backward() end
  local grads = {}
  for key in pairs(case.grads) do
    local leaf = leaves[key]
    grads[key] = literal.download(leaf:grad() or oa.zeros(leaf:shape(), leaf:dtype()))
  end
  return { grads = grads }
end

return {
  name = "second",
  applies = function(case) return case.second ~= nil and precision.applies(case) end,
  run = function(case)
    local dtype = oa.device() == "cpu" and "f64" or "f32"
    local function held(source) return literal.new(dtype, source.shape, source.data) end
    local converted = precision.convertCase(case, "f32", dtype)
    local twice = {
      op = case.op, n = case.n, args = converted.args, tol = dtype == "f64" and F64_TOLERANCE or case.tol,
      referenceError = REFERENCE_ERROR,
      seeds = { results = converted.seeds, probes = literal.map(case.second.probes, held) },
      grads = literal.map(case.second.grads, held),
    }
    local ok, outcome = pcall(evaluate, twice)
    if not ok and mayRefuse(case.op) then return check.refusal(case, "no second derivative", ok, outcome) end
    if not ok then error(outcome, 0) end
    check.judge(twice, outcome, evaluate)
  end,
}
