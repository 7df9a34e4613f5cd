-- Lua values as JSON made of tagged strings, which keep what plain JSON would lose: integer or float, infinities,
-- arbitrary bytes and keys that are not strings. docs/guide/checkpoints.md gives the format. Private to the library.

local oa = require "oa"
local encodeJson = require("oa.native.files").encodeJson
local options = require "oa.options"

local codec = {}

local MAX_DEPTH = 32
local NON_FINITE = { inf = math.huge, ["-inf"] = -math.huge, nan = 0 / 0 }

---@param text string
---@return boolean
local function isText(text)
  return utf8.len(text) ~= nil and not text:find("\0", 1, true)
end

---@param text string
---@return string
local function toHex(text)
  return (text:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end))
end

---@param number number
---@return string
local function showFloat(number)
  if number ~= number then
    return "nan"
  elseif math.abs(number) == math.huge then
    return number > 0 and "inf" or "-inf"
  end
  return (("%.16e"):format(number):gsub("[^%de+-]+", ".")) -- The locale chooses the decimal mark.
end

---@param value any
---@return string? tagged nil for anything but a boolean, a number or a string
local function encodeScalar(value)
  if type(value) == "boolean" then
    return "b:" .. tostring(value)
  elseif type(value) == "string" then
    return isText(value) and "s:" .. value or "x:" .. toHex(value)
  elseif math.type(value) == "integer" then
    return ("i:%d"):format(value)
  elseif type(value) == "number" then
    return "f:" .. showFloat(value)
  end
end

---Collects the matrices of a file under names made from their paths.
---@class oa.checkpoint.Encoder
---@field matrices table<string, oa.Matrix>
---@field private names table<oa.Matrix, string>
---@field private refuse fun(reason: string)
local Encoder = {}
Encoder.__index = Encoder

---@param refuse fun(reason: string) raises
---@return oa.checkpoint.Encoder
function codec.encoder(refuse)
  return setmetatable({ matrices = {}, names = {}, refuse = refuse }, Encoder)
end

---A matrix that is met twice, as a tied weight is, is stored once.
---@private
---@param matrix oa.Matrix
---@param path string
---@return string
function Encoder:store(matrix, path)
  if not self.names[matrix] then
    local name = isText(path) and path or toHex(path)
    while self.matrices[name] or name == "__metadata__" do
      name = name .. "'"
    end
    self.names[matrix], self.matrices[name] = name, matrix
  end
  return self.names[matrix]
end

---@param value any
---@param path string
---@param depth integer 0 for a section of the file, whose name is no part of the paths in it
---@return string json
function Encoder:encode(value, path, depth)
  local scalar = encodeScalar(value)
  if scalar then
    return encodeJson(scalar)
  elseif oa.isMatrix(value) then
    return encodeJson("m:" .. self:store(value, path))
  elseif not options.isPlainTable(value) then
    local kind = type(value) == "table" and "a table with a metatable" or options.show(value)
    local hint = type(value) == "table" and value.stateDict and "; give it an entry of its own at the top level" or ""
    self.refuse(("%s is %s, which cannot be saved%s"):format(path, kind, hint))
  elseif depth > MAX_DEPTH then
    self.refuse(("%s holds itself or is nested more than %d deep"):format(path:match "^[^.]*", MAX_DEPTH))
  end
  local keys = {}
  for key in pairs(value) do
    keys[encodeScalar(key) or self.refuse(("%s has %s as a key"):format(path, options.show(key)))] = key
  end
  local members, prefix = {}, depth == 0 and "" or path .. "."
  for index, tagged in ipairs(options.sortedKeys(keys)) do -- Sorted, so that equal values give equal files.
    local key = keys[tagged]
    members[index] = encodeJson(tagged) .. ":" .. self:encode(value[key], prefix .. tostring(key), depth + 1)
  end
  return "{" .. table.concat(members, ",") .. "}"
end

---@type table<string, fun(text: string, matrices: table<string, any>): any>
local decoders = {
  b = function(text) return text == "true" end,
  i = function(text) return tonumber(text, 10) end,
  f = function(text) return NON_FINITE[text] or tonumber(text) end,
  s = function(text) return text end,
  x = function(text) return (text:gsub("%x%x", function(hex) return string.char(tonumber(hex, 16)) end)) end,
  m = function(name, matrices) return matrices[name] end,
}

---The value of a parsed result of `Encoder:encode`. Raises on anything that it cannot have written.
---@param tree string|table
---@param matrices table<string, any> what each name stands for
---@return any
function codec.decode(tree, matrices)
  if type(tree) == "table" then
    local value = {}
    for key, branch in pairs(tree) do
      value[codec.decode(key, matrices)] = codec.decode(branch, matrices)
    end
    return value
  end
  local tag, text = tostring(tree):match "^(%a):(.*)$"
  local value = decoders[tag] and decoders[tag](text, matrices)
  if value == nil then
    error("unreadable value " .. options.show(tree), 0)
  end
  return value
end

return codec
