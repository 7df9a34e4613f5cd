-- Compares a model and its tokenizer with the answers that reference.py wrote.
local oa = require "oa"

local function sameIds(expected, actual)
  return table.concat(expected:toTable(), " ") == table.concat(actual, " ")
end

---Returns the texts that are encoded or decoded differently, the largest difference of a logit, and whether greedy
---decoding gives the same ids.
return function(model, tokenizer, path)
  local answers, texts = oa.load(path)
  local differing = {}
  for name, text in pairs(texts) do
    local ids = answers[name]
    if ids and not (sameIds(ids, tokenizer:encode(text)) and tokenizer:decode(ids) == text) then
      differing[#differing + 1] = text
    end
  end
  local device = model:parameters()[1]:device()
  local logits = oa.noGrad(model, answers.prompt:unsqueeze(0):to(device)):to "cpu"
  local greedy = model:generate(answers.prompt:toTable(), { tokens = tonumber(texts.greedyTokens), temperature = 0 })
  return differing, (logits - answers.logits):abs():max():scalar(), sameIds(answers.greedy, greedy)
end
