-- Reads the architecture in config.json. Private to the library.

local options = require "oa.options"

local count = options.count()

local GELU_FORMS = { gelu_new = "tanh", gelu_pytorch_tanh = "tanh", gelu = "none" }

---They concern training, other heads than the language model's, or how `transformers` arranges the same mathematics.
local WITHOUT_EFFECT = [[
  attn_pdrop embd_pdrop resid_pdrop initializer_range summary_activation attn_implementation reorder_and_upcast_attn
  attention_softmax_in_fp32 max_window_layers output_attentions bos_token_id pad_token_id sep_token_id unk_token_id
  cls_token_id mask_token_id predict_special_tokens id2label label2id]]

---@param config oa.models.Settings
---@return oa.models.GPT2Config
local function gpt2Config(config)
  config:allow("activation_function", table.unpack(options.sortedKeys(GELU_FORMS)))
  config:allow("scale_attn_weights", true)
  config:allow("scale_attn_by_inverse_layer_idx", false)
  config:allow("add_cross_attention", false)
  -- As in `transformers`, the name that other architectures use outranks GPT-2's own.
  local function size(own, common)
    config:pass(own)
    return config:find(common, count) or config:need(own, count)
  end
  return {
    vocabulary = config:need("vocab_size", count),
    context = size("n_positions", "max_position_embeddings"),
    width = size("n_embd", "hidden_size"),
    blocks = size("n_layer", "num_hidden_layers"),
    heads = size("n_head", "num_attention_heads"),
    hidden = config:find("n_inner", count),
    eps = config:find("layer_norm_epsilon", options.nonNegative()),
    approximate = GELU_FORMS[config.values.activation_function],
    tied = config:need("tie_word_embeddings", options.boolean(true)),
  }
end

---@param config oa.models.Settings
---@return number?
local function rotaryTheta(config)
  local general = config:find("rope_theta", options.positive())
  local theta = general
  config:allow("partial_rotary_factor", 1)
  for _, key in ipairs { "rope_parameters", "rope_scaling" } do -- The second, if present, replaces the first.
    local rope = config:within(key)
    rope:allow("rope_type", "default")
    rope:allow("type", "default")
    rope:allow("partial_rotary_factor", 1)
    rope:allow("factor", 1)
    theta = rope:find("rope_theta", options.positive()) or (next(rope.values) == nil and theta or general)
    rope:finish(function() return true end)
  end
  return theta
end

---@param config oa.models.Settings
---@return oa.models.LlamaConfig
local function llamaConfig(config)
  config:allow("hidden_act", "silu", "swish")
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

local READERS = { gpt2 = gpt2Config, llama = llamaConfig }

---Every position must attend to all before it, and to none after.
---@param config oa.models.Settings
---@param context integer
local function checkAttention(config, context)
  config:allow("is_causal", true)
  for _, key in ipairs { "sliding_window", "attention_chunk_size" } do
    if (config:find(key, options.natural()) or context) < context then
      config:refuse(key, ("it must cover the context of %d"):format(context))
    end
  end
  for _, kind in ipairs(config:need("layer_types", options.array {})) do
    if kind ~= "full_attention" then
      config:refuse("layer_types", 'each must be "full_attention"')
    end
  end
end

---@param settings oa.models.Settings
---@return "gpt2"|"llama" architecture
---@return table<string, any> config
return function(settings)
  local name = settings:need("model_type", options.string())
  settings:allow("model_type", table.unpack(options.sortedKeys(READERS)))
  settings:allow "auto_map" -- It names code that takes the place of the architecture.
  settings:allow "is_encoder_decoder"
  settings:allow "configuration_files"
  settings:pass(WITHOUT_EFFECT)
  local config = READERS[name](settings)
  checkAttention(settings, config.context)
  return name, config
end
