-- A place is somewhere that holds a Lua value: an upvalue of a function, or a part of a table. This file reads and
-- writes places. guards.c reads them in the same way before every replay. Private to the library.

local native = require "oa.native"

-- The kinds of place, numbered as in guards.c.
local UPVALUE = 1 -- upvalue number `key` of the function `holder`
local FIELD = 2 -- rawget(holder, key)
local INDEXED = 3 -- holder[key], with its metamethods
local METATABLE = 4 -- the metatable of `holder`
local CONTENTS = 5 -- every key and value of `holder`

local places = { UPVALUE = UPVALUE, FIELD = FIELD, INDEXED = INDEXED, METATABLE = METATABLE, CONTENTS = CONTENTS }

---@class oa.capture.Place
---@field kind integer
---@field holder any the function or table
---@field key any
---@field value any what it held before the call; for CONTENTS, a copy of the table
---@field label string how a script would name it, such as "config.scale"

---What a place of any kind but CONTENTS holds now; nil if it held its holder weakly, and that has been collected.
---@param place oa.capture.Place
---@return any
function places.read(place)
  local kind, holder = place.kind, place.holder
  if not holder then return nil end
  if kind == UPVALUE then return (native.upvalue(holder, place.key)) end
  if kind == METATABLE then return native.rawMetatable(holder) end
  if kind == INDEXED then return holder[place.key] end
  return rawget(holder, place.key)
end

---Does nothing if the holder has been collected.
---@param place oa.capture.Place an UPVALUE, a FIELD or an INDEXED
---@param value any
function places.write(place, value)
  local kind, holder = place.kind, place.holder
  if not holder then return end
  if kind == UPVALUE then
    native.setUpvalue(holder, place.key, value)
  elseif kind == INDEXED then
    holder[place.key] = value
  else
    rawset(holder, place.key, value)
  end
end

---The label of a field: "config" and "scale" give "config.scale". A global is named by its key alone.
---@param label string the table's
---@param key any
---@return string
function places.labelOf(label, key)
  if #label > 100 then label = "..." .. label:sub(-80) end -- A linked list would make it grow without end.
  if type(key) ~= "string" or key:find "[^%w_]" then
    return label .. (type(key) == "number" and "[" .. key .. "]" or "[...]")
  end
  return label == "_ENV" and key or label .. "." .. key
end

return places
