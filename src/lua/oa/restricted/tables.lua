-- Guards for the table functions that could run for ever inside one call, where no hook stops them: a table may claim
-- any length without taking the memory.

local move, sort = table.move, table.sort
local raise = require("oa.native").raise

local MOST_AT_ONCE = 1024

local slow = {}

function slow.move(source, first, last, to, target)
  local backwards = (target == nil or target == source) and to - first > 0
  for done = 0, last - first, MOST_AT_ONCE do
    local count = math.min(MOST_AT_ONCE, last - first - done + 1)
    local offset = backwards and last - first - done - count + 1 or done
    move(source, first + offset, first + offset + count - 1, to + offset, target)
  end
  return target or source
end

function slow.insert(list, position, value)
  local length = #list -- once, since `__len` may change its answer
  position = math.floor(position)
  if position < 1 or position - 1 > length then raise "table.insert: position out of bounds" end
  slow.move(list, position, length, position + 1)
  list[position] = value
end

function slow.remove(list, position)
  local length = #list
  position = math.floor(position)
  if position ~= length and (position < 1 or position - 1 > length) then
    raise "table.remove: position out of bounds"
  end
  local value = list[position]
  slow.move(list, position + 1, length, position)
  list[math.max(position, length)] = nil
  return value
end

local function isLess(a, b) return a < b end

function slow.sort(list) sort(list, isLess) end

---@param value any
---@return integer?
local function toInteger(value) return math.tointeger(tonumber(value) or 0.5) end

---@param list any
---@param position any
---@return boolean
local function mayShiftMany(list, position)
  position = toInteger(position)
  if type(list) ~= "table" or not position then return false end
  return getmetatable(list) ~= nil or #list - position >= MOST_AT_ONCE
end

---@type table<string, oa.restricted.Guard>
return {
  move = function(_, first, last)
    first, last = toInteger(first), toInteger(last)
    return first and last and last > first and last - first >= MOST_AT_ONCE and slow.move
  end,
  insert = function(list, ...) return select("#", ...) == 2 and mayShiftMany(list, (...)) and slow.insert end,
  remove = function(list, position) return mayShiftMany(list, position) and slow.remove end,
  sort = function(list, precedes) return type(list) == "table" and precedes == nil and slow.sort end,
}
