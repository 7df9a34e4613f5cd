-- Embeds sentences with an ONNX file of MiniLM, and says how near each is to the first in meaning.
--
--   from=https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main
--   curl -L -O $from/onnx/model.onnx -O $from/vocab.txt
--   oa-lua examples/embed_sentences.lua --sentences "It rains.|The weather is wet.|I like chess."

local oa = require "oa"
local device = dofile(arg[0]:match "^(.-)[^/]*$" .. "common/device.lua")

local cli = oa.cli
local MOST_TOKENS = 512

local command = {
  summary = "Embeds the sentences between bars, and prints each one's cosine similarity to the first.",
  flags = {
    {
      name = "sentences", placeholder = "A|B|...", default = "A cat sleeps.|The kitten is napping.|Stocks fell today.",
      help = "in ASCII",
    },
    { name = "model", placeholder = "FILE", default = "model.onnx", help = "a BERT encoder" },
    {
      name = "vocabulary", placeholder = "FILE", default = "vocab.txt", help = "its pieces of words, one on each line",
    },
    device.flag,
    device.threadsFlag,
  },
}

---@param path string
---@return table<string, integer>
local function readVocabulary(path)
  local ids, count = {}, 0
  for piece in oa.data.text(path):gmatch "[^\n]+" do ids[piece], count = count, count + 1 end
  if not (ids["[CLS]"] and ids["[SEP]"] and ids["[UNK]"]) then cli.fail("%s is not the vocabulary of a BERT", path) end
  return ids
end

---BERT cuts a word into the longest pieces that it knows. All but the first begin with ##.
---@param ids table<string, integer>
---@param word string
---@return integer[]
local function piecesOf(ids, word)
  local pieces, start = {}, 1
  while start <= #word do
    local prefix, stop = start > 1 and "##" or "", #word
    while stop >= start and not ids[prefix .. word:sub(start, stop)] do stop = stop - 1 end
    if stop < start then return { ids["[UNK]"] } end
    pieces[#pieces + 1], start = ids[prefix .. word:sub(start, stop)], stop + 1
  end
  return pieces
end

---@param ids table<string, integer>
---@param sentence string
---@return oa.Matrix `[1, tokens]`
local function tokenize(ids, sentence)
  if sentence:find "[^%g%s]" then cli.fail("this example reads only ASCII, and got: %s", sentence) end
  local tokens = { ids["[CLS]"] }
  for word in sentence:lower():gsub("%p", " %0 "):gmatch "%S+" do
    for _, id in ipairs(piecesOf(ids, word)) do table.insert(tokens, id) end
  end
  table.insert(tokens, ids["[SEP]"])
  if #tokens > MOST_TOKENS then cli.fail("a sentence has %d tokens; the limit is %d", #tokens, MOST_TOKENS) end
  return oa.matrix({ tokens }, "i32")
end

cli.run(command, function(flags)
  device.select(flags)
  local ids, model = readVocabulary(flags.vocabulary), oa.onnx.load(flags.model)
  print(model)
  local first
  for sentence in flags.sentences:gmatch "[^|]+" do
    local tokens = tokenize(ids, sentence)
    local inputs = { input_ids = tokens, attention_mask = oa.onesLike(tokens), token_type_ids = oa.zerosLike(tokens) }
    local embedding = oa.noGrad(model, inputs):reduceMean(1) -- over the tokens
    first = first or embedding
    print(("%6.3f  %s"):format(oa.cosineSimilarity(first, embedding):scalar(), (sentence:gsub("%s", " "))))
  end
end)
