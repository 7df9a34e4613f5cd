-- Proximal policy optimisation (Schulman and others, 2017).
--
-- The agent plays a rollout with one policy, and then makes several passes over it. Each update raises the probability
-- of the actions that did better than the critic expected, but gains nothing by moving one further than `clip` from
-- where it was. Steps that a game takes meanwhile come from a policy that is about to be replaced, and are not kept.

local oa = require "oa"
local estimateAdvantages = require "oa.rl.advantages"
local networks = require "oa.rl.networks"
local newAgent = require "oa.rl.agent"
local options = require "oa.options"
local replay = require "oa.rl.replay"
local rules = require "oa.rl.settings"
local spaces = require "oa.rl.spaces"

local nn, distributions = oa.nn, oa.distributions

local ROLLOUT, LEAST_STEPS = 2048, 32 -- by default: of all creatures together, and of each
local ASSESSED_ROWS = 256 -- at a time, which bounds the memory that a large network takes
local ADAM_EPS, TINY, KL_SLACK = 1e-5, 1e-8, 1.5

local checkOptions = rules.declare("rl.PPO", {
  actions = options.required(spaces.either()),
  critic = rules.module(),
  hidden = spaces.widths { 64, 64 },
  activation = options.oneOf({ "tanh", "relu" }, "tanh"),
  lr = rules.rate(3e-4),
  rolloutSteps = options.count(),
  batchSize = options.count(64),
  epochs = options.count(10),
  gaeLambda = options.probability(0.95),
  clip = options.positive(0.2),
  entropyWeight = options.nonNegative(0),
  valueWeight = options.nonNegative(0.5),
  maxGradNorm = options.positive(0.5),
  targetKl = options.positive(),
})

