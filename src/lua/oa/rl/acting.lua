-- The matrices and the captured steps by which an agent acts. Private to the library.

local oa = require "oa"
local networks = require "oa.rl.networks"

local acting = {}

---One step of every creature. Each matrix is `[count, ...]`.
---@class oa.rl.Transition
---@field observations oa.Matrix
---@field masks? oa.Matrix the choices that were legal
---@field actions oa.Matrix `"i32"` choices, or floats as the agent has them
---@field rewards oa.Matrix
---@field nextObservations oa.Matrix before any reset
---@field terminated oa.Matrix
---@field truncated oa.Matrix

---@param settings oa.rl.Settings
---@return oa.rl.Transition
function acting.newTransition(settings)
  local count, actions = settings.count, settings.actions
  local shape = { count, table.unpack(settings.observations) }
  return {
    observations = oa.zeros(shape):keep(),
    masks = not actions.low and oa.ones({ count, actions.size }, "bool"):keep() or nil,
    actions = (actions.low and oa.zeros { count, actions.size } or oa.zeros({ count }, "i32")):keep(),
    rewards = oa.zeros { count }:keep(),
    nextObservations = oa.zeros(shape):keep(),
    terminated = oa.zeros({ count }, "bool"):keep(),
    truncated = oa.zeros({ count }, "bool"):keep(),
  }
end

---@param actions oa.Matrix
---@param masks? oa.Matrix
---@param share oa.Matrix `[1]`
---@return oa.Matrix actions of which that share are now uniform draws among the legal ones
local function someAtRandom(actions, masks, share)
  local draws = oa.rand((masks or actions):shape())
  local uniform = masks and oa.where(masks, draws, -1):argMaxAlong(-1) or 2 * draws - 1
  return oa.where(oa.rand(masks and { #actions } or { #actions, 1 }):lt(share), uniform, actions)
end

---The steps that serve `act` and `observe`, and the one that lets the policy `follow` the learner's actor.
---@param agent oa.rl.Agent
---@param follow fun(share: number)
---@return table<string, oa.Step|function>
function acting.captureSteps(agent, follow)
  local settings, policy, learner = agent.settings, agent.policy, agent.learner
  local transition, scratch = agent.transition, agent.scratch
  local function explore()
    local scores, logSpreads = policy.actor(policy.normalizer(transition.observations), transition.masks)
    -- NaNs get an error of the agent's own, once `diverged` has been read.
    local actions = learner.explore(scores:nanToNum { negInf = -math.huge }, logSpreads)
    if learner.randomShare then actions = someAtRandom(actions, transition.masks, scratch.randomShare) end
    transition.actions:assign(actions)
    scratch.chosen:assign(networks.stretch(policy, actions))
    scratch.diverged:assign(scores:isnan():any())
  end
  function scratch.decide(observations, masks)
    local actions, scores = policy:forward(observations, masks) -- without its hooks, as in `explore`
    scratch.diverged:assign(scores:isnan():any())
    return actions
  end
  local normalizer = policy.normalizer --[[@as oa.rl.Normalizer]]
  return {
    explore = networks.capture(settings, policy, explore),
    decide = networks.capture(settings, policy, scratch.decide),
    normalize = networks.capture(settings, normalizer, function() normalizer:update(transition.observations) end),
    publish = oa.capture(function() follow(1) end),
  }
end

return acting
