-- A value as the REPL prints it. Tables show their contents, within limits; the rest is as `tostring` gives it.

local printable = require("oa.native").printable

local MOST_DEPTH, LINE_WIDTH = 4, 100
local MOST_ENTRIES = { 100, 20, 10, 6 } -- of one table, by its depth
local MOST_STRING_BYTES = 200 -- inside a table
local MOST_NESTED_LINES = 6

---@param text string
---@return string
local function quote(text)
  local cut = #text > MOST_STRING_BYTES
  local shown = cut and text:sub(1, MOST_STRING_BYTES):gsub("[\xC0-\xFF][\x80-\xBF]*$", "") or text
  local quoted = printable((("%q"):format(shown):gsub("\\\n", "\\n")))
  return cut and ("%s... (%d bytes)"):format(quoted, #text) or quoted
end

---@param value any
---@return boolean
local function showsItself(value)
  local metatable = debug.getmetatable(value)
  return type(value) ~= "table" or metatable ~= nil and rawget(metatable, "__tostring") ~= nil
end

---Inside a table, a large matrix is its last line, which gives the shape, and anything else large is its first.
---@param value any
---@return string
local function brief(value)
  if type(value) == "string" then return quote(value) end
  local text = tostring(value)
  if select(2, text:gsub("\n", "")) < MOST_NESTED_LINES and #text <= LINE_WIDTH * 2 then return text end
  if require("oa").isMatrix(value) then return "matrix " .. text:match("[^\n]*$") end
  return text:match("^[^\n]*") .. " ..."
end

---Numbers in order, then strings, then the others.
---@return boolean
local function isBefore(a, b)
  local kindA, kindB = type(a), type(b)
  if kindA == kindB and (kindA == "number" or kindA == "string") then return a < b end
  local ranks = { number = "1", string = "2" }
  return (ranks[kindA] or kindA) < (ranks[kindB] or kindB)
end

---@param value table
---@return integer length of its array part
---@return any[] keys the others, in order
local function partsOf(value)
  local length, keys = 0, {}
  while rawget(value, length + 1) ~= nil do
    length = length + 1
  end
  for key in next, value do
    if not (math.type(key) == "integer" and key >= 1 and key <= length) then keys[#keys + 1] = key end
  end
  table.sort(keys, isBefore)
  return length, keys
end

---@param key any
---@return string
local function label(key)
  if type(key) == "string" and key:match("^[%a_][%w_]*$") then return key .. " = " end
  return "[" .. brief(key) .. "] = "
end

---On one line if that is short. Otherwise one entry to a line, but an array's small entries fill their lines.
---@param entries string[]
---@param isArray boolean
---@return string
local function layOut(entries, isArray)
  local flat = table.concat(entries, ", ")
  local hasBlocks = flat:find("\n", 1, true)
  if not hasBlocks and #flat <= LINE_WIDTH - 20 then return "{" .. flat .. "}" end
  local lines = {}
  for _, entry in ipairs(entries) do
    local last = lines[#lines]
    if isArray and not hasBlocks and last and entry:sub(1, 1) ~= "{" and #last + #entry < LINE_WIDTH - 10 then
      lines[#lines] = last .. " " .. entry .. ","
    else
      lines[#lines + 1] = "  " .. entry:gsub("\n", "\n  ") .. ","
    end
  end
  return "{\n" .. table.concat(lines, "\n") .. "\n}"
end

---@param value table
---@param depth integer
---@param enclosing table<table, true>
---@return string
local function showTable(value, depth, enclosing)
  if enclosing[value] then return "<cycle>" end
  if depth > MOST_DEPTH then return "{...}" end
  enclosing[value] = true
  local length, keys = partsOf(value)
  local count, entries = length + #keys, {}
  local isObject = getmetatable(value) ~= nil -- whose inner tables are its own business
  for position = 1, math.min(count, MOST_ENTRIES[depth]) do
    local key = position <= length and position or keys[position - length]
    local field, prefix = rawget(value, key), position <= length and "" or label(key)
    entries[position] = prefix .. (showsItself(field) and brief(field):gsub("\n", "\n" .. (" "):rep(#prefix))
      or showTable(field, isObject and MOST_DEPTH + 1 or depth + 1, enclosing))
  end
  if count > #entries then entries[#entries + 1] = ("... %d more"):format(count - #entries) end
  enclosing[value] = nil
  return layOut(entries, #keys == 0)
end

---Values side by side, as `print` has them, unless one takes several lines.
---@param ... any
---@return string
return function(...)
  local texts, separator = table.pack(...), "\t"
  for position = 1, texts.n do
    local value = texts[position]
    texts[position] = showsItself(value) and tostring(value) or showTable(value, 1, {})
    if texts[position]:find("\n", 1, true) then separator = "\n" end
  end
  return table.concat(texts, separator)
end
