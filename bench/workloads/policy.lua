-- Runs a small MLP without gradients, and reads its outputs into a Lua array.
local oa = require "oa"
local nn = oa.nn

return function(shape, prepare)
  local model = nn.Sequential {
    nn.Linear(shape.inputs, shape.hidden), nn.ReLU(),
    nn.Linear(shape.hidden, shape.hidden), nn.ReLU(),
    nn.Linear(shape.hidden, shape.actions),
  }
  model:eval()
  local observations, scores = oa.randN { shape.batch, shape.inputs }, {}
  local decide = prepare(function(x) return oa.noGrad(model, x) end)

  local function step()
    decide(observations):read(scores)
    return scores[1]
  end
  return step, shape.batch * shape.hidden * (shape.inputs + shape.hidden + shape.actions)
end
