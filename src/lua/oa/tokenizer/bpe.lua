-- Byte-level byte-pair encoding: ids below 256 are bytes, and each later one joins two earlier ones.

local Tokenizer = require "oa.tokenizer.base"
local merging = require "oa.native.merges"
local options = require "oa.options"
local raise = require("oa.native").raise
local words = require "oa.tokenizer.words"

local BYTES, MOST_TOKENS = 256, 16777216

---@param text string
---@param compiled userdata
---@return string ids packed as "i32"
local function encode(text, compiled)
  local distinct, sequence = words.split(text)
  local packed, parts = {}, {}
  for index, word in ipairs(distinct) do
    packed[index] = merging.encode(compiled, word)
  end
  for position, index in ipairs(sequence) do
    parts[position] = packed[index]
  end
  return table.concat(parts)
end

---@param description {merges: integer[]} the two ids that each token past the bytes joins, in one flat array
---@return oa.Tokenizer
local function restore(description)
  local merges = options.argument("tokenizer.fromTable", "merges", description.merges, options.array())
  local pieces, byteTokens, triples, merged = {}, {}, {}, {}
  for byte = 0, BYTES - 1 do
    pieces[byte + 1], byteTokens[byte + 1] = string.char(byte), byte
  end
  local function pieceOf(id)
    return type(id) == "number" and pieces[id + 1]
  end
  for index = 1, #merges, 2 do
    local left, right = merges[index], merges[index + 1]
    local piece = pieceOf(left) and pieceOf(right) and pieceOf(left) .. pieceOf(right)
    if not piece or #piece > words.LONGEST or merged[left * MOST_TOKENS + right] or #pieces == MOST_TOKENS then
      local message = "tokenizer.fromTable: token %d cannot be the merge of %s and %s"
      raise(message:format(#pieces, options.show(left), options.show(right)))
    end
    table.move({ left, right, #pieces }, 1, 3, #triples + 1, triples)
    merged[left * MOST_TOKENS + right], pieces[#pieces + 1] = true, piece
  end
  local compiled = merging.compile(byteTokens, triples)
  local function pack(text) return encode(text, compiled), "i32" end
  return Tokenizer.new({ kind = "bpe", merges = merges }, pieces, pack)
end

local schema = options.declare("tokenizer.bpe", { vocabulary = options.between(BYTES, MOST_TOKENS, 1024) })

---A tokenizer of the bytes and of the runs of them that are frequent in `text`. It encodes any string.
---@param text string
---@param given? {vocabulary?: integer} `vocabulary` is the most tokens, bytes included
---@return oa.Tokenizer
local function train(text, given, ...)
  options.noMore("tokenizer.bpe", 2, ...)
  options.argument("tokenizer.bpe", "the text", text, options.string())
  local vocabulary = options.check("tokenizer.bpe", given, schema).vocabulary
  local distinct, sequence = words.split(text)
  local uses = {}
  for _, index in ipairs(sequence) do
    uses[index] = (uses[index] or 0) + 1
  end
  return restore { merges = merging.learn(distinct, uses, vocabulary) }
end

return { train = train, restore = restore }
