-- What PPO, SAC and DQN share: acting, observing, and running a learner's work in slices of time.
--
-- The agent acts by its own copy of the learner's actor, which it refreshes only between whole updates. All that passes
-- between the game and the learner goes through the matrices of one `transition`, so a warm frame allocates none.

local oa = require "oa"
local acting = require "oa.rl.acting"
local capture = require "oa.capture"
local inputs = require "oa.rl.inputs"
local networks = require "oa.rl.networks"
local options = require "oa.options"
local saving = require "oa.rl.saving"
local state = require "oa.state"

local clock, refuse = oa.clock, inputs.refuse

local RECENT_EPISODES = 100

---What an algorithm gives the agent.
---@class oa.rl.Learner
---@field actor oa.rl.Actor
---@field parts oa.nn.Module|table all its networks, and what else it saves that is the same for any number of creatures
---@field optimizers oa.optim.Optimizer[]
---@field memory oa.rl.ReplayBuffer
---@field isOnPolicy? boolean whether the memory is one rollout, which is of use only to the policy that played it
---@field work? table<string, oa.Matrix> what it saves that does depend on the number of creatures
---@field explore fun(scores: oa.Matrix, logSpreads?: oa.Matrix): oa.Matrix draws actions from the actor's results
---@field randomShare? fun(): number of the actions that are drawn uniformly instead
---@field remember fun(isMasked: boolean): boolean stores the transition, and says whether it had use for it
---@field interrupt? fun() hears that the next transition does not follow from the last
---@field startFromImitation fun(guidedUpdates: integer) hears that the actor has been fitted to recorded play
---@field nextStep fun(): oa.Step|function|nil prepares its next piece of work, if it has any
---@field finishStep fun(): boolean hears that this is done, and says whether the actor is fit to act by

---An agent from `oa.rl.PPO`, `SAC` or `DQN`.
---@class oa.rl.Agent
---@field policy oa.rl.Policy a module from `[N, ...]` observations to their best actions; it follows the training
---@field settings oa.rl.Settings private to the library
---@field counters table<string, number> all that it counts, which a checkpoint holds too; private to the library
---@field transition oa.rl.Transition private to the library
---@field learner oa.rl.Learner private to the library
---@field sums number[] of each creature's rewards in its present episode; private to the library
---@field recent number[] a ring of the latest episodes' sums; private to the library
---@field steps table<string, oa.Step|function> private to the library
---@field scratch table<string, any> matrices and arrays that each call fills anew; private to the library
---@field running? oa.Step the learner's work that a slice has left unfinished; private to the library
local Agent = { __name = "agent" }
Agent.__index = Agent

---@param agent oa.rl.Agent
---@param key any
---@param value any
function Agent.__newindex(agent, key, value)
  if agent.settings[key] ~= nil then refuse("agent", "the option %s is fixed when an agent is made", key) end
  rawset(agent, key, value)
end

---@param receiver any
---@param method string
local function checkReceiver(receiver, method)
  if getmetatable(receiver) ~= Agent then refuse(method, "call it with a colon, as in agent:%s(...)", method) end
end

local actSchema = options.declare("rl.Agent:act", { deterministic = options.boolean(false), mask = options.anything() })
local NO_OPTIONS = {}

---@param agent oa.rl.Agent
---@param actions oa.Matrix
---@param hasRows boolean
---@return integer|number[]|oa.Matrix
local function answer(agent, actions, hasRows)
  local scratch = agent.scratch
  if scratch.diverged:read(scratch.list)[1] == 1 then
    refuse("act", "the network gives NaN; lower lr, or scale the observations and rewards down")
  end
  if hasRows then return actions:copy() end
  return agent.settings.actions.low and actions:read {} or actions:read(scratch.list)[1]
end

