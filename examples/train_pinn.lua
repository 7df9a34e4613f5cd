-- Solves Burgers' equation, u_t + u u_x = ν u_xx, with a physics-informed network. It learns from the equation alone,
-- for x in [-1, 1] and t in [0, 1], and is then drawn against the exact solution.
--
--   oa-lua examples/train_pinn.lua

local oa = require "oa"
local cli, nn, optim = oa.cli, oa.nn, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local device, pictures = dofile(folder .. "common/device.lua"), dofile(folder .. "common/pictures.lua")
local train, stop = dofile(folder .. "common/epochs.lua"), dofile(folder .. "common/stop.lua")

local VISCOSITY, WIDTH = 0.1, 64

local command = {
  summary = "Trains a physics-informed network on Burgers' equation, and draws it against the exact solution.",
  flags = {
    { name = "out", placeholder = "FILE", default = "pinn.png", help = "the picture to write, as .png or .svg" },
    pictures.flag,
    pictures.overwriteFlag,
    device.flag,
    device.threadsFlag,
    { name = "points", type = "count", default = 1024000, help = "random places and times to train on" },
    { name = "epochs", type = "count", default = 10, help = "passes over those points" },
    { name = "batch", type = "count", default = 512, help = "points per step" },
    { name = "lr", type = "positive", default = 5e-3, help = "peak learning rate; it then falls in a line to 0" },
    { name = "seed", type = "integer", default = 1337, help = "for the weights and the points" },
  },
}

---A steep front that melts away. Training sees it at t = 0 only. Here and below, x and t are `[N, 1]`.
local function exact(x, t)
  local decay = (-VISCOSITY * math.pi ^ 2 * t):exp()
  return -2 * VISCOSITY * math.pi * decay * (math.pi * x):sin() / (1.1 - decay * (math.pi * x):cos())
end

---Whatever the network gives, this is right at t = 0, and is 0 at both walls.
local function solution(network, x, t)
  return exact(x, oa.zerosLike(t)) + t * (1 - x ^ 2) * network(oa.concat({ x, t }, 1))
end

---How far the two sides of the equation are apart. Each u depends on its own point alone, so the gradient of their sum
---holds every point's derivative.
local function residual(network, x, t)
  x, t = x:detach():requiresGrad(true), t:detach():requiresGrad(true)
  local u = solution(network, x, t)
  local ux, ut = table.unpack(oa.grad(u:sum(), { x, t }, { createGraph = true }))
  local uxx = oa.grad(ux:sum(), { x }, { createGraph = true })[1]
  return ut + u * ux - VISCOSITY * uxx
end

---@return oa.plot.Figure
---@return number error the length of the difference over that of the exact solution, on a grid of places and times
local function compare(network)
  local grid = oa.meshgrid { oa.linspace(0, 1, 101), oa.linspace(-1, 1, 201) }
  local t, x = grid[1]:reshape { -1, 1 }, grid[2]:reshape { -1, 1 }
  local found, truth = solution(network, x, t):reshape { 101, 201 }, exact(x, t):reshape { 101, 201 }
  local shown, dots = oa.matrix({ 0, 10, 40, 100 }, "i32"), { {}, { nil, nil, 4 } }
  local options = { title = "Burgers' equation", xLabel = "x", yLabel = "u", label = "exact" }
  local figure = oa.plot.scatter(grid[2][shown][dots]:flatten(), truth[shown][dots]:flatten(), options)
  for _, row in ipairs(shown:toTable()) do
    figure:line(grid[2][row], found[row], { label = ("network, t = %g"):format(row / 100) })
  end
  return figure, ((found - truth):norm() / truth:norm()):scalar()
end

cli.run(command, function(flags)
  pictures.checkNew(flags)
  device.select(flags)
  oa.setRngSeed(flags.seed)
  local network = nn.Sequential {
    nn.Linear(2, WIDTH), nn.Tanh(),
    nn.Linear(WIDTH, WIDTH), nn.Tanh(),
    nn.Linear(WIDTH, WIDTH), nn.Tanh(),
    nn.Linear(WIDTH, 1),
  }
  local points = { 2 * oa.rand { flags.points, 1 } - 1, oa.rand { flags.points, 1 } }
  local optimizer = optim.Adam(network:parameters())
  local curve, stoppedAt = train(network, optimizer, points, flags, "squared residual", function(x, t)
    return (residual(network, x, t) ^ 2):mean()
  end)
  local figure, relativeError = oa.noGrad(compare, network)
  if relativeError - relativeError ~= 0 then
    cli.fail "the network's outputs are not finite; try a lower --lr"
  end
  figure:save(flags.out)
  pictures.show(curve, flags)
  print(("Relative error %.2e against the exact solution"):format(relativeError))
  stop.report(flags.out, stoppedAt)
end)
