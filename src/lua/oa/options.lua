-- Checks arguments and trailing option tables. Private to the library.
--
--   local schema = options.declare("nn.LayerNorm", { bias = options.boolean(true), eps = options.nonNegative(1e-5) })
--   local settings = options.check("nn.LayerNorm", given, schema)
--   width = options.argument("nn.LayerNorm", "width", width, options.count())

local oa = require "oa"
local native = require "oa.native"

local raise = native.raise

local options = {}

---What one argument or option may hold.
---@class oa.options.Rule
---@field expected string completes "must be ..."
---@field accepts fun(value: any): boolean
---@field convert? fun(value: any): any
---@field default any
---@field required? boolean

---A value as an error message shows it.
---@param value any
---@return string
function options.show(value)
  local kind = type(value)
  if kind == "string" then
    return '"' .. native.printable(value) .. '"'
  elseif math.type(value) or kind == "boolean" or kind == "nil" then
    return tostring(value)
  elseif oa.isMatrix(value) then
    return "a matrix of shape " .. options.showShape(value:shape())
  end
  local metatable = getmetatable(value)
  return "a " .. (type(metatable) == "table" and metatable.__name or kind)
end

---@param shape integer[]
---@return string
function options.showShape(shape)
  return "[" .. table.concat(shape, ", ") .. "]"
end

---Whether `value` is a matrix of that shape.
---@param value any
---@param shape integer[]
---@return boolean
function options.hasShape(value, shape)
  if not oa.isMatrix(value) then return false end
  local actual = value:shape()
  for axis, size in ipairs(actual) do
    if shape[axis] ~= size then return false end
  end
  return #actual == #shape
end

---@param value any
---@return boolean
function options.isPlainTable(value)
  return type(value) == "table" and getmetatable(value) == nil
end

---@param map table<string, any>
---@return string[]
function options.sortedKeys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

---A name without what styles of naming add: capitals, separators, a leading "num" and a plural.
---@param name string
---@return string
local function stem(name)
  return (name:lower():gsub("[_-]", ""):gsub("^num(...)", "%1"):gsub("(...)s$", "%1"))
end

---Whether two neighbouring letters are exchanged, or one is changed, added or dropped.
---Names of other meanings are often one letter apart, as `topK` and `topP` or `xlabel` and `ylabel` are. That letter
---is at an end, or is a digit, or the word is short; so only other slips count as misspellings.
---@param a string
---@param b string
---@return boolean
local function isSlipOf(a, b)
  if a == b or a:gsub("%D", "") ~= b:gsub("%D", "") then
    return false
  end
  local at = 1 -- the first difference
  while a:byte(at) == b:byte(at) do
    at = at + 1
  end
  local exchanged = a:sub(at, at + 1) == b:sub(at, at + 1):reverse() and a:sub(at + 2) == b:sub(at + 2)
  local oneLetter = a:sub(at + 1) == b:sub(at + 1) or a:sub(at) == b:sub(at + 1) or a:sub(at + 1) == b:sub(at)
  return exchanged and #a >= 4 or oneLetter and math.min(#a, #b) >= 5 and at > 1 and a:sub(-1) == b:sub(-1)
end

