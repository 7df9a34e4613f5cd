-- Reads a model from a GGUF file. Private to the library.

local Settings = require "oa.models.pretrained.settings"
local describeTokenizer = require("oa.tokenizer.gguf").describe
local options = require "oa.options"
local reading = require "oa.models.pretrained.reading"
local sampling = require "oa.models.pretrained.sampling"
local sources = require "oa.sources"

local count = options.count()

---GGUF's name for a parameter: that of `model.layers.3.mlp.up_proj.weight` may be `blk.3.ffn_up.weight`.
---@param path string
---@param layers table<string, string>
---@return string
local function nameOf(path, layers)
  local layer, field = path:match "^(.-)%.?([^.]*)$"
  local block, inner = layer:match "%.(%d+)%.(.*)$"
  local name = layers[inner or layer] or reading.fail("the family gives no GGUF name for the layer of %s", path)
  return block and ("blk.%s.%s.%s"):format(block, name, field) or name .. "." .. field
end

---@param source oa.data.Source
---@param ignored oa.models.Ignored
---@return oa.models.Found
return function(source, ignored)
  local tensors, values = sources.load("models.fromPretrained", source, { mmap = true })
  local path = sources.name(source)
  if not (values and values["general.architecture"]) then
    reading.fail("%s is not a model in a GGUF file; for safetensors, name the folder with config.json", path)
  end
  local metadata, architecture = Settings.new(path, values, ignored), values["general.architecture"]
  local family, format = reading.family(metadata, "general.architecture", "gguf")
  metadata:allow("general.type", "model")
  metadata:allow("split.count", 0, 1)
  local embedding = tensors["token_embd.weight"] or reading.fail("%s lacks the tensor token_embd.weight", path)
  local config = {
    vocabulary = embedding:size(0),
    context = metadata:need(architecture .. ".context_length", count),
    width = metadata:need(architecture .. ".embedding_length", count),
    hidden = metadata:need(architecture .. ".feed_forward_length", count),
    blocks = metadata:need(architecture .. ".block_count", count),
    heads = metadata:need(architecture .. ".attention.head_count", count),
    tied = tensors["output.weight"] == nil,
    generation = sampling.fromGguf(metadata),
  }
  format.config(metadata, config, tensors)
  metadata:allow(architecture .. ".attention.causal", true)
  metadata:allow(architecture .. ".vocab_size", config.vocabulary)
  metadata:pass(architecture .. ".tensor_data_layout")
  metadata:finish(function(key) return key:match "^(.-)%." == architecture or key:find "^general%.sampling%." end)
  local tokenizer = reading.parse(path, function()
    local description, endTokens = describeTokenizer(values)
    config.endTokens = endTokens
    return description
  end)
  tokenizer.chatTemplate = metadata:find("tokenizer.chat_template", options.string())
  if not tokenizer.chatTemplate then
    metadata:allow "tokenizer.chat_templates" -- None of them is the default.
  end
  return {
    family = family,
    config = config,
    tensors = tensors,
    tokenizer = tokenizer,
    nameOf = function(parameter) return nameOf(parameter, format.layers) end,
    isTransposed = function() return false end,
  }
end
