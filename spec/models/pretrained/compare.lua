-- Checks a published model against the answers of `transformers`. `make test-pretrained` runs it.
local oa = require "oa"
local compare = require "spec.models.pretrained.reference"

local TOLERANCE = 5e-3

oa.cli.run({
  summary = "Compares a pretrained model with what reference.py wrote for it.",
  flags = {
    { name = "model", placeholder = "SOURCE", help = "a folder, a GGUF file or a name" },
    { name = "reference", placeholder = "FILE", help = "the answers" },
    { name = "device", placeholder = "NAME", default = "cpu", help = "where to compute" },
  },
}, function(flags)
  oa.setDevice(flags.device)
  local model, tokenizer = oa.models.fromPretrained(flags.model)
  local differing, difference, sameGreedy = compare(model, tokenizer, flags.reference)
  for _, text in ipairs(differing) do
    print(("other ids for %q"):format(text))
  end
  local report = "%s: %d texts with other ids, logits within %.1e, %s greedy text"
  print(report:format(flags.model, #differing, difference, sameGreedy and "the same" or "another"))
  local agrees = #differing == 0 and difference <= TOLERANCE and sameGreedy
  if not agrees then
    oa.cli.fail "it differs from the reference"
  end
end)
