-- Trains a language model on a text file: a built-in one, or one whose file `-l` has loaded.
--
--   oa-lua examples/train_lm.lua --model lstm --tokenizer bpe --data input.txt
--   oa-lua -l mygpt examples/train_lm.lua --model my-gpt --data input.txt

local oa = require "oa"
local cli = oa.cli
local trainer = dofile(arg[0]:match "^(.-)[^/]*$" .. "language/trainer.lua")

-- Without residual connections, one layer and larger steps learn more in a short run.
local RECURRENT = { blocks = 1, lr = 5e-3 }

---Going by the schema, not the name, a copy of a family trains as its original does.
---@param architecture string
---@return table<string, number>
local function ownDefaults(architecture)
  local schema = oa.models.families()[architecture].schema
  return schema.blocks.default == 1 and RECURRENT or {}
end

local command = {
  summary = [[
Trains a language model on a UTF-8 text file, holding out its last tenth. Ctrl-C saves before it stops.
The defaults below are gpt's. --out is named after the model, and rnn, gru and lstm take --blocks 1 and --lr 0.005.]],
  flags = {
    {
      name = "model",
      choices = trainer.architectures(),
      default = "gpt",
      help = "a family whose config has width, blocks and dropout",
    },
    { name = "experts", type = "count", default = 4, help = "in each block of moe" },
    table.unpack(trainer.flags),
  },
}

cli.run(command, function(flags, given)
  flags.out = given.out and flags.out or flags.model .. ".safetensors"
  for name, value in pairs(ownDefaults(flags.model)) do
    flags[name] = given[name] and flags[name] or value
  end
  trainer.main(flags, given)
end)
