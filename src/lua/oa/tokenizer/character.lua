-- One token per Unicode code point of a corpus, numbered in the order of the code points.

local Tokenizer = require "oa.tokenizer.base"
local options = require "oa.options"
local raise = require("oa.native").raise

local checkUtf8 = Tokenizer.checkUtf8

local refuseUnknown = {
  __index = function(_, character)
    local shown, code = options.show(character), utf8.codepoint(character)
    raise(("encode: the character %s (U+%04X) is not in the tokenizer's vocabulary"):format(shown, code))
  end,
}

---@param description {alphabet: string}
---@return oa.Tokenizer
local function restore(description)
  local alphabet = description.alphabet
  checkUtf8("tokenizer.fromTable", alphabet)
  local narrow = utf8.len(alphabet) <= 256
  local pieces, packedIds = {}, {}
  for character in alphabet:gmatch(utf8.charpattern) do
    packedIds[character] = string.pack(narrow and "B" or "<i4", #pieces)
    pieces[#pieces + 1] = character
  end
  setmetatable(packedIds, refuseUnknown)
  return Tokenizer.new({ kind = "character", alphabet = alphabet }, pieces, function(text)
    checkUtf8("encode", text)
    return text:gsub(utf8.charpattern, packedIds), narrow and "u8" or "i32"
  end)
end

---A tokenizer with one token for each code point of `text`. It refuses to encode any other.
---@param text string
---@return oa.Tokenizer
local function train(text, ...)
  options.noMore("tokenizer.character", 1, ...)
  checkUtf8("tokenizer.character", text)
  local seen, codes = {}, {}
  for _, code in utf8.codes(text) do
    if not seen[code] then
      seen[code] = true
      codes[#codes + 1] = code
    end
  end
  table.sort(codes)
  local characters = {}
  for index, code in ipairs(codes) do
    characters[index] = utf8.char(code)
  end
  return restore { alphabet = table.concat(characters) }
end

return { train = train, restore = restore }
