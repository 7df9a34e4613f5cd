-- `agent:imitate`: fitting the policy to recorded play. Private to the library.

local oa = require "oa"
local inputs = require "oa.rl.inputs"
local networks = require "oa.rl.networks"
local options = require "oa.options"

local refuse, showShape = inputs.refuse, options.showShape

local ROUNDING = 1e-5 -- of a continuous action's range, by which a recorded one may lie outside it
local LEAST_SPREAD = 0.1 -- of exploration around imitated actions, which run from -1 to 1

local schema = options.declare("rl.Agent:imitate", {
  epochs = options.count(20),
  batchSize = options.count(64),
  lr = options.positive(1e-3),
  guidedUpdates = options.natural(10000),
  mask = options.anything(),
})

---@param agent oa.rl.Agent
---@param given any
---@param rows integer
---@param masks? oa.Matrix
---@return oa.Matrix actions as the agent has them
local function checkedActions(agent, given, rows, masks)
  local policy, size = agent.policy, agent.settings.actions.size
  local actions = inputs.matrix("imitate", "the actions", given, agent.settings.device)
  local shape, isColumn = policy.low and { rows, size } or { rows }, size == 1 or not policy.low
  if not (options.hasShape(actions, shape) or isColumn and #actions == rows and actions:size() == rows) then
    refuse("imitate", "the actions must have the shape %s, got %s", showShape(shape), showShape(actions:shape()))
  end
  actions = actions:reshape(shape)
  local function expect(holds, rule) inputs.refuseWhere("imitate", "the actions", actions, holds:bitwiseNot(), rule) end
  if policy.low then
    local shrunk = (actions - policy.low) * (2 / (policy.high - policy.low)) - 1
    expect(shrunk:abs():le(1 + ROUNDING), "an action must lie between low and high")
    return shrunk
  end
  expect(actions:round():clamp(0, size - 1):eq(actions), ("an action must be an integer from 0 to %d"):format(size - 1))
  local choices = actions:cast "i32"
  if masks then expect(masks:gatherAlong(choices:unsqueeze(1), 1):reshape { -1 }, "the mask forbids that action") end
  return choices
end

---@param agent oa.rl.Agent
---@param observations any
---@param actions any
---@param given any
---@param settle fun(agent: oa.rl.Agent) finishes an update that is under way
---@return number loss
return function(agent, observations, actions, given, settle)
  local asked, settings, learner = options.check("imitate", given, schema), agent.settings, agent.learner
  if given and given.guidedUpdates and not agent.counters.guidedUpdates then
    refuse("imitate", "guidedUpdates is for SAC and DQN; PPO needs no pull toward the imitated policy")
  end
  observations = inputs.observations("imitate", "the observations", observations, settings)
  local rows = options.argument("imitate", "the number of observations", #observations, options.count())
  local masks = asked.mask ~= nil and inputs.masks("imitate", asked.mask, settings, rows) or nil
  actions = checkedActions(agent, actions, rows, masks)
  settle(agent)

  local actor, normalizer = learner.actor, agent.policy.normalizer --[[@as oa.rl.Normalizer]]
  local optimizer, total = oa.optim.Adam(actor:parameters(), { lr = asked.lr }), oa.zeros { 1 }:to(settings.device)
  if settings.normalize then normalizer:update(observations) end
  local step = networks.capture(settings, actor, function(indices)
    local scores = actor(normalizer(observations:gather(indices)), masks and masks:gather(indices))
    local loss = not actor.bounding and oa.crossEntropy(scores, actions:gather(indices))
      or oa.mseLoss(actor.bounding == "tanh" and scores:tanh() or scores, actions:gather(indices))
    optimizer:zeroGrad()
    loss:backward()
    optimizer:step()
    total:addInPlace(loss:detach() * #indices)
  end)
  local function epoch()
    local order = oa.randPerm(rows):to(settings.device)
    total:assign(0)
    for first = 0, rows - 1, asked.batchSize do step(order[{ { first, first + asked.batchSize } }]) end
  end
  for _ = 1, asked.epochs do oa.scope(epoch) end

  local loss = total:scalar() / rows
  if actor.logSpread then oa.noGrad(oa.assign, actor.logSpread, math.log(math.max(LEAST_SPREAD, math.sqrt(loss)))) end
  agent.steps.publish()
  agent.counters.imitated = 1
  learner.startFromImitation(asked.guidedUpdates)
  return loss
end
