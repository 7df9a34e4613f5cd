-- Trains a classifier of grey images.
local nn = require "oa.nn"
local trainingStep = require "bench.training"

return function(shape, prepare)
  local features = shape.second * (shape.side // 4) * (shape.side // 4)
  local model = nn.Sequential {
    nn.Conv2d(1, shape.first, 3, { padding = 1 }), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(shape.first, shape.second, 3, { padding = 1 }), nn.ReLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(features, shape.hidden), nn.ReLU(), nn.Linear(shape.hidden, shape.classes),
  }
  local firstWork = 9 * shape.first * shape.side ^ 2 * 2 / 3 -- the images need no gradient
  local secondWork = 9 * shape.first * shape.second * (shape.side // 2) ^ 2
  return trainingStep(model, shape, prepare, firstWork + secondWork + shape.hidden * (features + shape.classes))
end
