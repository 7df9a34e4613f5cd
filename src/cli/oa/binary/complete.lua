-- What the Tab key does: completes a variable, a field or a method.

local names = require "oa.binary.names"
local terminal = require "oa.binary.terminal"

local INDENT = "  "

---@param words string[] sorted
---@return string
local function commonPrefix(words)
  local prefix = words[1]
  while words[#words]:sub(1, #prefix) ~= prefix do
    prefix = prefix:sub(1, -2)
  end
  return prefix
end

---@param session oa.binary.Session
---@param before string the text before the word
---@param word string
---@return string[] sorted
local function candidates(session, before, word)
  local separator = not before:match("%.%.$") and before:match("[.:]$")
  local owner = setmetatable({}, { __index = _G, lazyNames = session.variables })
  if separator then
    local path = names.pathAtEnd(before:sub(1, -2))
    owner = path and names.follow(path, function(name) return session:lookUp(name) end)
  end
  local matches = {}
  for _, name in ipairs(names.of(owner)) do
    if name:sub(1, #word) == word and (separator ~= ":" or type(names.get(owner, name)) == "function") then
      matches[#matches + 1] = name
    end
  end
  return matches
end

---@param session oa.binary.Session
---@param text string the entry up to the cursor
---@return string? insertion
---@return string? listing of the choices, when they share no more letters
return function(session, text)
  if not text:match("[%w_.:]$") then return INDENT end
  local word = text:reverse():match("^[%w_]*"):reverse()
  local matches = candidates(session, text:sub(1, #text - #word), word)
  if #matches == 0 then return nil end
  local insertion = commonPrefix(matches):sub(#word + 1)
  if insertion ~= "" or #matches == 1 then return insertion end
  return nil, terminal.columns(matches)
end
