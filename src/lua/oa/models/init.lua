-- Ready-made models.

local file = require "oa.checkpoint.file"
local native = require "oa.native"
local options = require "oa.options"
local sources = require "oa.sources"
local tokenizer = require "oa.tokenizer"

---The module of each class, which is loaded when the class is first read.
local MODULES = {
  LanguageModel = "oa.models.language",
  GPT = "oa.models.gpt",
  GPT2 = "oa.models.gpt2",
  Llama = "oa.models.llama",
  MoEGPT = "oa.models.moe",
  RNN = "oa.models.rnn",
  GRU = "oa.models.gru",
  LSTM = "oa.models.lstm",
  Mamba = "oa.models.mamba",
  MLP = "oa.models.mlp",
  CNN = "oa.models.cnn",
  ResNet = "oa.models.resnet",
  VQVAE = "oa.models.vqvae",
}

---The language models that a checkpoint may name, and their classes.
local ARCHITECTURES = {
  gpt = "GPT",
  gpt2 = "GPT2",
  llama = "Llama",
  moe = "MoEGPT",
  rnn = "RNN",
  gru = "GRU",
  lstm = "LSTM",
  mamba = "Mamba",
}

---@class oa.models
---@field [string] any
local models = setmetatable({}, {
  lazyNames = MODULES,
  __index = function(_, name) return MODULES[name] and (require(MODULES[name])) end,
})

local descriptionSchema = {
  architecture = options.required(options.oneOf(options.sortedKeys(ARCHITECTURES))),
  config = options.table(),
}

---Builds a language model, with fresh weights, from the result of its `toTable`.
---@param description {architecture: string, config: table}
---@return oa.models.LanguageModel
function models.fromTable(description, ...)
  options.noMore("models.fromTable", 1, ...)
  options.argument("models.fromTable", "the description", description, options.table())
  local name = options.check("models.fromTable", description, descriptionSchema).architecture
  return models[ARCHITECTURES[name]](description.config)
end

---The model, in evaluation mode, and the tokenizer of a checkpoint that was saved with the entries `model`,
---`modelDescription = model:toTable()` and `tokenizer = tokenizer:toTable()`.
---@param source oa.data.Source
---@return oa.models.LanguageModel
---@return oa.Tokenizer
function models.fromCheckpoint(source, ...)
  options.noMore("models.fromCheckpoint", 1, ...)
  local contents = file.read("models.fromCheckpoint", source, { "model" })
  local values = contents.values
  if not (contents.objects.model and values.modelDescription and values.tokenizer) then
    local message = "models.fromCheckpoint: %s lacks one of model, modelDescription and tokenizer"
    native.raise(message:format(sources.name(source)))
  end
  local model = models.fromTable(values.modelDescription)
  model:loadStateDict(contents.objects.model)
  model:eval()
  return model, tokenizer.fromTable(values.tokenizer)
end

---A published GPT-2 or Llama, in evaluation mode, and its tokenizer.
---@param source oa.data.Source a folder, a GGUF file or its bytes or, in the oa-lua binary, a name on Hugging Face
---@param given? {quantize?: "q8"|"q4", revision?: string, ignore?: string[]}
---@return oa.models.LanguageModel
---@return oa.Tokenizer
function models.fromPretrained(source, given, ...)
  options.noMore("models.fromPretrained", 2, ...)
  return require "oa.models.pretrained.load"(source, given)
end

return models
