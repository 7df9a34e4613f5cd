-- Reads Hugging Face's tokenizer.json. What would change the ids and is not implemented is refused by name.

local decodeJson = require("oa.native.files").decodeJson
local options = require "oa.options"
local pretrained = require "oa.tokenizer.pretrained"
local raise = require("oa.native").raise
local sources = require "oa.sources"
local spelling = require "oa.tokenizer.spelling"

local CALLER = "tokenizer.fromJson"
local BYTE_ORDER_MARK = utf8.char(0xFEFF)
local MOST_TOKENS = 4194304

---The fields of each kind of component. Any other might change the ids.
local FIELDS = {
  ["the file"] = "version truncation padding added_tokens normalizer pre_tokenizer post_processor decoder model",
  ["an added token"] = "id content single_word lstrip rstrip normalized special",
  BPE = "type dropout unk_token continuing_subword_prefix end_of_word_suffix fuse_unk byte_fallback ignore_merges "
    .. "vocab merges",
  ByteLevel = "type add_prefix_space trim_offsets use_regex",
  Digits = "type individual_digits",
  Split = "type pattern behavior invert",
}

local json = {}

local idRule = options.between(0, MOST_TOKENS - 1)

---@param name string
---@param value any
---@return table
local function expectTable(name, value)
  return options.argument(CALLER, name, value, options.table())
end

---@param what string
---@param value any
local function refuse(what, value)
  raise(("%s: %s %s is not supported"):format(CALLER, what, options.show(value)))
end

---Refuses each of these settings, unless it is null, false, 0 or empty.
---@param owner string
---@param component table
---@param names string[]
local function refuseSettings(owner, component, names)
  for _, name in ipairs(names) do
    local value = component[name]
    if value and value ~= 0 and value ~= "" then
      refuse(("%s with %s ="):format(owner, name), value)
    end
  end
end

---@param kind string
---@param component table
local function refuseUnknownFields(kind, component)
  for name in pairs(component) do
    if not (" " .. FIELDS[kind] .. " "):find(" " .. name .. " ", 1, true) then
      refuse(kind .. " with the field", name)
    end
  end
end