---@param network oa.nn.Module
---@param lastGain number
---@return oa.nn.Module
local function orthogonal(network, lastGain)
  local layers = network:modules(nn.Linear) --[=[@as table[]]=]
  for index, layer in ipairs(layers) do
    nn.init.orthogonal(layer.weight, index == #layers and lastGain or math.sqrt(2))
    nn.init.zeros(layer.bias)
  end
  return network
end

---@param actions oa.Matrix
---@param scores oa.Matrix
---@param logSpreads? oa.Matrix
---@return oa.Matrix logProbs `[N]`
---@return oa.Matrix entropies
local function judge(actions, scores, logSpreads)
  if not logSpreads then
    local choice = distributions.Categorical { logits = scores }
    return choice:logProb(actions), choice:entropy()
  end
  local normal = distributions.Normal(scores, logSpreads:exp())
  return normal:logProb(actions):reduceSum(-1), normal:entropy():reduceSum(-1)
end

---@param scores oa.Matrix
---@param logSpreads? oa.Matrix
---@return oa.Matrix
local function explore(scores, logSpreads)
  return logSpreads and scores + logSpreads:exp() * oa.randN(scores:shape()) or oa.sampleLogits(scores)
end

---The work on a full rollout, as three captured steps. The first and the last take the rows from `first` on.
---@param agent oa.rl.Agent
---@param learner oa.rl.Learner
---@param first oa.Matrix `[1]`
---@return table<string, oa.Step|function>
local function captureSteps(agent, learner, first)
  local settings, policy, parts, optimizer = agent.settings, agent.policy, learner.parts, learner.optimizers[1]
  local rollout, work, rows = learner.memory.fields, learner.work --[[@as table]], learner.memory.capacity
  local oldCritic, refreshCritic = networks.follower(parts.critic)
  local function valuesBy(critic, observations) return networks.call(critic, observations):reshape { -1 } end
  local function seen(name, indices) return policy.normalizer(rollout[name]:gather(indices)) end
  local function judged(actor, observations, indices)
    return judge(rollout.actions:gather(indices), actor(observations, rollout.masks and rollout.masks:gather(indices)))
  end

  local function assess()
    refreshCritic(1)
    local indices = (first + oa.arange(math.min(rows, ASSESSED_ROWS))):clampMax(rows - 1)
    local observations = seen("observations", indices)
    work.logProbs[indices] = judged(policy.actor, observations, indices)
    work.values[indices] = valuesBy(oldCritic, observations)
    work.nextValues[indices] = valuesBy(oldCritic, seen("nextObservations", indices))
  end

  local function estimate()
    local function byStep(m) return m:reshape { -1, settings.count } end
    local advantages = estimateAdvantages {
      rewards = byStep(rollout.rewards), values = byStep(work.values), nextValues = byStep(work.nextValues),
      terminated = byStep(rollout.terminated), truncated = byStep(rollout.truncated),
      gamma = settings.gamma, gaeLambda = settings.gaeLambda,
    }
    work.advantages:assign(advantages:reshape { -1 })
  end

  local function improve()
    local indices = work.order:gather(first + oa.arange(settings.batchSize))
    local observations, advantages = seen("observations", indices), work.advantages:gather(indices)
    local returns = advantages + work.values:gather(indices)
    if settings.batchSize > 1 then advantages = (advantages - advantages:mean()) / (advantages:std() + TINY) end
    local logProbs, entropies = judged(parts.actor, observations, indices)
    local logRatios = logProbs - work.logProbs:gather(indices)
    local ratios = logRatios:exp()
    if settings.targetKl then work.divergence:assign((ratios - 1 - logRatios):detach():mean()) end
    local gains = oa.minimum(ratios * advantages, ratios:clamp(1 - settings.clip, 1 + settings.clip) * advantages)
    if settings.entropyWeight > 0 then gains = gains + settings.entropyWeight * entropies end
    local loss = settings.valueWeight * oa.mseLoss(valuesBy(parts.critic, observations), returns) - gains:mean()
    optimizer:zeroGrad()
    loss:backward()
    oa.optim.clipGradNorm(parts:parameters(), settings.maxGradNorm)
    optimizer:step()
  end

  return {
    assess = networks.capture(settings, networks.group { policy = policy, critic = oldCritic }, assess),
    estimate = oa.capture(estimate),
    improve = networks.capture(settings, parts, improve),
  }
end

---@param agent oa.rl.Agent
---@param parts oa.nn.Module|table
---@return oa.rl.Learner
local function newLearner(agent, parts)
  local settings, counters, count = agent.settings, agent.counters, agent.settings.count
  local rows = count * (settings.rolloutSteps or math.max(LEAST_STEPS, math.ceil(ROLLOUT / count)))
  settings.batchSize = math.min(settings.batchSize, rows)
  local memory, work = replay.new(rows), { order = oa.arange(rows):keep(), divergence = oa.zeros { 1 }:keep() }
  for _, name in ipairs { "logProbs", "values", "nextValues", "advantages" } do
    work[name] = oa.zeros { rows }:keep()
  end
  local add = replay.feed(memory, agent.transition --[[@as table]])
  local optimizers = { rules.adam(settings, parts:parameters(), ADAM_EPS) }
  local learner = { actor = parts.actor, parts = parts, optimizers = optimizers, memory = memory, work = work }
  local first = oa.zeros({ 1 }, "i32"):keep()
  local steps = captureSteps(agent, learner, first)
  learner.explore, learner.isOnPolicy = explore, true

  function learner.remember()
    if memory:size() == rows then return false end
    add()
    return true
  end

  function learner.interrupt()
    if memory:size() % rows > 0 then memory.fields.truncated:assign(1, { replay.newest(memory, count) }) end
  end

  -- `stage` counts the steps done on this rollout: the assessments, one estimate, and then the batches of each epoch.
  local assessments, batches = math.ceil(rows / ASSESSED_ROWS), math.floor(rows / settings.batchSize)
  local function shuffle() work.order:assign(oa.randPerm(rows):to(settings.device)) end
  counters.stage = 0

  function learner.nextStep()
    if memory:size() < rows then return nil end
    local batch = (counters.stage - assessments - 1) % batches
    if counters.stage <= assessments then
      first:assign(counters.stage * ASSESSED_ROWS)
      return counters.stage < assessments and steps.assess or steps.estimate
    elseif batch == 0 then
      oa.scope(shuffle)
    end
    first:assign(batch * settings.batchSize)
    return steps.improve
  end

  function learner.startFromImitation() -- The rollout came from the policy before.
    counters.stage = 0
    replay.seek(memory, 0, 0)
  end

  function learner.finishStep()
    local wasUpdate = counters.stage > assessments
    local isFarEnough = wasUpdate and settings.targetKl and work.divergence:scalar() > KL_SLACK * settings.targetKl
    counters.stage, counters.updates = counters.stage + 1, counters.updates + (wasUpdate and 1 or 0)
    if counters.stage <= assessments + settings.epochs * batches and not isFarEnough then return false end
    counters.stage = 0
    replay.seek(memory, 0, 0)
    return true
  end

  return learner
end

---An agent that learns by proximal policy optimisation, with choices or continuous actions. It is the steadiest of the
---three, and takes the least computing for each step, so try it first.
---@param config table
---@return oa.rl.Agent
return function(config, ...)
  local settings = checkOptions(config, ...)
  local actor = networks.actor(settings, { settings.actions.size }, "clamp")
  if not settings.network then orthogonal(actor, 0.01) end
  if settings.critic then networks.probe(settings, "the critic", settings.critic, { 1 }) end
  local critic = settings.critic or orthogonal(networks.perceptron(settings, 1), 1)
  return newAgent(settings, actor, function(agent)
    return newLearner(agent, networks.group { actor = actor, critic = critic })
  end)
end
