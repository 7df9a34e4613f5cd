-- Files of token ids, which are mapped into memory and so may be larger than it.

local files = require "oa.native.files"
local options = require "oa.options"

local tokens = {}

local naturalRule = options.natural()

---@class oa.data.TokenFile
---@field package bytes oa.Matrix "u8" `[count, bytes of one id]`
local TokenFile = { __name = "token file" }
TokenFile.__index = TokenFile

---The number of tokens.
---@return integer
function TokenFile:size(...)
  options.noMore("tokens:size", 0, ...)
  return #self.bytes
end

function TokenFile:__len()
  return #self.bytes
end

---The ids from position `start` on, as "i32" `[count]` on the current device.
---@param start integer from 0
---@param count integer
---@return oa.Matrix
function TokenFile:read(start, count, ...)
  options.noMore("tokens:read", 2, ...)
  start = options.argument("tokens:read", "the start", start, naturalRule)
  count = options.argument("tokens:read", "the count", count, naturalRule)
  return tokens.readRows(self, { start }, count)[0]
end

---@param file oa.data.TokenFile
---@param starts integer[]
---@param length integer
---@return oa.Matrix "i32" `[#starts, length]`
function tokens.readRows(file, starts, length)
  return files["tokens:read"](file.bytes, starts, length)
end

---@param value any
---@return boolean
function tokens.isFile(value)
  return getmetatable(value) == TokenFile
end

---Maps a file of token ids: an .npy file of one axis or, given their `dtype`, bare ids from byte `offset` on.
---@param source oa.data.Source
---@param given? {dtype?: "u8"|"u16"|"i32", offset?: integer} the offset is 0 by default
---@return oa.data.TokenFile
function tokens.open(source, given, ...)
  options.noMore("data.tokens", 2, ...)
  return setmetatable({ bytes = files["data.tokens"](source, given):keep() }, TokenFile)
end

---Writes token ids as an .npy file, replacing an earlier one whole or not at all.
---@param path string
---@param ids integer[]|oa.Matrix|fun(): integer[]|oa.Matrix|nil a function gives them in parts, and then nil
---@param given? {dtype?: "u8"|"u16"|"i32"} the dtype is "u16" by default
---@return integer count
function tokens.save(path, ids, given, ...)
  options.noMore("data.saveTokens", 3, ...)
  return files["data.saveTokens"](path, ids, given)
end

return tokens
