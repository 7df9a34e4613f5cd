-- What can be reached from a value by name, for completion, spelling hints and the reference.

require "oa" -- which registers the library's modules
local native = require "oa.native"

local names = {}

local LONGEST_CHAIN = 20 -- of `__index` tables, which may form a loop

---A value, and then each that it inherits from.
---@param value any
---@return any[]
function names.lineage(value)
  local chain = {}
  while value ~= nil and #chain < LONGEST_CHAIN do
    chain[#chain + 1] = value
    local metatable = debug.getmetatable(value) or {}
    value = metatable == native.metatable and native.methods
      or rawget(metatable, "inherited") or rawget(metatable, "__index")
  end
  return chain
end

---The names that indexing a value finds, sorted: its own, those it inherits, and those that its metatable lists as
---`lazyNames`. A library table supplies the last on first use.
---@param value any
---@return string[]
function names.of(value)
  local found, sorted = {}, {}
  local function add(holder)
    for key in next, type(holder) == "table" and holder or {} do
      if type(key) == "string" and not found[key] and key:match("^[%a_][%w_]*$") and not key:match("^__") then
        found[key] = true
        sorted[#sorted + 1] = key
      end
    end
  end
  for _, holder in ipairs(names.lineage(value)) do
    add(holder)
    local lazyNames = rawget(debug.getmetatable(holder) or {}, "lazyNames")
    add(type(lazyNames) == "function" and lazyNames() or lazyNames)
  end
  table.sort(sorted)
  return sorted
end

local function index(value, key) return value[key] end

---`value[key]`, or nil where that is an error.
---@param value any
---@param key any
---@return any
function names.get(value, key)
  local ok, field = pcall(index, value, key)
  if ok then return field end
  return nil
end

---The path that ends the text, such as `model.blocks[1].norm`. A call in it ends the search, for a call is never made.
---@param text string
---@return string?
function names.pathAtEnd(text)
  local path = text:reverse():match("^[%w_.%[%]]*"):reverse():gsub("^.*%.%.", "")
  while path:gsub("%b[]", ""):find("[", 1, true) do
    path = path:match("%[(.*)")
  end
  return path:match("^[%a_].*")
end

---The value at such a path.
---@param path string
---@param lookUp fun(name: string): any finds a variable
---@return any
function names.follow(path, lookUp)
  local root, rest = path:match("^([%w_]*)(.*)")
  local value = lookUp(root)
  for mark, key in rest:gmatch("([.:[])([%w_]*)") do
    value = names.get(value, mark ~= "[" and key or tonumber(key) or lookUp(key))
  end
  return value
end

return names
