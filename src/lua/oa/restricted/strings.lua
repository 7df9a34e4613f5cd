-- Guards for the string functions that could run for ever inside one call, where no hook stops them.

local compile = require "oa.restricted.matcher"

local find, gsub, sub = string.find, string.gsub, string.sub

local MOST_STEPS = 1e6
local PROBE_BYTES = 16

local slow = {}

---@param value any
---@return string?
local function toText(value) return (type(value) == "string" or type(value) == "number") and tostring(value) or nil end

---Whether Lua's own function could take long, by a generous bound on its backtracking. A call that it refuses cannot.
---@param subject any
---@param pattern any
---@param init? any
---@param replacement? any
---@return boolean
local function mayBeLong(subject, pattern, init, replacement)
  subject, pattern = toText(subject), toText(pattern)
  if not (subject and pattern and math.tointeger(tonumber(init or 1) or 0.5)) then return false end
  local _, scans = gsub(pattern, "[*+-]", "")
  local _, comparisons = gsub(pattern, "%%[b%d]", "")
  local _, choices = gsub(pattern, "%?", "")
  local length = #pattern + #(toText(replacement) or "")
  return (#subject + 1) ^ (1 + scans + comparisons) * 2 ^ choices * length > MOST_STEPS
end

---@param subject string
---@param init? any
---@return integer
local function startOf(subject, init)
  init = math.floor(tonumber(init or 1) or 1)
  return math.max(1, init < 0 and #subject + init + 1 or init)
end

---Iterates over the matches, giving the start of each, the position after it, and its captures.
---@param subject string
---@param pattern string
---@param at integer
---@param mayAnchor boolean
---@return function
local function matches(subject, pattern, at, mayAnchor)
  local anchored = mayAnchor and sub(pattern, 1, 1) == "^"
  local step, captured = compile(subject, anchored and sub(pattern, 2) or pattern)
  local lastStart, previousEnd = math.min(anchored and at or math.huge, #subject + 1), nil
  return function()
    for first = at, lastStart do
      local after = step(first)
      if after and after ~= previousEnd then
        at, previousEnd = anchored and lastStart + 1 or after, after
        return first, after, captured()
      end
    end
  end
end

---A match's captures or, if it has none, its whole text.
---@param subject string
---@param first? integer
---@param after integer
---@param captures table
---@return string|integer|nil ...
local function valuesOf(subject, first, after, captures)
  if not first then return nil end
  if #captures == 0 then return sub(subject, first, after - 1) end
  return table.unpack(captures)
end

---@param subject string
---@param text string
---@param at integer
---@return integer? first
---@return integer? last
local function findText(subject, text, at)
  local probe = sub(text, 1, PROBE_BYTES)
  local first = find(subject, probe, at, true)
  while first and sub(subject, first, first + #text - 1) ~= text do first = find(subject, probe, first + 1, true) end
  if first then return first, first + #text - 1 end
  return nil
end

function slow.find(subject, pattern, init, plain)
  subject, pattern = tostring(subject), tostring(pattern)
  if plain or not find(pattern, "[$^*+?.(%[%%-]") then return findText(subject, pattern, startOf(subject, init)) end
  local first, after, captures = matches(subject, pattern, startOf(subject, init), true)()
  if first then return first, after - 1, table.unpack(captures) end
  return nil
end

function slow.match(subject, pattern, init)
  subject = tostring(subject)
  return valuesOf(subject, matches(subject, tostring(pattern), startOf(subject, init), true)())
end

function slow.gmatch(subject, pattern, init)
  subject = tostring(subject)
  local nextMatch = matches(subject, tostring(pattern), startOf(subject, init), false)
  return function() return valuesOf(subject, nextMatch()) end
end

---@param replacement string|number|table|function
---@param whole string
---@param ... string|integer the captures, or else the whole
---@return string
local function replace(replacement, whole, ...)
  local values = { ... }
  local result
  if type(replacement) == "function" then
    result = replacement(...)
  elseif type(replacement) == "table" then
    result = replacement[values[1]]
  else
    result = gsub(replacement, "%%(.?)", function(code)
      if code == "%" or code == "0" then return code == "0" and whole or code end
      return values[tonumber(code)] or error("invalid use of '%" .. code .. "' in replacement string", 0)
    end)
  end
  return toText(result or whole) or error("invalid replacement value (a " .. type(result) .. ")", 0)
end

function slow.gsub(subject, pattern, replacement, most)
  subject, most = tostring(subject), tonumber(most) or math.huge
  local pieces, count, copied = {}, 0, 1
  for first, after, captures in matches(subject, tostring(pattern), 1, true) do
    if count >= most then break end
    pieces[#pieces + 1] = sub(subject, copied, first - 1)
    local whole = sub(subject, first, after - 1)
    pieces[#pieces + 1] = replace(replacement, whole, valuesOf(subject, first, after, captures))
    count, copied = count + 1, after
  end
  return table.concat(pieces) .. sub(subject, copied), count
end

local function nothing() return "" end

---@type table<string, oa.restricted.Guard>
return {
  find = function(subject, pattern, init) return mayBeLong(subject, pattern, init) and slow.find end,
  match = function(subject, pattern, init) return mayBeLong(subject, pattern, init) and slow.match end,
  gmatch = function(subject, pattern, init) return mayBeLong(subject, pattern, init) and slow.gmatch end,
  gsub = function(subject, pattern, replacement, most)
    local usable = toText(replacement) or type(replacement) == "table" or type(replacement) == "function"
    return usable and mayBeLong(subject, pattern, most, replacement) and slow.gsub
  end,
  rep = function(text, count, separator) return text == "" and (separator or "") == "" and count and nothing end,
}