---The one candidate that `name` spells in another style, or with one slip of the fingers.
---@param name string
---@param candidates string[]
---@return string?
function options.meant(name, candidates)
  local restyled, slipped = {}, {}
  for _, candidate in ipairs(candidates) do
    if stem(candidate) == stem(name) then
      restyled[#restyled + 1] = candidate
    elseif isSlipOf(name:lower(), candidate:lower()) or isSlipOf(stem(name), stem(candidate)) then
      slipped[#slipped + 1] = candidate
    end
  end
  local found = #restyled > 0 and restyled or slipped
  return #found == 1 and found[1] or nil
end

---Defines a kind of value. The result makes a rule from a default, which may be nil.
---@param expected string
---@param accepts fun(value: any): boolean
---@param convert? fun(value: any): any
---@return fun(default?: any): oa.options.Rule
function options.kind(expected, accepts, convert)
  return function(default)
    return { expected = expected, accepts = accepts, convert = convert, default = default }
  end
end

---@param name string
---@return fun(value: any): boolean
local function ofType(name)
  return function(value) return type(value) == name end
end

---@param value any
---@return boolean
local function isFinite(value)
  return type(value) == "number" and value - value == 0
end

---@param value any
---@return boolean
local function isInteger(value)
  return math.type(value) ~= nil and math.tointeger(value) ~= nil
end

---@param least integer
---@return fun(default?: any): oa.options.Rule
local function integerFrom(least)
  local function accepts(value) return isInteger(value) and value >= least end
  return options.kind("an integer of at least " .. least, accepts, math.tointeger)
end

---A module, a table of names and an array with a hole are not arrays: reading one as such would skip its contents.
---@param value any
---@return boolean
local function isArray(value)
  if not options.isPlainTable(value) then
    return false
  end
  local count = 0
  for _ in pairs(value) do
    count = count + 1
    if value[count] == nil then
      return false
    end
  end
  return true
end

options.boolean = options.kind("true or false", ofType "boolean")
options.string = options.kind("a string", ofType "string")
options.table = options.kind("a table", ofType "table")
options.array = options.kind("a plain array", isArray)
options.callback = options.kind("a function", ofType "function")
options.callable = options.kind("a function", native.isCallable) -- or a table with `__call`
options.matrix = options.kind("a matrix", oa.isMatrix)
options.number = options.kind("a finite number", isFinite)
options.positive = options.kind("a number above 0", function(x) return isFinite(x) and x > 0 end)
options.nonNegative = options.kind("a number of at least 0", function(x) return isFinite(x) and x >= 0 end)
options.probability = options.kind("a number in [0, 1]", function(x) return isFinite(x) and x >= 0 and x <= 1 end)
options.fraction = options.kind("a number in [0, 1)", function(x) return isFinite(x) and x >= 0 and x < 1 end)
options.integer = options.kind("an integer", isInteger, math.tointeger)
options.natural = integerFrom(0)
options.count = integerFrom(1)
options.anything = options.kind("given", function() return true end)

---The rule for a budget or a bound, which `math.huge` lifts.
options.limit = options.kind("a number of at least 0", function(x) return type(x) == "number" and x >= 0 end)()

---The rule of `batchFirst`, which a port from PyTorch may state.
options.batchFirst = options.kind("true, since the batch always comes first", function(x) return x == true end)()

---A rule for an integer from `least` to `most`, both included.
---@param least integer
---@param most integer
---@param default? integer
---@return oa.options.Rule
function options.between(least, most, default)
  local function accepts(value) return isInteger(value) and value >= least and value <= most end
  return options.kind(("an integer from %d to %d"):format(least, most), accepts, math.tointeger)(default)
end

---A rule for one of several strings.
---@param choices string[]
---@param default? string
---@return oa.options.Rule
function options.oneOf(choices, default)
  local allowed = {}
  for _, choice in ipairs(choices) do
    allowed[choice] = true
  end
  local expected = 'one of "' .. table.concat(choices, '", "') .. '"'
  return options.kind(expected, function(value) return allowed[value] == true end)(default)
end

---A rule for an array of `length` values that each follow `element`. The array is copied.
---@param length integer
---@param element oa.options.Rule
---@param default? any[]
---@return oa.options.Rule
function options.tuple(length, element, default)
  local function accepts(value)
    if not isArray(value) or #value ~= length then
      return false
    end
    for index = 1, length do
      if not element.accepts(value[index]) then
        return false
      end
    end
    return true
  end
  local expected = ("an array of %d values, each %s"):format(length, element.expected)
  return options.kind(expected, accepts, function(value) return { table.unpack(value) } end)(default)
end

---Makes an option compulsory.
---@param rule oa.options.Rule
---@return oa.options.Rule
function options.required(rule)
  rule.required = true
  return rule
end

---Returns a positional argument, or the rule's default for nil. Raises if that breaks the rule.
---@param caller string
---@param name string
---@param value any
---@param rule oa.options.Rule
---@return any
function options.argument(caller, name, value, rule)
  if value == nil then
    value = rule.default
  end
  if not rule.accepts(value) then
    raise(("%s: %s must be %s, got %s"):format(caller, name, rule.expected, options.show(value)))
  end
  if rule.convert then
    return rule.convert(value)
  end
  return value
end

---Raises if any of `...`, the arguments after the `taken` that a function has a use for, is not nil.
---
---    function Optimizer:step(...) options.noMore("step", 0, ...)
---@param caller string
---@param taken integer
---@param ... any
function options.noMore(caller, taken, ...)
  for index = 1, select("#", ...) do
    local extra = select(index, ...)
    if extra ~= nil then
      local most = taken == 0 and "no argument" or taken == 1 and "one argument" or taken .. " arguments"
      local maybeResult = taken > 0 and oa.isMatrix(type(extra) == "table" and rawget(extra, 1) or extra)
      raise(("%s: it takes %s, but argument %d is %s%s"):format(caller, most, taken + index, options.show(extra),
        maybeResult and "; to pass only a call's first result, put the call in parentheses" or ""))
    end
  end
end

---The rules of each public function's options, by its name after `oa.`. `help` lists them.
---@type table<string, table<string, oa.options.Rule>>
options.schemas = {}

---Says whose options a schema checks, and returns it. A method is named with its class: "nn.Module:loadStateDict".
---@param names string between spaces
---@param schema table its rules by name
---@return table<string, oa.options.Rule>
function options.declare(names, schema)
  for name in names:gmatch "%S+" do
    options.schemas[name] = schema
  end
  return schema
end

---Returns a new table of the options given and the defaults of the others.
---@param caller string
---@param given? table
---@param schema table<string, oa.options.Rule>
---@return table<string, any>
function options.check(caller, given, schema)
  if given == nil then
    given = {}
  elseif type(given) ~= "table" then
    local names = table.concat(options.sortedKeys(schema), " = ..., ")
    local hint = names ~= "" and ("; they go by name: { %s = ... }"):format(names) or ""
    raise(("%s: the options must be a table, got %s%s"):format(caller, options.show(given), hint))
  end
  for name in pairs(given) do
    if not schema[name] then
      local known = options.sortedKeys(schema)
      local meant = options.meant(tostring(name), known)
      local hint = meant and ('did you mean "%s"?'):format(meant)
        or "it takes " .. (#known > 0 and table.concat(known, ", ") or "none")
      raise(("%s: unknown option %s; %s"):format(caller, options.show(name), hint))
    end
  end
  local settings = {}
  for name, rule in pairs(schema) do
    if given[name] ~= nil or rule.default ~= nil or rule.required then
      settings[name] = options.argument(caller, name, given[name], rule)
    end
  end
  return settings
end

return options
