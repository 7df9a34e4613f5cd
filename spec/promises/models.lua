-- A checkpoint of every built-in model, with an input and its output, and an adapter. They pin the names of weights and
-- of config fields, and the saved forms of the tokenizers. Written once, by:
--   build/oa-lua -e 'require "spec.promises.models".save "spec/fixtures/releases/NAME"'
local oa = require "oa"
local scramble = require("spec.lua.oa.nn.support").scramble

local models = {}

local TEXT = "größe größer 跳过"
local LLAMA = "spec/fixtures/pretrained/llama"

local function language(config, tokenizer)
  tokenizer = tokenizer or oa.tokenizer.character(TEXT)
  config.vocabulary, config.width, config.blocks = tokenizer.size, 4, 1
  return { config = config, tokenizer = tokenizer }
end

local function cases()
  local images = { 2, 1, 4, 4 }
  return {
    GPT = language({ context = 24, heads = 2 }, oa.tokenizer.bpe(TEXT, { vocabulary = 260 })),
    GPT2 = language { context = 24, heads = 2 },
    Llama = language({ context = 24, heads = 2, hidden = 6, tied = true }, select(2, oa.models.fromPretrained(LLAMA))),
    MoEGPT = language { context = 24, heads = 2 },
    Mamba = language { dState = 4 },
    RNN = language({}, oa.tokenizer.byte()),
    GRU = language {},
    LSTM = language {},
    MLP = { config = { inputs = 3, outputs = 2, hidden = { 4 } }, shape = { 2, 3 } },
    CNN = { config = { size = 4, widths = { 2 }, hidden = { 3 }, batchNorm = true }, shape = images },
    ResNet = { config = { classes = 2, widths = { 2, 3 } }, shape = images },
    VQVAE = { config = { hidden = 2, codes = 3, width = 2 }, shape = images },
  }
end

---The last outputs alone, to keep the files small.
function models.output(model, input)
  local all = oa.noGrad(model:eval(), input):reshape { -1 }
  return all[{ { math.max(0, #all - 32), #all } }]
end

local function saveModel(path, class, case)
  local model = oa.models[class](case.config)
  local entries = { model = model }
  scramble(model:parameters())
  if case.tokenizer then
    entries.modelDescription, entries.tokenizer, entries.text = model:toTable(), case.tokenizer:toTable(), TEXT
    entries.input = oa.matrix({ case.tokenizer:encode(TEXT) }, "i32")
  else
    entries.config, entries.input = case.config, oa.randN(case.shape)
    oa.noGrad(model, entries.input) -- moves the running statistics
  end
  entries.output = models.output(model, entries.input)
  oa.saveCheckpoint(path, entries)
end

function models.save(folder)
  oa.setRngSeed(1)
  for class, case in pairs(cases()) do saveModel(("%s/%s.safetensors"):format(folder, class), class, case) end

  local model, input = oa.models.fromCheckpoint(folder .. "/Llama.safetensors"), oa.matrix({ { 3, 1, 4 } }, "i32")
  scramble(oa.nn.LoRA.apply(model, { rank = 2, alpha = 3, dropout = 0.25 }))
  oa.nn.LoRA.save(model, folder .. "/adapter.safetensors")
  oa.save(folder .. "/adapted.safetensors", { input = input, output = models.output(model, input) })
end

return models
