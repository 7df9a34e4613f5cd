-- Lua's patterns, matched in Lua, where a hook can stop the backtracking. Each item of a pattern becomes a function
-- from a position in the subject to the position after the whole match, or nil.

local byte, find, match, sub = string.byte, string.find, string.match, string.sub

---@alias oa.restricted.Step fun(at: integer): integer?

---Which bytes a single-character class takes, found out as they are met.
---@param class string such as `a`, `%d` or `[^,]`
---@return table<integer, boolean>
local function membersOf(class)
  local pattern = #class == 1 and class ~= "." and find(class, "%W") and "%" .. class or class
  return setmetatable({}, {
    __index = function(members, code)
      if not code then return false end
      members[code] = find(string.char(code), "^" .. pattern) ~= nil
      return members[code]
    end,
  })
end

---The position after the class that starts at `at`.
---@param pattern string
---@param at integer
---@return integer
local function afterClass(pattern, at)
  local first = sub(pattern, at, at)
  if first == "%" and at == #pattern then error("malformed pattern (ends with '%')", 0) end
  if first ~= "[" then return at + (first == "%" and 2 or 1) end
  at = at + (sub(pattern, at + 1, at + 1) == "^" and 2 or 1)
  repeat
    if at > #pattern then error("malformed pattern (missing ']')", 0) end
    at = at + (sub(pattern, at, at) == "%" and 2 or 1)
  until sub(pattern, at, at) == "]"
  return at + 1
end

---@param subject string
---@param members table<integer, boolean>
---@param suffix string `*`, `+`, `?`, or empty for exactly once
---@param rest oa.restricted.Step
---@return oa.restricted.Step
local function greedy(subject, members, suffix, rest)
  local fewest = (suffix == "*" or suffix == "?") and 0 or 1
  local most = (suffix == "*" or suffix == "+") and #subject or 1
  return function(at)
    local longest = 0
    while longest < most and members[byte(subject, at + longest)] do longest = longest + 1 end
    for count = longest, fewest, -1 do
      local after = rest(at + count)
      if after then return after end
    end
  end
end

---@param subject string
---@param members table<integer, boolean>
---@param rest oa.restricted.Step
---@return oa.restricted.Step
local function lazy(subject, members, rest)
  return function(at)
    for position = at, #subject + 1 do
      local after = rest(position)
      if after or not members[byte(subject, position)] then return after end
    end
  end
end

---@param subject string
---@param open integer
---@param close integer
---@param rest oa.restricted.Step
---@return oa.restricted.Step
local function balanced(subject, open, close, rest)
  return function(at)
    if byte(subject, at) ~= open then return nil end
    local depth = 1
    for position = at + 1, #subject do
      local code = byte(subject, position)
      depth = depth + (code == close and -1 or code == open and 1 or 0)
      if depth == 0 then return rest(position + 1) end
    end
  end
end

---@param subject string
---@param members table<integer, boolean>
---@param rest oa.restricted.Step
---@return oa.restricted.Step
local function frontier(subject, members, rest)
  return function(at)
    local before = at > 1 and byte(subject, at - 1) or 0
    if not members[before] and members[byte(subject, at) or 0] then return rest(at) end
  end
end

---@class oa.restricted.Capture
---@field first? integer
---@field after? integer
---@field isPosition? boolean
---@field closed? boolean

---@param capture oa.restricted.Capture
---@param edge "first"|"after"
---@param rest oa.restricted.Step
---@return oa.restricted.Step
local function marker(capture, edge, rest)
  return function(at)
    capture[edge] = at
    return rest(at)
  end
end

---@param subject string
---@param capture oa.restricted.Capture
---@param rest oa.restricted.Step
---@return oa.restricted.Step
local function backReference(subject, capture, rest)
  return function(at)
    if capture.isPosition then return nil end
    local text = sub(subject, capture.first, capture.after - 1)
    if sub(subject, at, at + #text - 1) == text then return rest(at + #text) end
  end
end

---Compiles a pattern, without its `^`, for one subject.
---@param subject string
---@param pattern string
---@return oa.restricted.Step match
---@return fun(): table captured by the last match
return function(subject, pattern)
  local captures, open = {}, {} ---@type oa.restricted.Capture[], oa.restricted.Capture[]

  ---@param at integer
  ---@return oa.restricted.Step
  local function compile(at)
    local item, pair = sub(pattern, at, at), sub(pattern, at, at + 1)
    if item == "" or pair == "$" then
      if #open > 0 then error("unfinished capture", 0) end
      return function(position) return (item == "" or position > #subject) and position or nil end
    elseif item == "(" then
      local capture = { isPosition = pair == "()" }
      captures[#captures + 1], open[#open + 1] = capture, capture
      return marker(capture, "first", compile(at + 1))
    elseif item == ")" then
      local capture = table.remove(open) or error("invalid pattern capture", 0)
      capture.closed = true
      return marker(capture, "after", compile(at + 1))
    elseif pair == "%b" then
      if at + 3 > #pattern then error("malformed pattern (missing arguments to '%b')", 0) end
      return balanced(subject, byte(pattern, at + 2), byte(pattern, at + 3), compile(at + 4))
    elseif pair == "%f" then
      if sub(pattern, at + 2, at + 2) ~= "[" then error("missing '[' after '%f' in pattern", 0) end
      local after = afterClass(pattern, at + 2)
      return frontier(subject, membersOf(sub(pattern, at + 2, after - 1)), compile(after))
    elseif find(pair, "^%%%d") then
      local capture = captures[tonumber(sub(pair, 2))]
      if not (capture and capture.closed) then error("invalid capture index " .. pair .. " in pattern", 0) end
      return backReference(subject, capture, compile(at + 2))
    end
    local after = afterClass(pattern, at)
    local members, suffix = membersOf(sub(pattern, at, after - 1)), match(pattern, "^[*+?-]?", after)
    local rest = compile(after + #suffix)
    return suffix == "-" and lazy(subject, members, rest) or greedy(subject, members, suffix, rest)
  end

  local function captured()
    local values = {}
    for i, capture in ipairs(captures) do
      values[i] = capture.isPosition and capture.first or sub(subject, capture.first, capture.after - 1)
    end
    return values
  end

  return compile(1), captured
end
