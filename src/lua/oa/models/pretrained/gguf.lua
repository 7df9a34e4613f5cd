-- Reads a model from a GGUF file. Private to the library.

local Settings = require "oa.models.pretrained.settings"
local describeTokenizer = require("oa.tokenizer.gguf").describe
local options = require "oa.options"
local reading = require "oa.models.pretrained.reading"
local sampling = require "oa.models.pretrained.sampling"
local sources = require "oa.sources"

local count = options.count()

---GGUF's name for each layer. One in a block is listed by its path within the block.
local LAYER_NAMES = {
  ["lm_head"] = "output",

  ["model.embed_tokens"] = "token_embd",
  ["model.norm"] = "output_norm",
  ["input_layernorm"] = "attn_norm",
  ["self_attn.q_proj"] = "attn_q",
  ["self_attn.k_proj"] = "attn_k",
  ["self_attn.v_proj"] = "attn_v",
  ["self_attn.o_proj"] = "attn_output",
  ["post_attention_layernorm"] = "ffn_norm",
  ["mlp.gate_proj"] = "ffn_gate",
  ["mlp.up_proj"] = "ffn_up",
  ["mlp.down_proj"] = "ffn_down",

  ["transformer.wte"] = "token_embd",
  ["transformer.wpe"] = "position_embd",
  ["transformer.ln_f"] = "output_norm",
  ["ln_1"] = "attn_norm",
  ["attn.c_attn"] = "attn_qkv",
  ["attn.c_proj"] = "attn_output",
  ["ln_2"] = "ffn_norm",
  ["mlp.c_fc"] = "ffn_up",
  ["mlp.c_proj"] = "ffn_down",
}

---@param path string
---@return string
local function nameOf(path)
  local layer, field = path:match "^(.*)(%.%l+)$"
  local block, inner = layer:match "%.(%d+)%.(.*)$"
  return (block and ("blk.%s.%s"):format(block, LAYER_NAMES[inner]) or LAYER_NAMES[layer]) .. field
end

---@param metadata oa.models.Settings
---@param tensors table<string, oa.Matrix>
---@param config table<string, any>
local function completeLlama(metadata, tensors, config)
  config.kvHeads = metadata:find("llama.attention.head_count_kv", count)
  config.headWidth = metadata:find("llama.attention.key_length", count) or math.floor(config.width / config.heads)
  config.eps = metadata:need("llama.attention.layer_norm_rms_epsilon", options.nonNegative())
  config.rotaryTheta = metadata:find("llama.rope.freq_base", options.positive())
  config.interleaved = true
  config.attentionBias = tensors["blk.0.attn_q.bias"] ~= nil
  config.feedForwardBias = tensors["blk.0.ffn_up.bias"] ~= nil
  metadata:allow("llama.attention.value_length", config.headWidth)
  metadata:allow("llama.rope.dimension_count", config.headWidth)
  metadata:allow("llama.rope.scaling.type", "none")
  metadata:allow("llama.rope.scaling.factor", 0, 1)
  metadata:allow("llama.rope.scale_linear", 0, 1)
  metadata:allow("llama.rope.scaling.attn_factor", 1)
  metadata:pass "llama.rope.scaling.original_context_length llama.rope.scaling.finetuned"
end

---@param source oa.data.Source
---@param ignored oa.models.Ignored
---@return oa.models.Published
return function(source, ignored)
  local tensors, values = sources.load("models.fromPretrained", source, { mmap = true })
  local path = sources.name(source)
  if not (values and values["general.architecture"]) then
    reading.fail("%s is not a model in a GGUF file; for safetensors, name the folder with config.json", path)
  end
  local metadata, architecture = Settings.new(path, values, ignored), values["general.architecture"]
  metadata:allow("general.architecture", "gpt2", "llama")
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
  if architecture == "llama" then
    completeLlama(metadata, tensors, config)
  else
    config.eps = metadata:need("gpt2.attention.layer_norm_epsilon", options.nonNegative())
    metadata:allow("gpt2.attention.head_count_kv", config.heads)
  end
  metadata:allow(architecture .. ".attention.causal", true)
  metadata:allow(architecture .. ".vocab_size", config.vocabulary)
  metadata:pass(architecture .. ".tensor_data_layout")
  metadata:finish(function(key) return key:find("^" .. architecture .. "%.") or key:find "^general%.sampling%." end)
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
    architecture = architecture,
    config = config,
    tensors = tensors,
    tokenizer = tokenizer,
    nameOf = nameOf,
    isTransposed = function() return false end,
  }
end
