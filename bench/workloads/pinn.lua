-- Trains the physics-informed network of examples/train_pinn.lua, whose loss holds second derivatives.
local oa = require "oa"
local minimize = require "bench.minimize"
local nn = oa.nn

local VISCOSITY = 0.1

return function(shape, prepare)
  local network = nn.Sequential {
    nn.Linear(2, shape.width), nn.Tanh(),
    nn.Linear(shape.width, shape.width), nn.Tanh(),
    nn.Linear(shape.width, shape.width), nn.Tanh(),
    nn.Linear(shape.width, 1),
  }
  local function randomBatch() return { 2 * oa.rand { shape.batch, 1 } - 1, oa.rand { shape.batch, 1 } } end

  return minimize(oa.optim.Adam(network:parameters()), prepare, randomBatch, function(x, t)
    x, t = x:detach():requiresGrad(true), t:detach():requiresGrad(true)
    local start = -2 * VISCOSITY * math.pi * (math.pi * x):sin() / (1.1 - (math.pi * x):cos())
    local u = start + t * (1 - x ^ 2) * network(oa.concat({ x, t }, 1))
    local ux, ut = table.unpack(oa.grad(u:sum(), { x, t }, { createGraph = true }))
    local uxx = oa.grad(ux:sum(), { x }, { createGraph = true })[1]
    return ((ut + u * ux - VISCOSITY * uxx) ^ 2):mean()
  end)
end
