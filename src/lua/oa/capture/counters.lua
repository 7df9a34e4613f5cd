-- Counters: variables and fields that a captured function only adds constants to. They cannot change what it does, so
-- a replay need not guard them; it makes the addition itself. Private to the library.

local effects = require "oa.capture.effects"
local native = require "oa.native"

local counters = {}

---@class oa.capture.Counter
---@field holder? function|table held weakly
---@field key any for a function, the number of its upvalue
---@field label string
---@field before number
---@field gain? number in one call

local weakValues = { __mode = "v" }

---@param counter oa.capture.Counter
---@return any
local function valueOf(counter)
  local holder = counter.holder
  if type(holder) == "function" then return (native.upvalue(holder, counter.key)) end
  return holder and holder[counter.key]
end

---Several may be one variable, which two closures share, so all are read before any is written.
---@param list oa.capture.Counter[]
local function advance(list)
  local sums = {}
  for index, counter in ipairs(list) do
    sums[index] = counter.holder and valueOf(counter) + counter.gain
  end
  for index, counter in ipairs(list) do
    local holder = counter.holder
    if type(holder) == "function" then
      native.setUpvalue(holder, counter.key, sums[index])
    elseif holder then
      holder[counter.key] = sums[index]
    end
  end
end

---Has every later replay add what the call that was just recorded added. Only a whole gain is known exactly.
---@param list oa.capture.Counter[] from before the call
---@return oa.capture.Counter[] advanced which the caller must keep alive
---@return string? changed the first that a replay could not advance
function counters.carry(list)
  local advanced = {}
  for _, counter in ipairs(list) do
    local before, after = counter.before, valueOf(counter)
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
