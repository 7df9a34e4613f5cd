-- The networks that all agents have. Private to the library.
--
-- Inside an agent a continuous action runs from -1 to 1 along each axis, so that one amount of noise suits any bounds.
-- Only the Policy stretches it to the game's units.

local oa = require "oa"
local Normalizer = require "oa.rl.normalizer"
local native = require "oa.native"
local options = require "oa.options"
local refuse = require("oa.rl.inputs").refuse
local sources = require "oa.sources"
local spaces = require "oa.rl.spaces"
local state = require "oa.state"
local tree = require "oa.nn.tree"

local nn = oa.nn

local networks = {}

local LEAST_LOG_SPREAD, MOST_LOG_SPREAD = -20, 2

---A perceptron from observations of any shape, with the hidden layers that the settings ask for.
---@param settings oa.rl.Settings
---@param outputs integer
---@param moreInputs? integer beside the observation's
---@return oa.nn.Module
function networks.perceptron(settings, outputs, moreInputs)
  local layers, width = { nn.Flatten() }, spaces.elements(settings.observations) + (moreInputs or 0)
  for _, hidden in ipairs(settings.hidden) do
    table.insert(layers, nn.Linear(width, hidden))
    table.insert(layers, settings.activation == "tanh" and nn.Tanh() or nn.ReLU())
    width = hidden
  end
  table.insert(layers, nn.Linear(width, outputs))
  local perceptron = nn.Sequential(layers)
  perceptron.isDefaultPerceptron = true
  return perceptron
end

---A user's network may write into its inputs, which are the game's or the agent's memories. So it gets copies.
---@param network oa.nn.Module|table
---@param observations oa.Matrix
---@param actions? oa.Matrix
---@return any ...
function networks.call(network, observations, actions)
  if network.isDefaultPerceptron then return network(observations) end
  if actions then return network(observations:copy(), actions:copy()) end
  return network(observations:copy())
end

---Which of a network's results to use: the first, or the `scores` of an ONNX file that an agent has exported.
---@param network oa.nn.Module
---@return integer
local function resultOf(network)
  local import = tree.nameOf(network) == "ONNX" and require("oa.onnx.model").importOf(network)
  local ports = import and import.graph.outputs or {}
  return #ports == 2 and ports[1].name == "actions" and ports[2].name == "scores" and 2 or 1
end

---Tries a copy of the user's network on two rows of zeros, so that a misfit is an error now, and not in some frame.
---@param settings oa.rl.Settings
---@param name string
---@param network oa.nn.Module
---@param widths integer[] that its first result may have; a value may also come without that axis
---@param actions? oa.Matrix its second argument
---@return integer width
function networks.probe(settings, name, network, widths, actions)
  local given = { oa.zeros { 2, table.unpack(settings.observations) }, actions }
  local isTrained, copy = false, nn.Module.clone(network):eval()
  for _, parameter in ipairs(network:parameters()) do isTrained = isTrained or parameter:requiresGrad() end
  if not isTrained then
    refuse(settings.caller, "%s has no parameter to train; to go on from another agent, load its state dict", name)
  end
  local ok, result = sources.try(function() return (select(resultOf(network), copy(table.unpack(given)))) end)
  if not ok then refuse(settings.caller, "%s fails on %s: %s", name, options.show(given[1]), tostring(result)) end
  local wanted = {}
  for index, width in ipairs(widths) do
    local fits = options.hasShape(result, { 2, width }) or width == 1 and options.hasShape(result, { 2 })
    if fits and result:dtype() == "f32" then return width end
    wanted[index] = options.showShape { 2, width }
  end
  local dtype = oa.isMatrix(result) and " and dtype " .. result:dtype() or ""
  refuse(settings.caller, "for 2 observations, %s must give f32 %s, got %s%s", name, table.concat(wanted, " or "),
    options.show(result), dtype)
  return 0
end

---Gives a score for each choice, or the means and the logarithms of the spreads of a continuous action.
---@class oa.rl.Actor: oa.nn.Module
---@field network oa.nn.Module
---@field result integer which of the network's results it uses
---@field width integer of that result
---@field logSpread? oa.Matrix if the network gives only the means
---@field bounding? "clamp"|"tanh" what brings a continuous action within its bounds
---@overload fun(...): any, any
local Actor = nn.Module:extend "Actor"

---@param network oa.nn.Module
---@param width integer
---@param actions oa.rl.Actions
---@param bounding? "clamp"|"tanh"
function Actor:init(network, width, actions, bounding)
  self.network, self.width, self.result, self.bounding = network, width, resultOf(network), actions.low and bounding
  if actions.low and width == actions.size then self.logSpread = nn.parameter(oa.zeros { width }) end
end

