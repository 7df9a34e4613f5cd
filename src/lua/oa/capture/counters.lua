-- Counters: variables and fields that a captured function only adds constants to, as in `steps = steps + 1`. A guard on
-- such a place would fail at every call. But its value cannot change what the function does, so it needs no guard, and
-- a replay makes the addition itself. flow.lua finds the counters. Private to the library.

local effects = require "oa.capture.effects"
local places = require "oa.capture.places"

local counters = {}

---A place that holds such a number. Once it has a gain, it holds its table or function weakly.
---@class oa.capture.Counter: oa.capture.Place
---@field gain? number in one call

local weakValues = { __mode = "v" }

---Adds each counter's gain. Two counters may be one variable that two closures share, and each then has the whole gain,
---so all are read before any is written.
---@param list oa.capture.Counter[]
local function advance(list)
  local sums = {}
  for index, counter in ipairs(list) do
    sums[index] = counter.holder and places.read(counter) + counter.gain
  end
  for index, counter in ipairs(list) do
    places.write(counter, sums[index])
  end
end

---Has every later replay add what the call that was just recorded added. The gain is the difference between the values
---after and before. Only between whole numbers is that exact, so a counter with a fraction counts as a change.
---@param list oa.capture.Counter[] from before the call
---@return oa.capture.Counter[] advanced which the caller must keep alive
---@return string? changed the label of the first that a replay could not advance
function counters.carry(list)
  local advanced = {}
  for _, counter in ipairs(list) do
    local before, after = counter.value, places.read(counter)
    if math.type(after) ~= math.type(before) or after ~= before and (before % 1 ~= 0 or after % 1 ~= 0) then
      return {}, counter.label
    elseif after ~= before then
      counter.gain, advanced[#advanced + 1] = after - before, setmetatable(counter, weakValues)
    end
  end
  if advanced[1] then effects.prepare(advance, advanced) end
  return advanced
end

return counters
