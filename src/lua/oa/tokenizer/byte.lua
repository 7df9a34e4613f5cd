-- One token per byte: encodes any string.

local Tokenizer = require "oa.tokenizer.base"
local options = require "oa.options"

---@return oa.Tokenizer
local function new()
  local pieces = {}
  for byte = 0, 255 do
    pieces[byte + 1] = string.char(byte)
  end
  return Tokenizer.new({ kind = "byte" }, pieces, function(text) return text, "u8" end)
end

---A tokenizer with one token for each byte, which encodes any string.
---@return oa.Tokenizer
local function train(...)
  options.noMore("tokenizer.byte", 0, ...)
  return new()
end

return { train = train, restore = new }
