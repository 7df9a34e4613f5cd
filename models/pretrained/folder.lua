-- Reads a model that `transformers` saved: config.json, tokenizer.json and safetensors. Private to the library.

local oa = require "oa"
local files = require "oa.native.files"
local options = require "oa.options"
local reading = require "oa.models.pretrained.reading"

local count, fail = options.count(), reading.fail

local GELU_FORMS = { gelu_new = "tanh", gelu_pytorch_tanh = "tanh", gelu = "none" }

---`transformers` writes "no limit" as an integer of 31 digits, which can be read only as a float.
local HUGE_INTEGER = '(":%s*' .. ("%d"):rep(19) .. "+)([%s,}])"

---Tensors that older versions saved, but that follow from the config.
local DERIVED = { "%.attn%.bias$", "%.attn%.masked_bias$", "%.rotary_emb%.inv_freq$" }

---@param config oa.models.Settings
---@return oa.models.GPT2Config
local function gpt2Config(config)
  config:allow("activation_function", table.unpack(options.sortedKeys(GELU_FORMS)))
  config:allow("scale_attn_weights", true)
  config:allow("scale_attn_by_inverse_layer_idx", false)
  config:allow("add_cross_attention", false)
  return {
    vocabulary = config:need("vocab_size", count),
    context = config:need("n_positions", count),
    width = config:need("n_embd", count),
    blocks = config:need("n_layer", count),
    heads = config:need("n_head", count),
    hidden = config:find("n_inner", count),
    eps = config:find("layer_norm_epsilon", options.nonNegative()),
    approximate = GELU_FORMS[config.values.activation_function],
    tied = config:need("tie_word_embeddings", options.boolean(true)),
  }
end

---@param config oa.models.Settings
---@return number?
local function rotaryTheta(config)
  local theta = config:find("rope_theta", options.positive())
  config:allow("partial_rotary_factor", 1)
  for _, key in ipairs { "rope_parameters", "rope_scaling" } do
    local rope = config:within(key)
    rope:allow("rope_type", "default")
    rope:allow("type", "default")
    rope:allow("partial_rotary_factor", 1)
    theta = rope:find("rope_theta", options.positive()) or theta
  end
  return theta
end

---@param config oa.models.Settings
---@return oa.models.LlamaConfig
local function llamaConfig(config)
  config:allow("hidden_act", "silu")
  config:allow("rope_interleaved", false)
  return {
    vocabulary = config:need("vocab_size", count),
    context = config:need("max_position_embeddings", count),
    width = config:need("hidden_size", count),
    hidden = config:need("intermediate_size", count),
    blocks = config:need("num_hidden_layers", count),
    heads = config:need("num_attention_heads", count),
    kvHeads = config:find("num_key_value_heads", count),
    headWidth = config:find("head_dim", count),
    eps = config:find("rms_norm_eps", options.nonNegative()),
    rotaryTheta = rotaryTheta(config),
    attentionBias = config:find("attention_bias", options.boolean()),
    feedForwardBias = config:find("mlp_bias", options.boolean()),
    tied = config:need("tie_word_embeddings", options.boolean(false)),
  }
end

local ARCHITECTURES = {
  gpt2 = { config = gpt2Config, body = "transformer.", embedding = "transformer.wte.weight" },
  llama = { config = llamaConfig, body = "model.", embedding = "model.embed_tokens.weight" },
}

---Gives the path of one of a model's files, or nil if the model has no such file.
---@alias oa.models.Locate fun(name: string): string?

---@param path? string
---@return oa.models.Settings
local function readJson(path)
  if not path then
    return reading.settings("", {})
  end
  local values = reading.parse(path, files.decodeJson, (oa.data.text(path):gsub(HUGE_INTEGER, "%1.0%2")))
  if type(values) ~= "table" then
    fail("%s is not a JSON object", path)
  end
  return reading.settings(path, values)
end