---The components of a stage, with sequences opened.
---@param stage string
---@param component any
---@param key string under which a sequence has its parts
---@param list? table[] is extended
---@return table[]
local function stepsOf(stage, component, key, list)
  list = list or {}
  if component ~= nil and expectTable(stage, component).type == "Sequence" then
    for _, part in ipairs(expectTable(key, component[key])) do
      stepsOf(stage, part, key, list)
    end
  else
    list[#list + 1] = component
  end
  return list
end

---@param step table
---@return string
local function patternOf(step)
  if step.type == "Digits" then
    return step.individual_digits and [[\p{N}]] or [[\p{N}+]]
  elseif step.type ~= "Split" then
    refuse("the pre_tokenizer", step.type)
  elseif step.behavior ~= "Isolated" then
    refuse("Split with behavior =", step.behavior)
  end
  refuseSettings("Split", step, { "invert" })
  local pattern = expectTable("Split's pattern", step.pattern)
  return pattern.Regex
    or (options.argument(CALLER, "Split's pattern", pattern.String, options.string()):gsub("%p", "\\%0"))
end

---@param root table
---@return table description with the fields that say how a text is cut into words
local function readCutting(root)
  for _, step in ipairs(stepsOf("normalizer", root.normalizer, "normalizers")) do
    refuse("the normalizer", step.type)
  end
  local steps, patterns = stepsOf("pre_tokenizer", root.pre_tokenizer, "pretokenizers"), {}
  local byteLevel = steps[1] and steps[#steps].type == "ByteLevel" and table.remove(steps)
  for index, step in ipairs(steps) do
    if step.type == "ByteLevel" then
      refuse("ByteLevel before the pre_tokenizer", (steps[index + 1] or byteLevel).type)
    end
    patterns[index] = patternOf(step)
    refuseUnknownFields(step.type, step)
  end
  if not byteLevel then
    return raise(CALLER .. ": a tokenizer without the pre_tokenizer ByteLevel is not supported")
  end
  refuseUnknownFields("ByteLevel", byteLevel)
  for _, step in ipairs(stepsOf("decoder", root.decoder, "decoders")) do
    if step.type ~= "ByteLevel" then
      refuse("the decoder", step.type)
    end
  end
  local addsSpace, cutsWords = byteLevel.add_prefix_space == true, byteLevel.use_regex ~= false
  return { patterns = patterns, addsSpace = addsSpace, cutsWords = cutsWords }
end

---@param entries table[]
---@return oa.tokenizer.AddedToken[]
local function readAdded(entries)
  local added = {}
  for index, entry in ipairs(entries) do
    local text = expectTable("an added token", entry).content
    refuseUnknownFields("an added token", entry)
    refuseSettings("the added token " .. options.show(text), entry, { "single_word", "lstrip", "rstrip" })
    local id = options.argument(CALLER, "the id of " .. options.show(text), entry.id, idRule)
    added[index] = { text = text, id = id, special = entry.special == true, late = entry.normalized == true }
  end
  return added
end

---@param vocabulary table<string, integer>
---@param added oa.tokenizer.AddedToken[]
---@return string[]
local function readTokens(vocabulary, added)
  local tokens, size = {}, 0
  for token, id in pairs(vocabulary) do
    if not idRule.accepts(id) or tokens[id + 1] then
      raise(("%s: the token %s cannot have the id %s"):format(CALLER, options.show(token), options.show(id)))
    end
    tokens[id + 1], size = token, math.max(size, id + 1)
  end
  for _, token in ipairs(added) do
    -- The reference reads no added token's id: it takes the vocabulary's, or else the next one.
    local id = vocabulary[token.text] or size
    if token.id ~= id and token.text ~= "" then
      local message = "%s: the added token %s has the id %d, but its place in the file gives it %d"
      raise(message:format(CALLER, options.show(token.text), token.id, id))
    end
    size = math.max(size, token.id + 1)
  end
  for index = 1, size do
    tokens[index] = tokens[index] or ""
  end
  return tokens
end

---Puts the ids of a template for one text around those that earlier processors have added.
---@param step table
---@param description table
local function readTemplate(step, description)
  local before, texts = {}, 0
  for _, part in ipairs(expectTable("TemplateProcessing's single", step.single)) do
    local token = expectTable("a part of TemplateProcessing", part).SpecialToken
    if token then
      local name = expectTable("a SpecialToken", token).id
      local entry = expectTable("special_tokens", step.special_tokens)[name]
      local ids = expectTable("the ids of " .. options.show(name), type(entry) == "table" and entry.ids or nil)
      local side = texts == 0 and before or description.after
      table.move(ids, 1, #ids, #side + 1, side)
    else
      texts = texts + 1
    end
  end
  if texts ~= 1 then
    refuse("TemplateProcessing whose number of texts is", texts)
  end
  description.before = table.move(description.before, 1, #description.before, #before + 1, before)
end

---@param root table
---@param description table receives the ids that go before and after a whole text
local function readFrame(root, description)
  description.before, description.after = {}, {}
  for _, step in ipairs(stepsOf("post_processor", root.post_processor, "processors")) do
    if step.type == "TemplateProcessing" then
      readTemplate(step, description)
    elseif step.type == "RobertaProcessing" or step.type == "BertProcessing" then
      table.insert(description.before, 1, expectTable("cls", step.cls)[2] or false)
      table.insert(description.after, expectTable("sep", step.sep)[2] or false)
    elseif step.type ~= "ByteLevel" then -- That one changes only offsets.
      refuse("the post_processor", step.type)
    end
  end
end

---Newer files write a merge as a pair of strings, older ones as one string.
---@param merges any[] is overwritten
---@return string[]
local function readMerges(merges)
  for rank, merge in ipairs(merges) do
    if type(merge) == "table" and #merge == 2 and type(merge[1]) == "string" and type(merge[2]) == "string" then
      merges[rank] = table.concat(merge, " ")
    end
  end
  return merges
end

---@param text string
---@return table
local function parse(text)
  options.argument(CALLER, "the text", text, options.string())
  local ok, root = sources.try(decodeJson, text:sub(1, 3) == BYTE_ORDER_MARK and text:sub(4) or text)
  if not ok then
    raise(("%s: expected the contents of a tokenizer.json, but %s"):format(CALLER, root:match "the text.*" or root))
  end
  return expectTable("the JSON", root)
end

---@param text string
---@return oa.tokenizer.Pretrained
function json.describe(text)
  local root = parse(text)
  local model = expectTable("the model", root.model)
  if model.type ~= nil and model.type ~= "BPE" then
    refuse("the model", model.type)
  end
  refuseSettings("BPE", model, { "byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix" })
  refuseUnknownFields("the file", root)
  refuseUnknownFields("BPE", model)
  local description, vocabulary = readCutting(root), expectTable("the vocab", model.vocab)
  if not spelling.coversEveryByte(vocabulary) then
    refuseSettings("BPE that lacks some bytes", model, { "unk_token" })
  end
  description.kind, description.wholeWords = "pretrained", model.ignore_merges == true
  description.added = readAdded(expectTable("added_tokens", root.added_tokens or {}))
  description.tokens = readTokens(vocabulary, description.added)
  description.merges = readMerges(expectTable("the merges", model.merges))
  readFrame(root, description)
  return description
end

---The byte-level tokenizer that the contents of a tokenizer.json describe.
---@param text string
---@return oa.Tokenizer
function json.read(text, ...)
  options.noMore(CALLER, 1, ...)
  return pretrained.new(CALLER, json.describe(text))
end

return json
