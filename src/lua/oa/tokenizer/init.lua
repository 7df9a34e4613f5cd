local options = require "oa.options"

---@class oa.tokenizer.Kind
---@field train? fun(text: string, options?: table): oa.Tokenizer
---@field restore fun(description: table): oa.Tokenizer

---@type table<string, oa.tokenizer.Kind>
local kinds = {
  bpe = require "oa.tokenizer.bpe",
  byte = require "oa.tokenizer.byte",
  character = require "oa.tokenizer.character",
  pretrained = require "oa.tokenizer.pretrained",
}

local kindRule = options.oneOf(options.sortedKeys(kinds))

---Tokenizers: text to token ids and back.
---@class oa.tokenizer
local tokenizer = {
  byte = kinds.byte.train,
  character = kinds.character.train,
  bpe = kinds.bpe.train,
  fromJson = require("oa.tokenizer.json").read,
  fromGguf = require("oa.tokenizer.gguf").read,
}

---Rebuilds a tokenizer from the result of its `toTable`.
---@param description table
---@return oa.Tokenizer
function tokenizer.fromTable(description, ...)
  options.noMore("tokenizer.fromTable", 1, ...)
  options.argument("tokenizer.fromTable", "the description", description, options.table())
  return kinds[options.argument("tokenizer.fromTable", "kind", description.kind, kindRule)].restore(description)
end

return tokenizer