---@param source string
---@param locate oa.models.Locate
---@param name string
---@return string
local function locateNeeded(source, locate, name)
  return locate(name) or fail("%s has no %s", source, name) --[[@as string]]
end

local shardRule = options.kind("the name of a file in the same folder", function(name)
  return type(name) == "string" and name:find "^[%w_-][%w._-]*$" ~= nil
end)()

---@param source string
---@param locate oa.models.Locate
---@return string[] paths
local function weightFiles(source, locate)
  local paths, seen = { locate "model.safetensors" }, {}
  if paths[1] then
    return paths
  end
  local index = locate "model.safetensors.index.json"
  if not index then
    fail("%s has no model.safetensors, whole or in shards; PyTorch's .bin files are not read", source)
  end
  local shards = readJson(index):within "weight_map"
  for _, tensor in ipairs(options.sortedKeys(shards.values)) do
    local name = shards:need(tensor, shardRule)
    paths[#paths + 1] = not seen[name] and locateNeeded(source, locate, name) or nil
    seen[name] = true
  end
  return paths
end

---@param source string
---@param locate oa.models.Locate
---@param body string the prefix that a model saved without its head lacks
---@return table<string, oa.Matrix>
local function readTensors(source, locate, body)
  local tensors = {}
  for _, path in ipairs(weightFiles(source, locate)) do
    for name, tensor in pairs((oa.load(path, { mmap = true }))) do
      local key = (name:sub(1, #body) == body or name:find "^lm_head%.") and name or body .. name
      if tensors[key] then
        fail("%s holds the tensor %s twice", source, key)
      end
      tensors[key] = tensor
      for _, pattern in ipairs(DERIVED) do
        tensors[key] = not key:find(pattern) and tensors[key] or nil
      end
    end
  end
  return tensors
end

local idsRule = options.kind("a token id or an array of them", function(ids)
  return options.natural().accepts(ids) or options.array().accepts(ids)
end, function(ids) return type(ids) == "table" and ids or { ids } end)()

---@param locate oa.models.Locate
---@return string?
local function chatTemplate(locate)
  local template = readJson(locate "tokenizer_config.json").values.chat_template
  if type(template) == "string" then
    return template
  end
  local path = locate "chat_template.jinja"
  return path and oa.data.text(path)
end

---The small files come first, so that a model is refused before its weights are downloaded.
---@param source string
---@param locate oa.models.Locate
---@return oa.models.Published
return function(source, locate)
  local settings = readJson(locateNeeded(source, locate, "config.json"))
  local name = settings:need("model_type", options.string())
  settings:allow("model_type", table.unpack(options.sortedKeys(ARCHITECTURES)))
  settings:allow "quantization_config"
  local architecture = ARCHITECTURES[name]
  local config = architecture.config(settings)
  config.endTokens = readJson(locate "generation_config.json"):find("eos_token_id", idsRule)
    or settings:find("eos_token_id", idsRule)

  local tokenizerPath = locateNeeded(source, locate, "tokenizer.json")
  local tokenizer = reading.parse(tokenizerPath, oa.tokenizer.fromJson, oa.data.text(tokenizerPath))
  tokenizer.chatTemplate = chatTemplate(locate)

  local tensors = readTensors(source, locate, architecture.body)
  local head, embedding = tensors["lm_head.weight"], tensors[architecture.embedding]
  if config.tied and head and embedding then
    -- As in `transformers`, a saved head that differs from the embedding outranks the config.
    config.tied = files.crc32(head) == files.crc32(embedding)
    tensors["lm_head.weight"] = not config.tied and head or nil
  elseif config.tied and head then
    tensors[architecture.embedding], tensors["lm_head.weight"] = head, nil
  end
  return {
    architecture = name,
    config = config,
    tensors = tensors,
    tokenizer = tokenizer,
    nameOf = function(path) return path end,
    isTransposed = function(path) return name == "gpt2" and path:find "%.c_%l+%.weight$" ~= nil end,
  }
end
