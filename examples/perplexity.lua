-- Measures how well a published model predicts a text.
--
--   oa-lua examples/perplexity.lua --data input.txt --tokens 4096 --quantize q4

local oa = require "oa"
local pretrained = dofile(arg[0]:match "^(.-)[^/]*$" .. "language/pretrained.lua")

local command = {
  summary = "Gives a model's perplexity on a text, read in consecutive windows.",
  flags = pretrained.flags {
    { name = "data", placeholder = "FILE", help = "the text" },
    { name = "encoding", placeholder = "NAME", help = "of the text, such as UTF-16 or Windows-1252 (default: UTF-8)" },
    { name = "tokens", type = "count", help = "how many to predict (default: all)" },
    { name = "context", type = "count", default = 512, help = "tokens in a window" },
  },
}

oa.cli.run(command, function(flags, given)
  local text = pretrained.text(flags)
  local model, tokenizer = pretrained.load(flags)
  local context, tokens = pretrained.context(flags, given, model), tokenizer:encodeMatrix(text, { framed = true })
  local count = math.min(flags.tokens or math.huge, #tokens - 1)
  if count < 1 then
    oa.cli.fail("%s has fewer than 2 tokens", flags.data)
  end
  local lossOptions = pretrained.lossOptions(tokenizer)
  local progress, total = oa.cli.progress(count, { unit = "tokens" }), 0
  for start = 0, count - 1, context do
    local stop = math.min(start + context, count)
    total = total + model:meanLoss(tokens[{ { start, stop + 1 } }], 1, context, lossOptions) * (stop - start)
    if total - total ~= 0 then
      oa.cli.fail("the loss is %s within the first %d tokens; the weights or the adapter are damaged", total, stop)
    end
    progress:update(stop, ("perplexity %.2f"):format(math.exp(total / stop)))
  end
  progress:log(("perplexity %.3f, loss %.4f over %d tokens"):format(math.exp(total / count), total / count, count))
end)