---@param agent oa.rl.Agent
---@param observation any
---@param mask any
---@return integer|number[]|oa.Matrix
local function actAtBest(agent, observation, mask)
  inputs.isFlatObservation("act", "the observation", observation, agent.settings)
  local observations, hasRows = inputs.observations("act", "the observation", observation, agent.settings)
  local masks = mask ~= nil and inputs.masks("act", mask, agent.settings, #observations) or nil
  local isUsual = #observations == 1 or #observations == agent.settings.count -- Any other would need a recording.
  return answer(agent, (isUsual and agent.steps.decide or agent.scratch.decide)(observations, masks), hasRows)
end

---Checks the observation and the mask, and then copies them into the transition.
---@param agent oa.rl.Agent
---@param observation any
---@param mask any
---@return boolean hasRows
local function takeObservations(agent, observation, mask)
  local settings, transition = agent.settings, agent.transition
  local observations, hasRows = inputs.observations("act", "the observation", observation, settings, settings.count)
  local masks = mask ~= nil and inputs.masks("act", mask, settings, settings.count)
  transition.observations:assign(observations)
  if masks then transition.masks:assign(masks) end
  return hasRows
end

---Chooses an action, and remembers it for `observe`. One observation, a Lua array, gives an integer from 0 or a Lua
---array. A matrix with a row for each creature gives a new matrix.
---
---A `deterministic` action is the policy's best. It is not remembered, and any number of rows will do. A `mask` is true
---for each legal choice.
---@param observation number[]|oa.Matrix
---@param given? {deterministic?: boolean, mask?: boolean[]|oa.Matrix}
---@return integer|number[]|oa.Matrix action
function Agent:act(observation, given, ...)
  checkReceiver(self, "act")
  if select("#", ...) > 0 then options.noMore("act", 2, ...) end
  local asked = given == nil and NO_OPTIONS or options.check("act", given, actSchema)
  if asked.deterministic then return oa.scope(actAtBest, self, observation, asked.mask) end
  local counters, scratch, hasRows = self.counters, self.scratch, false
  local isFlat = self.settings.count == 1
    and inputs.isFlatObservation("act", "the observation", observation, self.settings)
  if isFlat and asked.mask == nil then
    self.transition.observations:write(observation)
  else
    hasRows = oa.scope(takeObservations, self, observation, asked.mask)
  end
  if asked.mask == nil and counters.masked == 1 then self.transition.masks:assign(1) end
  counters.masked, counters.awaiting = asked.mask == nil and 0 or 1, 0
  local share = self.learner.randomShare and self.learner.randomShare()
  if share ~= scratch.share then scratch.randomShare:assign(share) end
  scratch.share = share
  self.steps.explore()
  local action = answer(self, scratch.chosen, hasRows)
  counters.awaiting = 1
  return action
end

---@param agent oa.rl.Agent
---@param observation any
local function takeNextObservations(agent, observation)
  local settings = agent.settings
  local observations = inputs.observations("observe", "the next observation", observation, settings, settings.count)
  agent.transition.nextObservations:assign(observations)
end

---Adds the rewards to the episodes, and closes those that have ended.
---@param agent oa.rl.Agent
local function countRewards(agent)
  local scratch, sums, counters = agent.scratch, agent.sums, agent.counters
  scratch.endedCount = 0
  for creature = 1, agent.settings.count do
    local sum = sums[creature] + scratch.rewards[creature]
    local ended = scratch.terminated[creature] + scratch.truncated[creature] > 0
    sums[creature] = ended and 0 or sum
    if ended then
      agent.recent[counters.episodes % RECENT_EPISODES + 1], counters.episodes = sum, counters.episodes + 1
      scratch.ended[scratch.endedCount + 1], scratch.endedCount = sum, scratch.endedCount + 1
    end
  end
end

---Says what came of the last action. With several creatures, each argument has a value or a row for each.
---
---Where an episode has ended, `nextObservation` is its last one, and not the first of the next. It is `terminated` if
---nothing more can be earned, as after a death or a win, and `truncated` if only its time is up.
---@param reward number|number[]|oa.Matrix
---@param nextObservation number[]|oa.Matrix
---@param terminated? boolean|boolean[]|oa.Matrix
---@param truncated? boolean|boolean[]|oa.Matrix
function Agent:observe(reward, nextObservation, terminated, truncated, ...)
  checkReceiver(self, "observe")
  if select("#", ...) > 0 then options.noMore("observe", 4, ...) end
  local counters, scratch, transition, count = self.counters, self.scratch, self.transition, self.settings.count
  if counters.awaiting == 0 then
    refuse("observe", "no action awaits its outcome; call act first, without deterministic")
  end
  inputs.rewards(reward, scratch.rewards, count)
  inputs.flags("terminated", terminated, scratch.terminated, count)
  inputs.flags("truncated", truncated, scratch.truncated, count)
  if count == 1 and inputs.isFlatObservation("observe", "the next observation", nextObservation, self.settings) then
    transition.nextObservations:write(nextObservation)
  else
    oa.scope(takeNextObservations, self, nextObservation)
  end
  transition.rewards:write(scratch.rewards)
  transition.terminated:write(scratch.terminated)
  transition.truncated:write(scratch.truncated)
  counters.steps, counters.awaiting = counters.steps + count, 0
  local isKept = self.learner.remember(counters.masked == 1)
  -- New statistics would change what an imitated policy does.
  if isKept and self.settings.normalize and counters.imitated == 0 then self.steps.normalize() end
  countRewards(self)
end

---@param agent oa.rl.Agent
local function finishStep(agent)
  agent.running = nil
  if agent.learner.finishStep() then agent.steps.publish() end
end

---Completes the work that a slice has left unfinished. A deadline or Ctrl-C may have ended it instead.
---@param agent oa.rl.Agent
local function settle(agent)
  if agent.running and capture.isUnderWay(agent.running) then
    agent.running:resume(math.huge)
    finishStep(agent)
  end
  agent.running = nil
end

---@param agent oa.rl.Agent
---@return oa.Step|function|nil
local function nextStep(agent)
  local step, schedule = agent.learner.nextStep(), agent.settings.lr
  if step and type(schedule) == "function" then
    local lr = options.argument("train", "the result of lr", schedule(agent.counters.steps), options.nonNegative())
    for _, optimizer in ipairs(agent.learner.optimizers) do optimizer:setLr(lr) end
  end
  return step
end

---Trains for about that long, or until the experience so far calls for no more. An update that does not fit goes on
---in the next call.
---@param milliseconds number `math.huge` does all that is due
---@return integer updates how many were finished
function Agent:train(milliseconds, ...)
  checkReceiver(self, "train")
  options.noMore("train", 1, ...)
  local before = self.counters.updates
  if milliseconds == math.huge then
    settle(self)
    for step in nextStep, self do
      step()
      finishStep(self)
    end
    return self.counters.updates - before
  end
  options.argument("train", "the time in milliseconds", milliseconds, options.limit)
  local deadline = clock() + milliseconds / 1000
  repeat
    if not (self.running and capture.isUnderWay(self.running)) then
      self.running = nextStep(self) --[[@as oa.Step?]]
      if not self.running then break end
      self.running:start()
    end
    if not self.running:resume(math.max(0, deadline - clock()) * 1000) then break end
    finishStep(self)
  until clock() >= deadline
  return self.counters.updates - before
end

---Runs the loop of `act`, `observe` and `train` for so many `steps`, with a progress bar and then a plot.
---
---An environment has `reset()`, which gives an observation, and `step(action)`, which gives an observation, a reward,
---`terminated` and `truncated`. It may have `mask()`. An agent for several creatures takes an array of as many.
---@param environment table
---@param given {steps: integer, progress?: boolean, plot?: boolean|string, onEpisode?: function}
---@return number[] returns the sum of the rewards of each episode that ended
function Agent:learn(environment, given, ...)
  checkReceiver(self, "learn")
  options.noMore("learn", 2, ...)
  return require "oa.rl.loop"(self, environment, given)
end

---Trains the policy to do what was done in recorded play. Rewards can then take it further.
---@param observations oa.Matrix|number[][] `[N, ...]`
---@param actions oa.Matrix|integer[]|number[][] as `act` would give them
---@param given? {epochs?: integer, batchSize?: integer, lr?: number, guidedUpdates?: integer, mask?: oa.Matrix|table}
---@return number loss the mean of the last epoch
function Agent:imitate(observations, actions, given, ...)
  checkReceiver(self, "imitate")
  options.noMore("imitate", 3, ...)
  return oa.scope(require "oa.rl.imitation", self, observations, actions, given, settle)
end

---How far it has come. `meanReturn` is over the last 100 episodes, and nil until one has ended.
---@return {steps: integer, episodes: integer, updates: integer, meanReturn?: number}
function Agent:statistics(...)
  checkReceiver(self, "statistics")
  options.noMore("statistics", 0, ...)
  local counters, total = self.counters, 0
  for _, sum in ipairs(self.recent) do total = total + sum end
  local meanReturn = counters.episodes > 0 and total / math.min(counters.episodes, RECENT_EPISODES) or nil
  return { steps = counters.steps, episodes = counters.episodes, updates = counters.updates, meanReturn = meanReturn }
end

---All that it has learned and remembers, as matrices by name. An update that is under way is finished first.
---@return table<string, oa.Matrix>
function Agent:stateDict(...)
  checkReceiver(self, "stateDict")
  options.noMore("stateDict", 0, ...)
  settle(self)
  return saving.stateDict(self)
end

---Takes over what `stateDict` gave, or raises having changed nothing. The number of creatures may differ.
---@param dict table<string, oa.Matrix>
function Agent:loadStateDict(dict, ...)
  checkReceiver(self, "loadStateDict")
  options.noMore("loadStateDict", 1, ...)
  options.argument("loadStateDict", "the state", dict, options.table())
  settle(self)
  oa.noGrad(oa.scope, saving.load, self, dict)
end

---Writes the policy as an ONNX file, from `observations` to `actions` and `scores`, for any number of rows.
---@param path string
function Agent:export(path, ...)
  checkReceiver(self, "export")
  options.noMore("export", 1, ...)
  local example = state.makeOn(self.settings.device, oa.zeros, { 1, table.unpack(self.settings.observations) })
  local names = { inputNames = { "observations" }, outputNames = { "actions", "scores" } }
  oa.onnx.export(path, self.policy, { example }, names)
end

---@param settings oa.rl.Settings
---@param actor oa.rl.Actor
---@param newLearner fun(agent: oa.rl.Agent): oa.rl.Learner
---@return oa.rl.Agent
return function(settings, actor, newLearner)
  local copy, follow = networks.follower(actor)
  local agent = setmetatable({
    settings = settings,
    policy = networks.policy(copy, settings),
    counters = { steps = 0, episodes = 0, updates = 0, awaiting = 0, masked = 0, imitated = 0, plannedSteps = 0 },
    transition = acting.newTransition(settings),
    sums = {},
    recent = {},
  }, Agent)
  for creature = 1, settings.count do agent.sums[creature] = 0 end
  for episode = 1, RECENT_EPISODES do agent.recent[episode] = 0 end
  agent.scratch = {
    list = {}, rewards = {}, terminated = {}, truncated = {},
    ended = {}, endedCount = 0,
    chosen = agent.transition.actions:copy():keep(), diverged = oa.zeros({ 1 }, "bool"):keep(),
    randomShare = oa.zeros { 1 }:keep(),
  }
  agent.learner = newLearner(agent)
  agent.steps = acting.captureSteps(agent, follow)
  return agent
end
