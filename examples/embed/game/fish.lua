-- One network steers every fish, and learns by deep Q-learning while the game runs. Save a change to this file and the
-- game picks it up, keeping the weights if they still fit.
-- luacheck: read globals oa nn optim, globals start act learn save
---@diagnostic disable: lowercase-global, undefined-global

local HIDDEN, BATCH, LEARNING_RATE = 64, 256, 1e-3
local DISCOUNT, EXPLORATION = 0.9, 0.1
local REMEMBERED_DECISIONS, STEPS_PER_COPY = 1000, 30

local pond, fishCount, senseCount
-- Using `learner` between the slices of its update would finish that at once, past the frame's budget. So the fish
-- follow `settled`, a recent copy, which also gives Q-learning its steady targets.
local learner, settled, optimizer
local memory, decisions = {}, 0
local training, steps = false, 0

---@return table network from a fish's senses to the worth of each turn
local function newNetwork()
  return nn.Sequential {
    nn.Linear(senseCount, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, pond.turnCount),
  }
end

-- A turn is worth its reward, plus the discounted worth of the best turn after it.
local trainingStep = oa.capture(function(senses, turns, rewards, nextSenses)
  local target = rewards + DISCOUNT * oa.noGrad(settled, nextSenses):reduceMax(-1)
  local worth = learner(senses):gatherAlong(turns:reshape { BATCH, 1 }, 1):reshape { BATCH }
  optimizer:zeroGrad()
  oa.mseLoss(worth, target):backward()
  optimizer:step()
end)

---@param given table the matrices `senses`, `rewards` and `turns`, which the game shares, and `turnCount` and `seed`
---@param inherited? string from `save` in the version before
function start(given, inherited)
  pond, fishCount, senseCount = given, given.senses:size(0), given.senses:size(1)
  oa.setRngSeed(pond.seed)
  learner, settled = newNetwork(), newNetwork()
  if inherited and not pcall(learner.loadStateDict, learner, (oa.deserialize(inherited))) then
    print "The network has changed, so it starts afresh."
  end
  settled:loadStateDict(learner:stateDict())
  optimizer = optim.Adam(learner:parameters(), { lr = LEARNING_RATE })

  -- Rings with a row for each fish at each decision. What came of a decision is in the rows of the next one.
  local rows = REMEMBERED_DECISIONS * fishCount
  memory.senses, memory.rewards = oa.zeros { rows, senseCount }, oa.zeros { rows }
  memory.turns = oa.zeros({ rows }, "i32")
end

---@return oa.Matrix integers `count` of them, each from `first` up to but without `limit`
local function randomIntegers(count, first, limit) return (oa.rand { count } * (limit - first)):cast "i32" + first end

local function decide()
  local best = settled(pond.senses):argMaxAlong(-1)
  local explores = oa.rand { fishCount }:lt(EXPLORATION)
  oa.castInto(oa.where(explores, randomIntegers(fishCount, 0, pond.turnCount), best), pond.turns)

  local first = decisions % REMEMBERED_DECISIONS * fishCount
  for name, ring in pairs(memory) do ring[{ { first, first + fishCount } }] = pond[name] end
  decisions = decisions + 1
end

function act() oa.noGrad(oa.scope, decide) end

local function startStep()
  local oldest = math.max(0, decisions - REMEMBERED_DECISIONS)
  local chosen = randomIntegers(BATCH, oldest * fishCount, (decisions - 1) * fishCount)
  local before, after = chosen % #memory.turns, (chosen + fishCount) % #memory.turns
  trainingStep:start(
    memory.senses:gather(before), memory.turns:gather(before), memory.rewards:gather(after), memory.senses:gather(after)
  )
end

---@param milliseconds number
---@return boolean finished whether a step ended in this frame
function learn(milliseconds)
  if decisions * fishCount < BATCH then return false end
  if not training then oa.scope(startStep) end
  training = not trainingStep:resume(milliseconds)
  if training then return false end
  steps = steps + 1
  if steps % STEPS_PER_COPY == 0 then settled:loadStateDict(learner:stateDict()) end
  return true
end

---@return string weights
function save() return oa.serialize(settled:stateDict()) end
