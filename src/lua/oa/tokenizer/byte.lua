-- One token per byte: encodes any string.

local Tokenizer = require "oa.tokenizer.base"

---@return oa.Tokenizer
local function new()
  local pieces = {}
  for byte = 0, 255 do
    pieces[byte + 1] = string.char(byte)
  end
  return Tokenizer.new({ kind = "byte" }, pieces, function(text) return text, "u8" end)
end

return { train = new, restore = new }
