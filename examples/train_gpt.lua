-- Trains a GPT on a text file. The defaults are nanoGPT's recipe for a CPU.
--
--   oa-lua examples/train_gpt.lua --data input.txt

local cli = require("oa").cli
local trainer = dofile(arg[0]:match "^(.-)[^/]*$" .. "language/trainer.lua")

local command = {
  summary = "Trains a GPT on a UTF-8 text file, holding out its last tenth. Ctrl-C saves before it stops.",
  flags = trainer.flags,
}

cli.run(command, function(flags, given)
  flags.model = "gpt"
  trainer.main(flags, given)
end)
