-- Trains an encoder and a decoder to translate dates, such as "Sunday, March 7, 2021 at 3:05 PM", into ISO form:
-- "2021-03-07T15:05". The tokens are ASCII codes. Both texts vary in length, so the batches are padded.
--
--   oa-lua examples/train_seq2seq.lua

local oa = require "oa"
local cli, nn, optim = oa.cli, oa.nn, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local device, pictures = dofile(folder .. "common/device.lua"), dofile(folder .. "common/pictures.lua")
local train, stop = dofile(folder .. "common/epochs.lua"), dofile(folder .. "common/stop.lua")

local PAD, START, END, TOKENS = 0, 1, 2, 128
local SOURCE, TARGET, WIDTH, HEADS = 42, 18, 64, 4 -- The first two are the padded lengths.
local DATES = { "%d %B %Y", "%B %d, %Y", "%A, %B %d, %Y", "%a %d %b %Y", "%d-%b-%Y", "%m/%d/%Y", "%d.%m.%Y" }
local TIMES = { "", " %H:%M", " at %I:%M %p" }

local command = {
  summary = "Trains a transformer to put dates into ISO form, and draws its accuracy on days that it has not seen.",
  flags = {
    { name = "out", placeholder = "FILE", default = "seq2seq.png", help = "the picture to write, as .png or .svg" },
    pictures.flag,
    pictures.overwriteFlag,
    device.flag,
    device.threadsFlag,
    { name = "dates", type = "count", default = 32000, help = "to train on; a sixty-fourth as many are held out" },
    { name = "epochs", type = "count", default = 3, help = "passes over those dates" },
    { name = "batch", type = "count", default = 32, help = "dates per step" },
    { name = "lr", type = "positive", default = 4e-3, help = "peak learning rate; it then falls in a line to 0" },
    { name = "seed", type = "integer", default = 1337, help = "for the weights and the dates" },
  },
}

local function encode(text, length)
  return { (text .. string.char(PAD):rep(length)):byte(1, length) }
end

local function decode(ids)
  return string.char(table.unpack(ids:toTable())):match "%C+" or ""
end

---Sources `[count, SOURCE]` and targets `[count, TARGET]` from 1970 to 2069. Every tenth day is held out.
local function makeDates(count, heldOut)
  local sources, targets = {}, {}
  for row = 1, count do
    local day = 10 * math.random(0, 3651) + (heldOut and 0 or math.random(9))
    local moment, time = 86400 * day + math.random(0, 86399), TIMES[math.random(#TIMES)]
    local source = tostring(os.date("!" .. DATES[math.random(#DATES)] .. time, moment))
    local target = os.date(time == "" and "!%Y-%m-%d" or "!%Y-%m-%dT%H:%M", moment)
    sources[row] = encode(math.random(2) == 1 and source or source:gsub("%f[%d:]0(%d)", "%1"), SOURCE)
    targets[row] = encode(string.char(START) .. target .. string.char(END), TARGET)
  end
  return { oa.matrix(sources, "i32"), oa.matrix(targets, "i32") }
end

local Translator = nn.Module:extend "Translator"

function Translator:init()
  self.tokens, self.positions = nn.Embedding(TOKENS, WIDTH), nn.Embedding(SOURCE, WIDTH)
  self.encoder = { nn.TransformerBlock(WIDTH, HEADS), nn.TransformerBlock(WIDTH, HEADS) }
  self.norm, self.decoder = nn.LayerNorm(WIDTH), nn.TransformerDecoderBlock(WIDTH, HEADS)
  self.head = nn.Sequential { nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TOKENS) }
end

function Translator:embed(ids)
  return self.tokens(ids) + self.positions(oa.arange(ids:size(1)))
end

---@return oa.Matrix memory `[N, SOURCE, WIDTH]`
---@return oa.Matrix padding `[N, SOURCE]`
function Translator:encode(sources)
  local x, padding = self:embed(sources), sources:eq(PAD)
  for _, block in ipairs(self.encoder) do
    x = block(x, { keyPadding = padding })
  end
  return self.norm(x), padding
end

---The logits of the token after each of `written [N, T]`. The decoder is causal, so it needs no mask for their padding.
function Translator:forward(written, memory, padding)
  return self.head(self.decoder(self:embed(written), memory, { memoryPadding = padding }))
end

---Appends the likeliest token again and again, and padding once a row has ended.
function Translator:translate(sources)
  local written, memory, padding = oa.full({ #sources, 1 }, START, "i32"), self:encode(sources)
  for _ = 2, TARGET do
    local likeliest = self(written, memory, padding)[{ {}, -1 }]:argMaxAlong(-1)
    written = oa.concat({ written, likeliest:maskedFill(written:eq(END):any(1), PAD):unsqueeze(1) }, 1)
  end
  return written
end

cli.run(command, function(flags)
  pictures.checkNew(flags)
  device.select(flags)
  oa.setRngSeed(flags.seed)
  math.randomseed(flags.seed)
  local training, test = makeDates(flags.dates, false), makeDates(math.ceil(flags.dates / 64), true)
  local model, steps, percentages = Translator(), {}, {}
  local function measure(step)
    local isRight = oa.noGrad(model.translate, model, test[1]):eq(test[2]):all(1)
    steps[#steps + 1], percentages[#steps + 1] = step, 100 * isRight:mean():scalar()
  end

  local optimizer = optim.Adam(model:parameters())
  local curve, stoppedAt = train(model, optimizer, training, flags, "loss", function(sources, targets)
    local logits = model(targets[{ {}, { 0, -1 } }], model:encode(sources))
    return oa.crossEntropy(logits, targets[{ {}, { 1 } }], { ignoreIndex = PAD })
  end, function(step)
    if step % 200 == 1 then
      measure(step)
    end
  end)
  measure(stoppedAt or flags.epochs * math.ceil(flags.dates / flags.batch))
  local options = { title = "Held-out dates", xLabel = "step", yLabel = "exact matches, %", yRange = { 0, 100 } }
  oa.plot.line(steps, percentages, options):save(flags.out)
  pictures.show(curve, flags)
  local translations = oa.noGrad(model.translate, model, test[1][{ { 0, 8 } }])
  for row = 0, #translations - 1 do
    print(("%42s  ->  %s"):format(decode(test[1][row]), decode(translations[row])))
  end
  print(("Exact matches: %.1f%% of %d held-out dates"):format(percentages[#steps], #test[1]))
  stop.report(flags.out, stoppedAt)
end)
