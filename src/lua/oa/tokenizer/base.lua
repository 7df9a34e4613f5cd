-- What all tokenizers share. Each token stands for a string of bytes, so only encoding differs. Private to the library.

local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise

local REPLACEMENT_CHARACTER = utf8.char(0xFFFD)

---@class oa.Tokenizer
---@field size integer the number of tokens
---@field private pieces string[] the bytes of each token, at its id plus 1
---@field private pack fun(text: string): string, string
---@field private description table
local Tokenizer = {}
Tokenizer.__index = Tokenizer

---@param description table plain values from which `tokenizer.fromTable` can rebuild it
---@param pieces string[]
---@param pack fun(text: string): string, string gives the ids of a text as packed "u8" or "i32", and which of those
---@return oa.Tokenizer
function Tokenizer.new(description, pieces, pack)
  return setmetatable({ description = description, pieces = pieces, size = #pieces, pack = pack }, Tokenizer)
end

---The ids as an integer matrix `[count]`, made without a Lua value for each: the form for a corpus.
---@param text string
---@return oa.Matrix
function Tokenizer:encodeMatrix(text)
  local bytes, dtype = self.pack(options.argument("encode", "the text", text, options.string()))
  return oa.fromBytes(bytes, { dtype == "u8" and #bytes or math.floor(#bytes / 4) }, dtype)
end

---@param text string
---@return integer[] ids
function Tokenizer:encode(text)
  return oa.scope(function() return self:encodeMatrix(text):toTable() end)
end

---@private
---@param id integer
---@return string
function Tokenizer:piece(id)
  local piece = type(id) == "number" and self.pieces[id + 1]
  if not piece then
    raise(("decode: %s is not a token id in [0, %d)"):format(options.show(id), self.size))
  end
  return piece --[[@as string]]
end

---The bytes that the ids stand for.
---@param ids integer[]|oa.Matrix
---@return string
function Tokenizer:decode(ids)
  if oa.isMatrix(ids) then
    ids = (ids --[[@as oa.Matrix]]):toTable()
  end
  local pieces = {}
  for index, id in ipairs(options.argument("decode", "the ids", ids, options.array())) do
    pieces[index] = self:piece(id)
  end
  return table.concat(pieces)
end

---Whether more bytes could make `bytes` one character.
---@param bytes string
---@return boolean
local function isUnfinished(bytes)
  return bytes:find "^[\194-\223]$" ~= nil
    or bytes:find "^[\224-\239][\128-\191]?$" ~= nil
    or bytes:find "^[\240-\244][\128-\191]?[\128-\191]?$" ~= nil
end

---Returns a function from the next id to the next text, which is always valid UTF-8: the start of a character waits for
---its end, and a byte that belongs to none becomes U+FFFD. Call it without an id at the end, for what still waits.
---@return fun(id?: integer): string
function Tokenizer:stream()
  local waiting = ""
  return function(id)
    local text, rest = "", waiting .. (id and self:piece(id) or "")
    local valid, faultAt = utf8.len(rest)
    while not valid do
      text, rest = text .. rest:sub(1, faultAt - 1), rest:sub(faultAt --[[@as integer]])
      if id and isUnfinished(rest) then
        waiting = rest
        return text
      end
      text, rest = text .. REPLACEMENT_CHARACTER, rest:sub(2)
      valid, faultAt = utf8.len(rest)
    end
    waiting = ""
    return text .. rest
  end
end

---Plain values for a checkpoint; `tokenizer.fromTable` is the inverse.
---@return table
function Tokenizer:toTable()
  return self.description
end

return Tokenizer
