-- A network learns to tell two colours of dots apart, a few milliseconds in each frame. Left and right clicks add dots.
-- From the project's root: make luajit && LUA_CPATH='build/luajit/?.so' love examples/embed/love
-- luacheck: std luajit+love
---@diagnostic disable: undefined-global

local oa = require "oa"
local nn, optim = oa.nn, oa.optim

local SIZE, CELLS, BATCH, BUDGET_MILLISECONDS = 512, 64, 128, 4
local COLORS = { [0] = { 1, 0.6, 0.2 }, { 0.2, 0.6, 1 } }

local model = nn.Sequential { nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2) }
local optimizer = optim.Adam(model:parameters(), { lr = 1e-2 })
local step = oa.capture(function(points, labels)
  optimizer:zeroGrad()
  local loss = oa.crossEntropy(model(points), labels)
  loss:backward()
  optimizer:step()
  return loss
end)

-- Coordinates run from -1 to 1.
local dots, cellCentres, blueness, caption, training = {}, {}, {}, "", false
for i = 1, 120 do
  local label, radius = i % 2, 0.1 + i / 150
  local angle = 8 * radius + label * math.pi
  dots[i] = { radius * math.cos(angle), radius * math.sin(angle), label = label }
end
for cell = 0, CELLS * CELLS - 1 do
  cellCentres[cell + 1] = { (cell % CELLS + 0.5) / CELLS * 2 - 1, (math.floor(cell / CELLS) + 0.5) / CELLS * 2 - 1 }
end
local grid = oa.matrix(cellCentres)

local function startStep()
  local points, labels = {}, {}
  for i = 1, BATCH do
    local dot = dots[math.random(#dots)]
    points[i], labels[i] = { dot[1], dot[2] }, dot.label
  end
  step:start(oa.matrix(points), oa.matrix(labels, "i32"))
end

local function classifyGrid() model(grid):softmax()[{ {}, 1 }]:read(blueness) end

function love.load() love.window.setMode(SIZE, SIZE) end

function love.mousepressed(x, y, button)
  dots[#dots + 1] = { x / SIZE * 2 - 1, y / SIZE * 2 - 1, label = button == 1 and 0 or 1 }
end

function love.update()
  if not training then startStep() end
  local finished, loss = step:resume(BUDGET_MILLISECONDS)
  training = not finished
  if finished then
    caption = ("loss %.3f"):format(loss:at(0))
    oa.noGrad(oa.scope, classifyGrid)
  end
end

function love.draw()
  local width = SIZE / CELLS
  for cell, blue in ipairs(blueness) do
    love.graphics.setColor(0.4 - 0.3 * blue, 0.25, 0.1 + 0.3 * blue)
    love.graphics.rectangle("fill", (cell - 1) % CELLS * width, math.floor((cell - 1) / CELLS) * width, width, width)
  end
  for _, dot in ipairs(dots) do
    love.graphics.setColor(COLORS[dot.label])
    love.graphics.circle("fill", (dot[1] + 1) / 2 * SIZE, (dot[2] + 1) / 2 * SIZE, 4)
  end
  love.graphics.setColor(1, 1, 1)
  love.graphics.print(caption, 8, 8)
end
