-- Byte-level byte-pair encoding: ids below 256 are bytes, and each later one joins two earlier ones.

local Chains = require "oa.tokenizer.chains"
local Heap = require "oa.tokenizer.heap"
local Tokenizer = require "oa.tokenizer.base"
local options = require "oa.options"
local raise = require("oa.native").raise
local words = require "oa.tokenizer.words"

local BYTES = 256

---Makes the merges in the order in which they were learned.
---@param text string
---@param merged table<integer, integer> the token that each pair becomes
---@return string ids packed as "i32"
local function encode(text, merged)
  local distinct, sequence = words.split(text)
  local chains, heap = Chains.new(distinct, sequence), Heap.new()
  repeat
    for _, key in ipairs(chains:takeNewPairs()) do
      if merged[key] then
        heap:push(key, -merged[key])
      end
    end
    local key = heap:pop()
    if key then
      chains:merge(key, merged[key])
    end
  until not key

  local packed, parts = {}, {}
  for index = 1, #distinct do
    local tokens = chains:tokensOf(index)
    packed[index] = string.pack("<" .. ("i4"):rep(#tokens), table.unpack(tokens))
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
  local pieces, merged = {}, {}
  for byte = 0, BYTES - 1 do
    pieces[byte + 1] = string.char(byte)
  end
  local function pieceOf(id)
    return type(id) == "number" and pieces[id + 1]
  end
  for index = 1, #merges, 2 do
    local left, right = merges[index], merges[index + 1]
    local piece = pieceOf(left) and pieceOf(right) and pieceOf(left) .. pieceOf(right)
    if not piece or #piece > words.LONGEST or merged[Chains.keyOf(left, right)] or #pieces == Chains.MOST_TOKENS then
      local message = "tokenizer.fromTable: token %d cannot be the merge of %s and %s"
      raise(message:format(#pieces, options.show(left), options.show(right)))
    end
    merged[Chains.keyOf(left, right)] = #pieces
    pieces[#pieces + 1] = piece
  end
  return Tokenizer.new({ kind = "bpe", merges = merges }, pieces, function(text) return encode(text, merged), "i32" end)
end

---The most frequent pair, if one occurs twice. A score in the heap may be above its pair's count, but never below.
---@param chains oa.tokenizer.Chains
---@param heap oa.tokenizer.Heap
---@return integer? key
local function commonestPair(chains, heap)
  local counts = chains.counts
  local function offer(key)
    if counts[key] > 1 then
      heap:push(key, counts[key])
    end
  end
  for _, key in ipairs(chains:takeNewPairs()) do
    offer(key)
  end
  local key, score = heap:pop()
  while key and score ~= counts[key] do
    offer(key)
    key, score = heap:pop()
  end
  return key
end

local schema = { vocabulary = options.between(BYTES, Chains.MOST_TOKENS, 1024) }

---@param text string
---@param given? {vocabulary?: integer} the most tokens, bytes included
---@return oa.Tokenizer
local function train(text, given)
  options.argument("tokenizer.bpe", "the text", text, options.string())
  local vocabulary = options.check("tokenizer.bpe", given, schema).vocabulary
  local chains, heap, merges = Chains.new(words.split(text)), Heap.new(), {}
  for token = BYTES, vocabulary - 1 do
    local key = commonestPair(chains, heap)
    if not key then
      break
    end
    chains:merge(key, token)
    local count = #merges
    merges[count + 1], merges[count + 2] = Chains.pairOf(key)
  end
  return restore { merges = merges }
end

return { train = train, restore = restore }