---@param observations oa.Matrix
---@param masks? oa.Matrix an illegal choice scores -inf
---@return oa.Matrix scores or means
---@return oa.Matrix? logSpreads
function Actor:forward(observations, masks)
  local scores = select(self.result, networks.call(self.network, observations)):reshape { -1, self.width }
  if not self.bounding then return masks and oa.where(masks, scores, -math.huge) or scores end
  local logSpreads, half = self.logSpread, math.floor(self.width / 2)
  if not logSpreads then scores, logSpreads = table.unpack(scores:split({ half, half }, 1)) end
  return scores, logSpreads:clamp(LEAST_LOG_SPREAD, MOST_LOG_SPREAD)
end

---The user's network, or else the default one, as an actor.
---@param settings oa.rl.Settings
---@param widths integer[] that a network's results may have; the default one has the first
---@param bounding? "clamp"|"tanh"
---@return oa.rl.Actor
function networks.actor(settings, widths, bounding)
  local network = settings.network
  local width = network and networks.probe(settings, "the network", network, widths) or widths[1]
  return Actor(network or networks.perceptron(settings, width), width, settings.actions, bounding)
end

---What an agent acts by: a module from the game's observations to its best actions, in the game's units.
---@class oa.rl.Policy: oa.nn.Module
---@field actor oa.rl.Actor private to the library
---@field normalizer oa.nn.Module an `oa.rl.Normalizer`, or the identity
---@field low? oa.Matrix the bounds of continuous actions
---@field high? oa.Matrix
---@overload fun(): oa.rl.Policy
local Policy = nn.Module:extend "Policy"

---@param actor oa.rl.Actor
---@param settings oa.rl.Settings
---@return oa.rl.Policy
function networks.policy(actor, settings)
  local policy, bounds = Policy(), settings.actions
  policy.actor, policy.normalizer = actor, settings.normalize and Normalizer(settings.observations) or nn.Identity()
  if bounds.low then policy.low, policy.high = nn.buffer(oa.matrix(bounds.low)), nn.buffer(oa.matrix(bounds.high)) end
  policy:eval()
  return policy
end

---@param policy oa.rl.Policy
---@param actions oa.Matrix as the agent has them
---@return oa.Matrix actions as the game takes them
function networks.stretch(policy, actions)
  local low, high = policy.low, policy.high
  return low and oa.maximum(low, oa.minimum(high, low + (actions + 1) * ((high - low) / 2))) or actions
end

---@param observations oa.Matrix `[N, ...]`
---@param masks? oa.Matrix `[N, choices]`
---@return oa.Matrix actions `"i32"` `[N]`, or floats `[N, size]`
---@return oa.Matrix scores `[N, choices]`, or the means before they were bounded
function Policy:forward(observations, masks)
  local scores, bounding = self.actor(self.normalizer(observations), masks), self.actor.bounding
  local best = not bounding and scores:argMaxAlong(-1) or bounding == "tanh" and scores:tanh() or scores
  return networks.stretch(self, best), scores
end

---A frozen copy in eval mode, and a function that moves its parameters that share of the way to the original's.
---Buffers always go all the way.
---@generic T
---@param leader T
---@return T follower
---@return fun(share: number) follow
function networks.follower(leader)
  local follower = nn.Module.clone(leader):eval()
  local theirs, own, isTrained = tree.matrices(leader), tree.matrices(follower), {}
  for index, matrix in ipairs(own) do
    isTrained[index] = matrix:requiresGrad()
    matrix:requiresGrad(false)
  end
  local function follow(share)
    for index, matrix in ipairs(own) do
      if isTrained[index] and share < 1 then
        matrix:addInPlace(share * (theirs[index] - matrix))
      else
        matrix:assign(theirs[index])
      end
    end
  end
  return follower, function(share) oa.noGrad(follow, share) end
end

---Captures a function of the library's. It runs on the agent's device with tracking on, whatever the caller's modes.
---
---A step takes the library's functions for constant, and looks only at the modules among their upvalues. So `watched`
---must hold all of the user's networks that `fn` calls. The default ones cannot change, and looking takes time.
---@param settings oa.rl.Settings
---@param watched oa.nn.Module
---@param fn function
---@return oa.Step|function
function networks.capture(settings, watched, fn)
  local device, held = settings.device, (settings.network or settings.critic or settings.critics) and watched or true
  return oa.capture(function(...)
    return held and state.makeOn(device, native.withGrad, oa.scope, fn, ...)
  end)
end

---A module that only holds these.
---@param members table<string, any>
---@return oa.nn.Module|table
function networks.group(members)
  local group = nn.Module()
  for _, name in ipairs(options.sortedKeys(members)) do group[name] = members[name] end
  return group
end

return networks
