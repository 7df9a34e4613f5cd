-- Reads how a model's publisher wants text drawn from it. Private to the library.

local options = require "oa.options"

local sampling = {}

local idsRule = options.kind("a token id or an array of them", function(ids)
  for _, id in ipairs(options.array().accepts(ids) and ids or { ids }) do
    if not options.natural().accepts(id) then
      return false
    end
  end
  return true
end, function(ids) return type(ids) == "table" and ids or { ids } end)()

local stopsRule = options.kind("a string or an array of them", function(stops)
  return type(stops) == "string" or options.array().accepts(stops)
end, function(stops) return type(stops) == "table" and stops or { stops } end)()

---The fields that become defaults of `generate`. `usual` is what older versions of `transformers` wrote when the
---publisher chose nothing.
local HONOURED = {
  temperature = { option = "temperature", rule = options.nonNegative(), usual = 1 },
  top_k = { option = "topK", rule = options.natural(), usual = 50 },
  top_p = { option = "topP", rule = options.probability(), usual = 1 },
  repetition_penalty = { option = "repetitionPenalty", rule = options.positive(), usual = 1 },
  max_new_tokens = { option = "tokens", rule = options.natural() },
  max_length = { option = "length", rule = options.count(), usual = 20 },
  stop_strings = { option = "stop", rule = stopsRule },
}

---The other ways of drawing, which are refused unless they have the value that turns them off.
local OFF_AT_ONE = "num_beams num_beam_groups num_return_sequences typical_p encoder_repetition_penalty guidance_scale"
local OFF_AT_ZERO = [[min_length min_new_tokens min_p epsilon_cutoff eta_cutoff no_repeat_ngram_size
  encoder_no_repeat_ngram_size penalty_alpha diversity_penalty]]
local OFF_WHEN_UNSET = [[top_h max_time bad_words_ids force_words_ids constraints forced_bos_token_id
  forced_eos_token_id forced_decoder_ids suppress_tokens begin_suppress_tokens sequence_bias remove_invalid_values
  exponential_decay_length_penalty token_healing watermarking_config dola_layers assistant_ensemble_weight]]

---They concern only beams, batches, encoders, speed or what else is returned.
local WITHOUT_EFFECT = [[length_penalty renormalize_logits bos_token_id pad_token_id decoder_start_token_id
  output_attentions output_logits num_assistant_tokens num_assistant_tokens_schedule prompt_lookup_num_tokens]]

---@param settings oa.models.Settings
---@return integer[]?
function sampling.endTokens(settings)
  return settings:find("eos_token_id", idsRule)
end

---Passes over these fields in a config.json, when generation_config.json replaces them.
---@param settings oa.models.Settings
function sampling.pass(settings)
  local honoured = table.concat(options.sortedKeys(HONOURED), " ")
  settings:pass(table.concat({ "do_sample", honoured, OFF_AT_ONE, OFF_AT_ZERO, OFF_WHEN_UNSET, WITHOUT_EFFECT }, " "))
end

---@param settings oa.models.Settings generation_config.json, or config.json if there is none
---@param isConfig boolean whether it is the latter
---@return oa.models.GenerationDefaults?
function sampling.fromJson(settings, isConfig)
  for key in OFF_AT_ONE:gmatch "%S+" do
    settings:allow(key, 1)
  end
  for key in OFF_AT_ZERO:gmatch "%S+" do
    settings:allow(key, 0)
  end
  for key in OFF_WHEN_UNSET:gmatch "%S+" do
    settings:allow(key)
  end
  settings:allow("cache_implementation", "dynamic", "static", "offloaded", "offloaded_static", "hybrid")
  settings:pass(WITHOUT_EFFECT)
  local defaults = {}
  for key, field in pairs(HONOURED) do
    local value = settings:find(key, field.rule)
    defaults[field.option] = not (isConfig and value == field.usual) and value or nil
  end
  if settings:find("do_sample", options.boolean()) == false and not isConfig then
    defaults.temperature = 0
  end
  return next(defaults) and defaults or nil
end

---@param metadata oa.models.Settings
---@return oa.models.GenerationDefaults?
function sampling.fromGguf(metadata)
  metadata:allow("general.sampling.penalty_repeat", 1) -- It is not that of `transformers`: it forgets older tokens.
  metadata:pass [[general.sampling.penalty_last_n general.sampling.xtc_threshold general.sampling.mirostat_tau
    general.sampling.mirostat_eta]]
  local topK = metadata:find("general.sampling.top_k", options.integer())
  local defaults = {
    temperature = metadata:find("general.sampling.temp", options.nonNegative()),
    topK = topK and math.max(topK, 0),
    topP = metadata:find("general.sampling.top_p", options.probability()),
  }
  return next(defaults) and defaults or nil
end

return sampling
