-- Ties each state from `newState` to the model, as it was, that computed it. Private to the library.

local Snapshot = require "oa.models.snapshot"
local effects = require "oa.capture.effects"
local native = require "oa.native"

local origins = {}

local weakKeys = { __mode = "k" }

---@type table<table, oa.models.Snapshot>
local snapshots = setmetatable({}, weakKeys)

---@type table<table, any>
local firstParts = setmetatable({}, weakKeys)

---The states of sessions, which watch their model themselves.
---@type table<table, true>
origins.exempt = setmetatable({}, weakKeys)

---Raises unless the state is new, was computed by the model as it is, or has been reset.
---@param model oa.models.LanguageModel
---@param state? table
---@param wasReset? fun(): boolean
function origins.check(model, state, wasReset)
  local origin = snapshots[state]
  local isOwn = origin and origin.model == model
  if not (state and origin) or isOwn and origin:isCurrent() then
    return
  elseif not (wasReset and wasReset()) then
    local culprit = isOwn and "other weights, or on another device" or "another model"
    local message = "models.%s: the state was computed with %s; make a new one with newState()"
    native.raise(message:format(getmetatable(model).__name, culprit))
  end
  snapshots[state] = Snapshot.of(model, false)
end

---For each recording that is under way, the positions that it adds to each state.
---@type table<table, table<table, integer>>
local additions = setmetatable({}, weakKeys)

---A replay runs no `forward`, but it repeats assignments, so one of those makes the check after each.
---@param model oa.models.LanguageModel
---@param state table
---@param positions integer
---@param lengthOf? fun(state: table): integer
local function checkAfterReplays(model, state, positions, lengthOf)
  local added = additions[effects.recorded] or {}
  additions[effects.recorded], added[state] = added, (added[state] or 0) + positions
  local function wasReset() return lengthOf ~= nil and lengthOf(state) <= added[state] end
  local trigger = setmetatable({}, { __newindex = function() origins.check(model, state, wasReset) end })
  effects.assignAgain { trigger, "checked", true }
end

---Notes that a call has advanced a state.
---@param model oa.models.LanguageModel
---@param state table
---@param positions? integer for a state that can be reset, how many the call added
---@param lengthOf? fun(state: table): integer and how many it holds
function origins.note(model, state, positions, lengthOf)
  if origins.exempt[state] then
    return
  end
  snapshots[state], firstParts[state] = snapshots[state] or Snapshot.of(model, false), firstParts[state] or state[1]
  -- An array of matrices that is a step's argument holds stand-ins now, and a replay may be given another in its place.
  if effects.recorded and rawequal(firstParts[state], state[1]) then
    checkAfterReplays(model, state, positions or 0, lengthOf)
  end
end

return origins
