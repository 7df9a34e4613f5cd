-- The byte-level byte-pair encoding of pretrained models, from a description that json.lua or gguf.lua has made.

local Tokenizer = require "oa.tokenizer.base"
local cut = require("oa.native.patterns").tokenizer
local merging = require "oa.native.merges"
local newSplitter = require "oa.tokenizer.added"
local options = require "oa.options"
local raise = require("oa.native").raise
local spelling = require "oa.tokenizer.spelling"

---@class oa.tokenizer.Pretrained
---@field kind "pretrained"
---@field tokens string[] as spelling.lua has them, each at its id plus 1; "" where there is none
---@field merges string[] two tokens with a space between them, by rank
---@field added oa.tokenizer.AddedToken[]
---@field patterns string[] regular expressions, each of which cuts the parts that the one before has made
---@field addsSpace boolean whether each part then gets a leading space if it has none
---@field cutsWords boolean whether GPT-2's pattern then cuts them again
---@field wholeWords boolean whether a word that is a token skips the merges
---@field before? integer[] the ids that a model expects before a whole text
---@field after? integer[] and after it
---@field padded? integer the size of the model's vocabulary, whose ids past the tokens stand for nothing
---@field chatTemplate? string
---@field bosToken? string

local pretrained = {}

local GPT2_WORDS = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]

-- PCRE2's own \s also matches U+180E, which Unicode no longer counts as a blank.
local BLANKS = { s = [[\p{White_Space}]], S = [[\P{White_Space}]] }

---@param words string[]
---@param pattern string
---@return string[]
local function cutAt(words, pattern)
  return cut(words, (pattern:gsub("\\(.)", BLANKS)))
end

---@param description oa.tokenizer.Pretrained
---@param text string
---@return string[]
local function wordsOf(description, text)
  local words = { text ~= "" and text or nil }
  for _, pattern in ipairs(description.patterns) do
    words = cutAt(words, pattern)
  end
  for index = 1, description.addsSpace and #words or 0 do
    words[index] = words[index]:gsub("^ ?", " ")
  end
  return description.cutsWords and cutAt(words, GPT2_WORDS) or words
end

---@param caller string
---@param description oa.tokenizer.Pretrained
local function checkShape(caller, description)
  for _, name in ipairs { "tokens", "merges", "patterns" } do
    for index, value in ipairs(options.argument(caller, name, description[name], options.array())) do
      if type(value) ~= "string" then
        raise(("%s: entry %d of the %s is %s, not a string"):format(caller, index, name, options.show(value)))
      end
    end
  end
  for _, token in ipairs(options.argument(caller, "added", description.added, options.array())) do
    local text, id = options.argument(caller, "an added token", token, options.table()).text, token.id
    local isText = type(text) == "string" and text ~= "" and utf8.len(text)
    if not (isText and type(id) == "number" and description.tokens[id + 1]) then
      raise(("%s: %s cannot be added as token %s"):format(caller, options.show(text), options.show(id)))
    end
  end
  for _, name in ipairs { "before", "after" } do
    for _, id in ipairs(options.argument(caller, name, description[name], options.array {})) do
      options.argument(caller, ("a token %s the text"):format(name), id, options.between(0, #description.tokens - 1))
    end
  end
  options.argument(caller, "padded", description.padded, options.natural(0))
  wordsOf(description, "") -- compiles the patterns
end

---@param caller string
---@param lines string[]
---@param ids table<string, integer>
---@return userdata
local function compileMerges(caller, lines, ids)
  local byteTokens, triples = {}, {}
  for byte = 0, 255 do
    byteTokens[byte + 1] = ids[spelling.spell(string.char(byte))] or -1 -- It is left out, as it was in training.
  end
  for rank, line in ipairs(lines) do
    local left, right = line:match "^([^ ]+) ([^ ]+)$"
    local result = ids[left] and ids[right] and ids[left .. right]
    if not result then
      raise(("%s: the merge %s is not of two tokens into a third"):format(caller, options.show(line)))
    end
    triples[3 * rank - 2], triples[3 * rank - 1], triples[3 * rank] = ids[left], ids[right], result
  end
  return merging.compile(byteTokens, triples)
end

---@param caller string
---@param description oa.tokenizer.Pretrained
---@param ids table<string, integer>
---@return fun(word: string): string ids packed as "i32"
local function newWordEncoder(caller, description, ids)
  local merges, isSpecial = compileMerges(caller, description.merges, ids), {}
  for _, token in ipairs(description.added) do
    isSpecial[token.id] = token.special
  end
  return function(word)
    local whole = description.wholeWords and ids[spelling.spell(word)]
    return whole and not isSpecial[whole] and string.pack("<i4", whole) or merging.encode(merges, word)
  end
end

---@param caller string
---@param description oa.tokenizer.Pretrained
---@return oa.Tokenizer
function pretrained.new(caller, description)
  checkShape(caller, description)
  local tokens, ids, addedIds, pieces = description.tokens, {}, {}, {}
  for index, token in ipairs(tokens) do
    ids[token] = index - 1
  end
  ids[""] = nil
  for _, token in ipairs(description.added) do
    addedIds[token.text], pieces[token.id + 1] = token.id, token.text
  end
  local padding = options.between(#tokens + 1, description.padded or 0)
  setmetatable(pieces, {
    __index = function(_, index)
      return tokens[index] and spelling.read(tokens[index]) or padding.accepts(index) and ""
    end,
  })
  local encodeWord, splitAtAdded = newWordEncoder(caller, description, ids), newSplitter(description.added)

  local function pack(text, special)
    Tokenizer.checkUtf8("encode", text)
    local packed, known = {}, {}
    for _, part in ipairs(splitAtAdded(text, special)) do
      if type(part) == "string" then
        for _, word in ipairs(wordsOf(description, part)) do
          known[word] = known[word] or encodeWord(word)
          packed[#packed + 1] = known[word]
        end
      else
        packed[#packed + 1] = string.pack("<i4", part)
      end
    end
    return table.concat(packed), "i32"
  end

  local function idOf(text)
    return addedIds[text] or ids[spelling.spell(text)]
  end
  return Tokenizer.new(description, pieces, pack, { size = #tokens, idOf = idOf })
end

---@param description oa.tokenizer.Pretrained
---@return oa.Tokenizer
function pretrained.restore(description)
  return pretrained.new("tokenizer.fromTable", description)
end

return pretrained
