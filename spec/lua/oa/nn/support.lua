-- Helpers for the specs of modules, optimizers and checkpoints.
local oa = require "oa"

local support = {}

---The answers that spec/fixtures/nn/write.py took from PyTorch, as nested tables: `answers[case][part][key]`.
function support.answers(name)
  local answers = {}
  for path, matrix in pairs(oa.load(("spec/fixtures/nn/%s.safetensors"):format(name))) do
    local node = answers
    for step in path:gmatch "([^/]+)/" do
      node[step] = node[step] or {}
      node = node[step]
    end
    local key = path:match "[^/]+$"
    node[math.tointeger(tonumber(key)) or key] = matrix
  end
  return answers
end

---A copy of a state with each matrix as its bytes, so that states can be compared bit for bit.
function support.freeze(state)
  if oa.isMatrix(state) then return state:copyToHost() end
  if type(state) ~= "table" then return state end
  local frozen = {}
  for key, value in pairs(state) do
    frozen[key] = support.freeze(value)
  end
  return frozen
end

---Gives parameters random values, so that those which start at 0 or 1 count too.
function support.scramble(parameters)
  for _, parameter in ipairs(parameters) do
    oa.noGrad(oa.assign, parameter, oa.randN(parameter:shape()) * 0.2)
  end
end

support.sortedKeys = require("oa.options").sortedKeys

return support
