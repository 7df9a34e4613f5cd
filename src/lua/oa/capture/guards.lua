-- Turns the places that reach.lua has found into guards: the checks that must pass before a recording is replayed.
-- Private to the library.
--
-- This runs just after the function has returned. `compare` first looks for what the call itself has changed. A replay
-- would not make that change, so it rules out replaying, unless the place is a note (see below). `make` then gives the
-- places to guards.c, which remembers what each holds.
--
-- A guard must keep nothing alive, or a step would hold on to every layer that a model has ever had. So guards.c knows
-- an object by its address. A new object could take the address of one that was collected, so each also has an anchor:
-- an entry in a weak table. A guard passes only while all of its anchors are there.

local native = require "oa.native"
local places = require "oa.capture.places"
local roles = require("oa.nn.tree").roles

local FIELD, INDEXED, CONTENTS = places.FIELD, places.INDEXED, places.CONTENTS

local guards = {}

---A place in which a call leaves a new matrix without having used the one that was there, as in `latest = loss`. Its
---guard accepts any matrix, and each replay stores its own. A note holds its table or function weakly.
---@class oa.capture.Note: oa.capture.Place
---@field matrix? oa.Matrix while recording
---@field role? oa.nn.Role which it has in a module

local weakValues = { __mode = "v" }

---Equality as a function could see it: 1 differs from 1.0 and 0.0 from -0.0, while a NaN is the same as a NaN.
---@param a any
---@param b any
---@return boolean
local function isSame(a, b)
  if not math.type(a) or math.type(a) ~= math.type(b) then return rawequal(a, b) end
  return a == b and (a ~= 0 or ("%g"):format(a) == ("%g"):format(b)) or a ~= a and b ~= b
end

---Finds what the call has changed. It must run before the recording ends, to ask which matrices the call has used.
---@param watched oa.capture.Place[] from before it
---@return oa.capture.Note[] notes
---@return string? changed the label of the first place that differs and is no note
function guards.compare(watched)
  local notes = {}
  local function differs(place, key, old, new)
    if isSame(old, new) then return false end
    -- A note's old value is a matrix that no kernel has read, and its new one was made by the call or passed to it.
    -- `useOf` gives nil for what is no matrix.
    local wasUsed, isOwn = native.useOf(old), select(2, native.useOf(new))
    if wasUsed ~= false or not isOwn or place.kind == INDEXED or roles[new] == "parameter" then return true end
    local kind = place.kind == CONTENTS and FIELD or place.kind
    local note = { kind = kind, holder = place.holder, key = key, matrix = new, role = roles[new] }
    notes[#notes + 1] = setmetatable(note, weakValues)
    return false
  end
  for _, place in ipairs(watched) do
    if place.kind == CONTENTS then
      for key, old in next, place.value do
        if differs(place, key, old, rawget(place.holder, key)) then return {}, places.labelOf(place.label, key) end
      end
      for key in next, place.holder do
        if place.value[key] == nil then return {}, places.labelOf(place.label, key) end
      end
    elseif differs(place, place.key, place.value, places.read(place)) then
      return {}, place.label
    end
  end
  return notes
end

---Leaves a replay's own matrix where the call would have.
---@param note oa.capture.Note
---@param matrix oa.Matrix
function guards.renew(note, matrix)
  if note.role then
    roles[matrix] = note.role
    native.countAssignment()
  end
  if note.holder then places.write(note, matrix:keep()) end
end

---A recording's guards, with what Lua keeps beside them.
---@class oa.capture.Watch
---@field guards userdata
---@field labels string[] of the places, to say which one has changed
---@field anchors any[] weak: every place's holder, then every place's key, then the objects in the places
---@field anchored integer the number of anchors
---@field counters? oa.capture.Counter[] which it keeps alive for the replays

---Puts last the places that hold modules' settings and parameters. They are most of a model's places, and modules count
---every assignment to them, so guards.c skips them all while that count stays the same. They are "behind the gate".
---@param found oa.capture.Search
---@return oa.capture.Place[]
---@return integer gate how many come before them
local function arrange(found)
  local ordered, gated = {}, {}
  for _, place in ipairs(found.places) do
    table.insert(found.isHeld[place.holder] and gated or ordered, place)
  end
  local gate = #ordered
  return table.move(gated, 1, #gated, gate + 1, ordered), gate
end

---Guards the places as they are now. `compare` has shown that they were the same before the call, the notes aside.
---@param found oa.capture.Search
---@param notes oa.capture.Note[]
---@return oa.capture.Watch
function guards.make(found, notes)
  local ordered, gate = arrange(found)
  local kinds, labels, anchors, isAnchored, isNote = {}, {}, {}, {}, {}
  -- The anchors so far; the fields of all CONTENTS places; the last anchor that a place before the gate needs.
  local count, entries, lastUngated = 2 * #ordered, 0, 0
  for _, note in ipairs(notes) do isNote[note.matrix] = true end
  for number, place in ipairs(ordered) do
    kinds[number], labels[number], isAnchored[place.holder] = place.kind, place.label, true
    anchors[number], anchors[#ordered + number] = place.holder, place.key or false
  end
  local function anchor(value)
    if not value or value == true or type(value) == "number" or isAnchored[value] or isNote[value] then return end
    isAnchored[value] = true
    if type(value) == "string" then
      labels[value] = true -- A string is simply kept alive, so that nothing else takes its address.
    else
      count = count + 1
      anchors[count] = value
    end
  end
  for number, place in ipairs(ordered) do
    if place.kind ~= CONTENTS then anchor(places.read(place)) end
    for key, value in next, place.kind == CONTENTS and place.holder or {} do
      entries = entries + 1
      anchor(key)
      anchor(value)
    end
    if number == gate then lastUngated = count end
  end
  local made = native.newGuards(kinds, anchors, count, entries, isNote, gate, lastUngated)
  return { guards = made, labels = labels, anchors = setmetatable(anchors, weakValues), anchored = count }
end

---Whether a guarded object has been collected, so that the guards can never pass again.
---@param watch oa.capture.Watch
---@return boolean
function guards.isBroken(watch)
  for number = 1, watch.anchored do
    if watch.anchors[number] == nil then return true end
  end
  return false
end

return guards
