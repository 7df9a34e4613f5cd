-- Reads the tokenizer in the metadata of a GGUF file, which only names the way in which a text is cut into words.

local options = require "oa.options"
local pretrained = require "oa.tokenizer.pretrained"

local CALLER = "tokenizer.fromGguf"

local LLAMA3_WORDS = [[(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|]]
  .. [[ ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+]]

local SINGLE_DIGITS = { pattern = [[\p{N}]], cutsWords = true, wholeWords = false }
local CUTTINGS = {
  ["gpt-2"] = { cutsWords = true, wholeWords = false },
  ["llama-bpe"] = { pattern = LLAMA3_WORDS, cutsWords = false, wholeWords = true },
  smollm = SINGLE_DIGITS,
  starcoder = SINGLE_DIGITS,
}

-- The token types "unknown", "control" and "user-defined" are added tokens; this says whether they are special.
local IS_SPECIAL = { [2] = true, [3] = true, [4] = false }

---The byte-level tokenizer that the metadata from `oa.load` describe.
---@param metadata table
---@return oa.Tokenizer
return function(metadata)
  options.argument(CALLER, "the metadata", metadata, options.table())
  local function read(name, rule)
    return options.argument(CALLER, "tokenizer.ggml." .. name, metadata["tokenizer.ggml." .. name], rule)
  end
  read("model", options.oneOf { "gpt2" })
  local cutting = CUTTINGS[read("pre", options.oneOf(options.sortedKeys(CUTTINGS)))]
  local tokens, added = read("tokens", options.array()), {}
  for index, tokenType in ipairs(read("token_type", options.array {})) do
    local special = IS_SPECIAL[tokenType]
    if special ~= nil then
      added[#added + 1] = { text = tokens[index], id = index - 1, special = special, late = false }
    end
  end
  return pretrained.new(CALLER, {
    kind = "pretrained",
    tokens = tokens,
    merges = read("merges", options.array()),
    added = added,
    patterns = { cutting.pattern },
    addsSpace = false,
    cutsWords = cutting.cutsWords,
    wholeWords = cutting.wholeWords,
  })
end
