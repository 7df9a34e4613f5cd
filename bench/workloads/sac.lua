-- Learns to swing up a pendulum by soft actor-critic, with two critics and a learned temperature. A step acts once,
-- remembers what followed, and updates every network on a batch of memories. It returns the reward.
local oa = require "oa"
local nn, optim = oa.nn, oa.optim
local Pendulum = require "bench.pendulum"

local OBSERVED, CAPACITY = 3, 10000
local FIELDS = { OBSERVED, 1, 1, OBSERVED } -- of a memory: the state, the action, the reward and the next state
local DISCOUNT, TRACKING, TARGET_ENTROPY, ADAM = 0.99, 0.005, -1, { lr = 1e-3 }
local LEAST_LOG_SPREAD, MOST_LOG_SPREAD = -20, 2
local LOG_ROOT_TAU, TINY = math.log(2 * math.pi) / 2, 1e-6 -- TINY keeps a saturated action's logarithm finite

-- An update's products, counted in forward passes: 3 for the targets, 3 for each critic's training, 3 for the actor's,
-- and 2 for each critic that the actor's gradient passes through.
local PASSES = 16

local function mlp(inputs, hidden, outputs)
  return nn.Sequential {
    nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs),
  }
end

local Actor = nn.Module:extend("Actor")

function Actor:init(hidden) self.layers = mlp(OBSERVED, hidden, 2) end

---Draws actions from a Gaussian squashed by tanh. Also returns their log-densities.
function Actor:forward(states)
  local mean, logSpread = table.unpack(self.layers(states):split({ 1, 1 }, 1))
  logSpread = logSpread:clampMin(LEAST_LOG_SPREAD):clampMax(MOST_LOG_SPREAD)
  local noise = oa.randN(mean:shape())
  local actions = (mean + logSpread:exp() * noise):tanh()
  return actions, -0.5 * noise * noise - LOG_ROOT_TAU - logSpread - (1 + TINY - actions * actions):log()
end

local Critics = nn.Module:extend("Critics")

function Critics:init(hidden)
  self.first, self.second = mlp(OBSERVED + 1, hidden, 1), mlp(OBSERVED + 1, hidden, 1)
end

function Critics:forward(states, actions)
  local both = oa.concat({ states, actions }, 1)
  return self.first(both), self.second(both)
end

---@return fun(memories: oa.Matrix) update trains on a batch of `FIELDS`
local function learner(actor, hidden)
  local critics, targets, logTemperature = Critics(hidden), Critics(hidden), nn.parameter(oa.zeros { 1 })
  targets:loadStateDict(critics:stateDict())
  local leaders, followers = critics:parameters(), targets:parameters()
  local judging = optim.Adam(leaders, ADAM)
  local acting = optim.Adam({ logTemperature, table.unpack(actor:parameters()) }, ADAM)

  local function softReturns(rewards, nextStates, temperature)
    local actions, logDensities = actor(nextStates)
    return rewards + DISCOUNT * (oa.minimum(targets(nextStates, actions)) - temperature * logDensities)
  end

  local function track()
    for i, follower in ipairs(followers) do follower:addInPlace(TRACKING * (leaders[i] - follower)) end
  end

  return function(memories)
    local states, actions, rewards, nextStates = table.unpack(memories:split(FIELDS, 1))
    local temperature = logTemperature:detach():exp()
    local returns = oa.noGrad(softReturns, rewards, nextStates, temperature)
    local first, second = critics(states, actions)
    local criticLoss = oa.mseLoss(first, returns) + oa.mseLoss(second, returns)
    criticLoss:backward()
    judging:step()
    judging:zeroGrad()

    local chosen, logDensities = actor(states)
    local actorLoss = (temperature * logDensities - oa.minimum(critics(states, chosen))):mean()
    local temperatureLoss = -logTemperature * (logDensities:detach():mean() + TARGET_ENTROPY)
    local loss = actorLoss + temperatureLoss
    loss:backward()
    acting:step()
    acting:zeroGrad()
    judging:zeroGrad() -- The actor's loss has reached the critics' weights too.
    oa.noGrad(track)
  end
end

return function(shape, prepare)
  math.randomseed(1)
  local actor, pendulum, taken = Actor(shape.hidden), Pendulum.new(), 0
  local update = learner(actor, shape.hidden)
  local memories, filled, state = oa.zeros { CAPACITY, 2 * OBSERVED + 2 }, oa.zeros { 1 }, oa.zeros { 1, OBSERVED }

  local act = prepare(function(states) return (oa.noGrad(actor, states)) end)
  local learn = prepare(function() update(memories:gather((oa.rand { shape.batch } * filled):cast("i32"))) end)

  local function explore()
    local cosine, sine, speed = pendulum:observe()
    state:write { cosine, sine, speed }
    local action = act(state):scalar()
    local reward, over = pendulum:push(action)
    memories[taken % CAPACITY]:write { cosine, sine, speed, action, reward, pendulum:observe() }
    taken = taken + 1
    filled:write { math.min(taken, CAPACITY) }
    if over then pendulum = Pendulum.new() end
    return reward
  end
  for _ = 1, shape.batch do oa.scope(explore) end

  local function exploreAndLearn()
    local reward = explore()
    learn()
    return reward
  end
  local work = PASSES * shape.batch * shape.hidden * (OBSERVED + 2 + shape.hidden)
  return function() return oa.scope(exploreAndLearn) end, work
end
