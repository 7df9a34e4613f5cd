-- The table functions that could run for ever inside one call, where no hook stops them: a table may claim any length
-- without taking the memory.

local insert, move, remove, sort = table.insert, table.move, table.remove, table.sort
local raise = require("oa.native").raise

local MOST_AT_ONCE = 1024

local tables = {}

function tables.move(source, first, last, to, target)
  if not (tonumber(first) and tonumber(last)) or last + 0 < first + 0 or last - first < MOST_AT_ONCE then
    return move(source, first, last, to, target)
  end
  local backwards = (target == nil or target == source) and to - first > 0
  for done = 0, last - first, MOST_AT_ONCE do
    local count = math.min(MOST_AT_ONCE, last - first - done + 1)
    local offset = backwards and last - first - done - count + 1 or done
    move(source, first + offset, first + offset + count - 1, to + offset, target)
  end
  return target or source
end

---Whether Lua's own function must end soon, perhaps because it will refuse.
---@param list any
---@param position any
---@return boolean
local function isShort(list, position)
  if type(list) ~= "table" or not math.tointeger(tonumber(position) or 0.5) then return true end
  return getmetatable(list) == nil and #list - position < MOST_AT_ONCE
end

---The list's length, asked for once, since `__len` may change its answer.
---@param caller string
---@param list table
---@param position integer
---@return integer
local function checkedLength(caller, list, position)
  local length = #list
  if position < 1 or position - 1 > length then raise(caller .. ": position out of bounds") end
  return length
end

function tables.insert(list, ...)
  local position, value = ...
  if select("#", ...) ~= 2 or isShort(list, position) then return insert(list, ...) end
  position = math.floor(position)
  tables.move(list, position, checkedLength("table.insert", list, position), position + 1)
  list[position] = value
end

function tables.remove(list, position)
  if isShort(list, position) then return remove(list, position) end
  position = math.floor(position)
  if position == 0 and #list == 0 then return nil end
  local length, value = checkedLength("table.remove", list, position), list[position]
  tables.move(list, position + 1, length, position)
  list[math.max(position, length)] = nil
  return value
end

local function isLess(a, b) return a < b end

function tables.sort(list, precedes) return sort(list, precedes == nil and isLess or precedes) end

return tables
