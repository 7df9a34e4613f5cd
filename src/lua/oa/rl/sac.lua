-- Soft actor-critic, with a learned temperature (Haarnoja and others, 2018).
--
-- Two critics learn the worth of an action: its reward, and then the soft value of what follows, which is the lower of
-- two slow copies' opinions plus the entropy times a temperature. The actor climbs that soft value. The temperature
-- rises while the actor's entropy is below a target, and falls while it is above.

local oa = require "oa"
local networks = require "oa.rl.networks"
local newAgent = require "oa.rl.agent"
local offPolicy = require "oa.rl.offpolicy"
local options = require "oa.options"
local rules = require "oa.rl.settings"
local spaces = require "oa.rl.spaces"

local nn = oa.nn

local LOG_ROOT_TAU, TINY = math.log(2 * math.pi) / 2, 1e-6 -- TINY keeps a saturated action's logarithm finite
local IMITATING_TEMPERATURE = 0.01 -- The usual first one, 1, would drive imitated actions to the middle of their range.

local checkOptions = rules.declare("rl.SAC", offPolicy.schema {
  actions = options.required(spaces.box()),
  critics = options.tuple(2, rules.module()),
  hidden = spaces.widths { 256, 256 },
  lr = rules.rate(3e-4),
  batchSize = options.count(256),
  trainEvery = options.count(1),
  tau = options.probability(0.005),
  entropyWeight = options.positive(),
  targetEntropy = options.number(),
})

---@class oa.rl.Critics: oa.nn.Module
---@field first oa.nn.Module
---@field second oa.nn.Module
---@field joins boolean whether they take the observation and the action as one row
---@overload fun(settings: oa.rl.Settings): oa.rl.Critics
local Critics = nn.Module:extend "Critics"

---@param settings oa.rl.Settings
function Critics:init(settings)
  local size, given = settings.actions.size, settings.critics or {}
  for index, critic in ipairs(given) do
    networks.probe(settings, "critic " .. index, critic, { 1 }, oa.zeros { 2, size })
  end
  self.first = given[1] or networks.perceptron(settings, 1, size)
  self.second = given[2] or networks.perceptron(settings, 1, size)
  self.joins = not settings.critics
end

---@param observations oa.Matrix
---@param actions oa.Matrix
---@return oa.Matrix first `[N]`
---@return oa.Matrix second
function Critics:forward(observations, actions)
  local seen, done = observations, actions --[[@as oa.Matrix?]]
  if self.joins then seen, done = oa.concat({ observations:flatten(1), actions }, 1), nil end
  return networks.call(self.first, seen, done):reshape { -1 }, networks.call(self.second, seen, done):reshape { -1 }
end

---Draws the tanh of a normal variable. Its density is the normal one over the slope of tanh, which is `1 - tanh²`.
---@param means oa.Matrix
---@param logSpreads oa.Matrix
---@return oa.Matrix actions
---@return oa.Matrix logProbs `[N]`
local function draw(means, logSpreads)
  local noise = oa.randN(means:shape())
  local actions = (means + logSpreads:exp() * noise):tanh()
  local logProbs = -0.5 * noise * noise - LOG_ROOT_TAU - logSpreads - (1 + TINY - actions * actions):log()
  return actions, logProbs:reduceSum(-1)
end

---@param agent oa.rl.Agent
---@param actor oa.rl.Actor
---@return oa.rl.Learner
local function newLearner(agent, actor)
  local settings, counters, transition = agent.settings, agent.counters, agent.transition
  local critics, targetEntropy = Critics(settings), settings.targetEntropy or -settings.actions.size
  local targets, follow = networks.follower(critics)
  local logTemperature = nn.parameter(oa.full({ 1 }, math.log(settings.entropyWeight or 1)))
  local judging = rules.adam(settings, critics:parameters())
  local acting = rules.adam(settings, { logTemperature, table.unpack(actor:parameters()) })

  local function softReturns(batch, temperature)
    local actions, logProbs = draw(actor(batch.nextObservations))
    local softValues = oa.minimum(targets(batch.nextObservations, actions)) - temperature * logProbs
    return batch.rewards + settings.gamma * oa.where(batch.terminated, 0, softValues)
  end

  local function descend(optimizer, loss)
    judging:zeroGrad()
    acting:zeroGrad()
    loss:backward()
    optimizer:step()
    judging:zeroGrad() -- The actor's loss reaches the critics' weights too, and a replay skips what nobody reads.
  end

  local function update(batch, taught, weight)
    local temperature = logTemperature:detach():exp()
    local returns = oa.noGrad(softReturns, batch, temperature)
    local first, second = critics(batch.observations, batch.actions)
    descend(judging, 0.5 * (oa.mseLoss(first, returns) + oa.mseLoss(second, returns)))
    local means, logSpreads = actor(batch.observations)
    local actions, logProbs = draw(means, logSpreads)
    local loss = (temperature * logProbs - oa.minimum(critics(batch.observations, actions))):mean()
    if not settings.entropyWeight then loss = loss - logTemperature * (logProbs:detach():mean() + targetEntropy) end
    if taught then -- The pull grows with the values, so that the rewards' units do not matter.
      loss = loss + weight * (1 + returns:abs():mean()) * oa.mseLoss(means:tanh(), taught:tanh())
    end
    descend(acting, loss)
    follow(settings.tau)
  end

  local learner = offPolicy.complete(agent, {
    actor = actor,
    parts = networks.group { actor = actor, critics = critics, targets = targets, logTemperature = logTemperature },
    optimizers = { acting, judging },
    explore = draw,
    randomShare = function() return counters.steps < settings.learningStarts and counters.imitated == 0 and 1 or 0 end,
  }, {
    observations = transition.observations, actions = transition.actions, rewards = transition.rewards,
    nextObservations = transition.nextObservations, terminated = transition.terminated,
  }, update)

  local startFromImitation = learner.startFromImitation
  function learner.startFromImitation(guidedUpdates)
    startFromImitation(guidedUpdates)
    if not settings.entropyWeight then oa.noGrad(oa.assign, logTemperature, math.log(IMITATING_TEMPERATURE)) end
  end
  return learner
end

---An agent that learns continuous actions by soft actor-critic. It needs the fewest steps of play, and the most
---computing for each.
---@param config table
---@return oa.rl.Agent
return function(config, ...)
  local settings = checkOptions(config, ...)
  local actor = networks.actor(settings, { 2 * settings.actions.size, settings.actions.size }, "tanh")
  return newAgent(settings, actor, function(agent) return newLearner(agent, actor) end)
end
