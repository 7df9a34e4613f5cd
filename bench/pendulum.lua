-- A rod of one metre and one kilogram on a pivot, which a weak motor must swing up and hold. pendulum.py is its twin.
local GRAVITY, TICK, MOST_TORQUE, MOST_SPEED, EPISODE = 10, 0.05, 2, 8, 200

---@class bench.Pendulum
---@field angle number from upright
---@field speed number
---@field ticks integer since the episode began
local Pendulum = {}
Pendulum.__index = Pendulum

---@return bench.Pendulum
function Pendulum.new()
  return setmetatable({ angle = math.pi * (2 * math.random() - 1), speed = 2 * math.random() - 1, ticks = 0 }, Pendulum)
end

---@return number cosine, number sine, number speed
function Pendulum:observe() return math.cos(self.angle), math.sin(self.angle), self.speed end

---@param action number from -1 to 1
---@return number reward
---@return boolean over whether the episode's time is up
function Pendulum:push(action)
  local torque, tilt = MOST_TORQUE * action, (self.angle + math.pi) % (2 * math.pi) - math.pi
  local cost = tilt ^ 2 + 0.1 * self.speed ^ 2 + 0.001 * torque ^ 2
  local acceleration = 1.5 * GRAVITY * math.sin(self.angle) + 3 * torque -- a rod's moment of inertia is a third
  self.speed = math.max(-MOST_SPEED, math.min(MOST_SPEED, self.speed + TICK * acceleration))
  self.angle, self.ticks = self.angle + TICK * self.speed, self.ticks + 1
  return -cost, self.ticks == EPISODE
end

return Pendulum
