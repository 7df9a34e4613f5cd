-- Writes text with a model that train_gpt.lua or train_lm.lua saved.
--
--   oa-lua examples/sample.lua --prompt "ROMEO:" --temperature 0.7

local oa = require "oa"
local device = dofile(arg[0]:match "^(.-)[^/]*$" .. "common/device.lua")

local command = {
  summary = "Continues a prompt with a trained language model.",
  flags = {
    { name = "checkpoint", placeholder = "FILE", default = "gpt.safetensors", help = "the trained model" },
    { name = "prompt", help = "the text to continue (default: the start of a line)" },
    { name = "tokens", type = "natural", default = 500, help = "how many to write" },
    { name = "temperature", type = "nonNegative", default = 0.8, help = "lower is safer; 0 takes the likeliest token" },
    { name = "topK", type = "natural", default = 0, help = "draw among the N likeliest tokens; 0 is all" },
    { name = "topP", type = "probability", default = 1, help = "draw among the likeliest that hold this share" },
    { name = "seed", type = "integer", help = "makes the text repeatable" },
    device.flag,
  },
}

---A line break, or any token if the corpus was a single line.
---@param tokenizer oa.Tokenizer
---@return integer[]
local function startOfLine(tokenizer)
  local known, ids = pcall(tokenizer.encode, tokenizer, "\n", { framed = true })
  return known and ids or { 0 }
end

oa.cli.run(command, function(flags)
  device.select(flags)
  local model, tokenizer = oa.models.fromCheckpoint(flags.checkpoint)
  local prompt = flags.prompt or ""
  local ids = prompt == "" and startOfLine(tokenizer) or tokenizer:encode(prompt, { framed = true })
  if flags.seed then
    oa.setRngSeed(flags.seed)
  end

  oa.cli.trapInterrupt()
  oa.cli.write(prompt)
  model:generateText(tokenizer, ids, {
    tokens = flags.tokens,
    temperature = flags.temperature,
    topK = flags.topK,
    topP = flags.topP,
    onToken = function() return oa.cli.interrupted() end,
    onText = oa.cli.write,
  })
  oa.cli.write "\n"
end)
