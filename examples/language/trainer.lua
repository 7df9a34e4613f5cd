-- The training run behind train_gpt.lua and train_lm.lua: its flags, its checkpoints and its loop.

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local device = dofile(folder .. "common/device.lua")
local Keeper, stop = dofile(folder .. "common/keeper.lua"), dofile(folder .. "common/stop.lua")
local pictures = dofile(folder .. "common/pictures.lua")

local trainer = {}

trainer.flags = {
  { name = "data", placeholder = "FILE", help = "the text to learn" },
  { name = "encoding", placeholder = "NAME", help = "of the text, such as UTF-16 or Windows-1252 (default: UTF-8)" },
  { name = "out", placeholder = "FILE", default = "gpt.safetensors", help = "the checkpoint to write" },
  { name = "resume", type = "boolean", help = "continue the run in --out, with its settings" },
  { name = "overwrite", type = "boolean", help = "start anew although --out exists" },
  pictures.flag,
  device.flag,
  { name = "precision", choices = { "f32", "f16" }, default = "f32", help = "f16 lets products use tensor cores" },
  device.threadsFlag,
  { name = "steps", type = "count", default = 2000, help = "updates in the whole run" },
  { name = "saveEvery", type = "count", default = 250, help = "steps between validating and saving" },
  { name = "seed", type = "integer", default = 1337, help = "for the weights, batches and dropout" },
  { name = "tokenizer", choices = { "character", "byte", "bpe" }, default = "character", help = "what a token is" },
  { name = "vocabulary", type = "count", default = 1024, help = "the most tokens that bpe learns" },
  { name = "context", type = "count", default = 64, help = "tokens that the model sees" },
  { name = "width", type = "count", default = 128, help = "the model's width" },
  { name = "blocks", type = "count", default = 4, help = "the model's depth" },
  { name = "heads", type = "count", default = 4, help = "attention heads" },
  { name = "dropout", type = "fraction", default = 0, help = "dropout probability" },
  { name = "batch", type = "count", default = 12, help = "sequences per step" },
  { name = "lr", type = "positive", default = 1e-3, help = "peak learning rate; a cosine takes it to a tenth" },
  { name = "warmup", type = "natural", default = 100, help = "steps to reach the peak" },
  { name = "weightDecay", type = "nonNegative", default = 0.1, help = "on weight matrices" },
  { name = "clip", type = "positive", default = 1, help = "the largest gradient norm" },
}

-- Flags of this invocation, which a checkpoint does not remember, and those that a resumed run may change.
local NOT_SAVED = {
  out = true, resume = true, overwrite = true, plot = true, device = true, precision = true, threads = true,
}
local CHANGEABLE = { data = true, encoding = true, steps = true, saveEvery = true }
-- The flags that go into the config of a model whose schema has them.
local SIZES = { "width", "blocks", "dropout", "context", "heads", "experts" }
local ESTIMATE_BATCHES, PROBE_TOKENS = 20, 256

---@type SavedKind
local CHECKPOINT = {
  name = "a checkpoint",
  recognizes = function(metadata) return metadata.oaCheckpoint ~= nil end,
  advice = "add --resume to continue it or --overwrite to replace it",
}

---@class Run
---@field settings table<string, any>
---@field step integer the updates made
---@field losses number[] of the latest steps, which are all unless the checkpoint held none
---@field estimates {steps: integer[], losses: number[]} of the validation loss
---@field checksum integer of the corpus
---@field tokenizer oa.Tokenizer
---@field training oa.Matrix
---@field validation oa.Matrix
---@field atStart {validation: number, training: number} the losses of the untrained model
---@field model oa.models.LanguageModel
---@field optimizer oa.optim.Optimizer

---The sorted architectures of the language models, built in or not, that the flags can describe.
---@return string[]
function trainer.architectures()
  local names = {}
  for name, class in pairs(oa.models.families()) do
    local schema = class.generate and class.schema or {}
    names[#names + 1] = schema.width and schema.blocks and schema.dropout and name or nil
  end
  table.sort(names)
  return names
end

---@param settings table<string, any>
---@return table<string, oa.check.Rule>
local function schemaOf(settings)
  local class = oa.models.families()[settings.model]
  return class and class.schema or cli.fail("no family is called %s; load its file with oa-lua -l", settings.model)
end

---@param settings table<string, any>
---@param given table<string, true>
local function refuseIdleFlags(settings, given)
  for _, name in ipairs { "heads", "experts" } do
    if given[name] and not schemaOf(settings)[name] then
      cli.fail("%s does not apply to --model %s", cli.flagName(name), settings.model)
    end
  end
  if given.vocabulary and settings.tokenizer ~= "bpe" then
    cli.fail "--vocabulary applies to --tokenizer bpe only"
  end
end

---@param flags table<string, any>
---@param given table<string, true>
---@return table<string, any>
local function newSettings(flags, given)
  refuseIdleFlags(flags, given)
  if not flags.data then
    cli.fail "name the text to learn with --data FILE; see --help"
  end
  local settings = {}
  for name, value in pairs(flags) do
    settings[name] = not NOT_SAVED[name] and value or nil
  end
  return settings
end

---@param flags table<string, any>
---@param given table<string, true>
---@param saved table<string, any> the checkpoint's plain values
---@return table<string, any>
local function resumedSettings(flags, given, saved)
  local settings = saved.settings
  if not (settings and saved.step and saved.checksum) then
    cli.fail("%s was not written by this script", flags.out)
  end
  for name in pairs(given) do
    if CHANGEABLE[name] then
      settings[name] = flags[name]
    elseif not NOT_SAVED[name] and settings[name] == nil then
      cli.fail("%s does not apply to the run in %s", cli.flagName(name), flags.out)
    elseif not NOT_SAVED[name] and flags[name] ~= settings[name] then
      cli.fail("%s was trained with %s %s, which --resume cannot change", flags.out, cli.flagName(name), settings[name])
    end
  end
  refuseIdleFlags(settings, given)
  if settings.steps < saved.step then
    cli.fail("%s is already at step %d, past --steps %d", flags.out, saved.step, settings.steps)
  end
  return settings
end

---Weight decay applies to the weight matrices, not to the norms' gains.
---@param model oa.nn.Module
---@param settings table<string, any>
---@return oa.optim.Optimizer
local function newOptimizer(model, settings)
  local matrices, vectors = {}, {}
  for _, parameter in ipairs(model:parameters()) do
    table.insert(#parameter:shape() > 1 and matrices or vectors, parameter)
  end
  local groups = { { params = matrices, weightDecay = settings.weightDecay }, { params = vectors, weightDecay = 0 } }
  return optim.AdamW(groups, { lr = settings.lr, betas = { 0.9, 0.99 } })
end

---@param settings table<string, any>
---@param vocabulary integer
---@return oa.models.LanguageModel
local function newModel(settings, vocabulary)
  local config, schema = { vocabulary = vocabulary }, schemaOf(settings)
  for _, name in ipairs(SIZES) do
    config[name] = schema[name] and settings[name]
  end
  oa.setRngSeed(settings.seed)
  return oa.models.fromTable { architecture = settings.model, config = config }
end

---The loss on the start of a text, which is quick to take.
---@param run Run
---@param tokens oa.Matrix
---@param batches integer
---@return number
local function estimateLoss(run, tokens, batches)
  local batch, context = run.settings.batch, run.settings.context
  return run.model:meanLoss(tokens:subscript { { 0, batches * batch * context + 1 } }, batch, context)
end

---The same on the few batches that tell a diverging run from a sound one.
---@param run Run
---@param tokens oa.Matrix
---@return number
local function probeLoss(run, tokens)
  return estimateLoss(run, tokens, math.ceil(PROBE_TOKENS / run.settings.batch / run.settings.context))
end

---@param settings table<string, any>
---@param text string
---@param tokenizer oa.Tokenizer
---@return Run
local function newRun(settings, text, tokenizer)
  local tokens = tokenizer:encodeMatrix(text)
  local split = math.floor(#tokens * 0.9)
  if split <= settings.context or #tokens - split < 2 then
    local needed = math.max(11, math.ceil((settings.context + 1) / 0.9))
    local message = "%s is too short: it has %d tokens, and --context %d needs %d"
    cli.fail(message, settings.data, #tokens, settings.context, needed)
  end

  local model = newModel(settings, tokenizer.size)
  local run = {
    settings = settings,
    step = 0,
    losses = {},
    estimates = { steps = {}, losses = {} },
    checksum = data.checksum(text),
    tokenizer = tokenizer,
    training = tokens:subscript { { 0, split } },
    validation = tokens:subscript { { split } },
    model = model,
    optimizer = newOptimizer(model, settings),
  }
  run.atStart = { validation = probeLoss(run, run.validation), training = probeLoss(run, run.training) }
  return run
end

---@param settings table<string, any>
---@return Run
local function startRun(settings)
  local text = data.text(settings.data, { encoding = settings.encoding })
  if text == "" then
    cli.fail("%s is empty", settings.data)
  end
  local tokenizer = settings.tokenizer == "bpe" and oa.tokenizer.bpe(text, { vocabulary = settings.vocabulary })
    or settings.tokenizer == "character" and oa.tokenizer.character(text)
    or oa.tokenizer.byte()
  return newRun(settings, text, tokenizer)
end

---@param flags table<string, any>
---@param given table<string, true>
---@return Run
local function resumeRun(flags, given)
  local saved = oa.loadCheckpoint(flags.out)
  local settings = resumedSettings(flags, given, saved)
  local readable, text = pcall(data.text, settings.data, { encoding = settings.encoding })
  if not readable then
    error(text .. "; if the corpus has moved, name it with --data", 0)
  elseif data.checksum(text) ~= saved.checksum then
    cli.fail("%s is not the text that %s was trained on", settings.data, flags.out)
  end
  local run = newRun(settings, text, oa.tokenizer.fromTable(saved.tokenizer))
  run.step = oa.loadCheckpoint(flags.out, { model = run.model, optimizer = run.optimizer }).step
  if saved.losses then
    run.losses, run.estimates = saved.losses:toTable(), saved.estimates
  end
  return run
end

---@param run Run
---@param path string
---@param validationLoss? number
local function save(run, path, validationLoss)
  oa.saveCheckpoint(path, {
    model = run.model,
    optimizer = run.optimizer,
    modelDescription = run.model:toTable(),
    tokenizer = run.tokenizer:toTable(),
    settings = run.settings,
    step = run.step,
    losses = oa.matrix(run.losses),
    estimates = run.estimates,
    validationLoss = validationLoss,
    checksum = run.checksum,
  })
end

---The validation loss of a checkpoint, if it is per token of the same kind and of the same text.
---@param run Run
---@param path string
---@return number?
local function savedLoss(run, path)
  local isRead, saved = pcall(oa.loadCheckpoint, path)
  local settings = isRead and saved.checksum == run.checksum and saved.settings
  if settings and settings.tokenizer == run.settings.tokenizer and settings.vocabulary == run.settings.vocabulary then
    return saved.validationLoss or saved.estimates and saved.estimates.losses[#saved.estimates.losses]
  end
end

---A function that makes one update and returns its loss. Every replay draws new windows and dropout masks.
---@param run Run
---@return fun(): number
local function captureTrainStep(run)
  local step = oa.capture(function()
    local inputs, targets = data.randomWindows(run.training, run.settings.batch, run.settings.context)
    run.optimizer:zeroGrad()
    local loss = oa.crossEntropy(run.model(inputs), targets)
    loss:backward()
    optim.clipGradNorm(run.model:parameters(), run.settings.clip)
    run.optimizer:step()
    return loss:detach()
  end)
  return function() return step():scalar() end
end

---@param run Run
---@param keeper Keeper
---@param estimateSeconds number how long an estimate of the validation loss took, or 0
---@return boolean finished
local function train(run, keeper, estimateSeconds)
  local settings = run.settings
  local decay = { warmup = settings.warmup, finalLr = settings.lr / 10 }
  local schedule = optim.cosineSchedule(settings.lr, settings.steps, decay)
  local tokensPerStep = settings.batch * settings.context
  local progress = cli.progress(settings.steps, { from = run.step, unit = "tokens", perStep = tokensPerStep })
  local trainStep = captureTrainStep(run)

  while run.step < settings.steps do
    run.step = run.step + 1
    run.optimizer:setLr(schedule(run.step))
    local loss = keeper:check(run.step, oa.scope(trainStep))
    table.insert(run.losses, loss)
    local isEnd = run.step == settings.steps
    local stops = not isEnd and stop.isRequested()
    -- The first save shows that the file can be written, but only once the settings have proved to work.
    local isDue = run.step == 1 or run.step % settings.saveEvery == 0 or isEnd
    local line
    if isDue or stops then
      local isRough, startedAt = not (isDue or stop.hasTimeFor(estimateSeconds)), oa.clock()
      local estimate = estimateLoss(run, run.validation, isRough and 1 or ESTIMATE_BATCHES)
      estimateSeconds = oa.clock() - startedAt
      if isDue then -- A stop leaves no trace in the run, which so resumes to the same bytes.
        table.insert(run.estimates.steps, run.step)
        table.insert(run.estimates.losses, estimate)
      end
      local isSaved = keeper:offer(run.step, estimate, { isLast = isEnd or stops, isRough = isRough })
      line = ("step %d: training loss %.4f, validation estimate %.4f"):format(run.step, loss, estimate)
      line = isSaved and line or line .. "; far worse than before, so not saved"
    end
    if stops then
      progress:clear()
      return false
    end
    progress:update(run.step, ("loss %.4f"):format(loss))
    if line then
      progress:log(line)
    end
  end
  return true
end

---@param run Run
---@return oa.plot.Figure
local function lossCurve(run)
  local steps = oa.arange(run.step - #run.losses + 1, run.step + 1)
  local figure = oa.plot.line(steps, run.losses, { label = "training", xLabel = "step", yLabel = "loss" })
  return figure:scatter(run.estimates.steps, run.estimates.losses, { label = "validation" })
end

---The flags that continue this run exactly.
---@param flags table<string, any>
---@param given table<string, true>
---@return string
local function resumingFlags(flags, given)
  local quoted = "'" .. flags.out:gsub("'", [['\'']]) .. "'"
  local words = { "--resume --out", flags.out:find "[^%w/._+\128-\255-]" and quoted or flags.out }
  for _, name in ipairs { "device", "precision" } do
    words[#words + 1] = given[name] and cli.flagName(name) .. " " .. flags[name] or nil
  end
  return table.concat(words, " ")
end

---@param flags table<string, any> those of `trainer.flags`, the architecture as `model`, and its own sizes
---@param given table<string, true>
function trainer.main(flags, given)
  pictures.check(flags, "plot")
  local settings = not flags.resume and newSettings(flags, given)
  device.select(flags)
  if flags.precision ~= "f32" and oa.device() == "cpu" then
    cli.fail("--precision %s needs a GPU; name one with --device", flags.precision)
  end
  oa.setMatmulPrecision(flags.precision)
  local keeper = Keeper.claim(flags, CHECKPOINT)
  local run = settings and startRun(settings) or resumeRun(flags, given)
  local startedAt = oa.clock()
  local resumedLoss = flags.resume and estimateLoss(run, run.validation, ESTIMATE_BATCHES) or nil
  local estimateSeconds = oa.clock() - startedAt
  keeper:begin {
    validationAtStart = run.atStart.validation,
    trainingAtStart = run.atStart.training,
    trainingLoss = function() return probeLoss(run, run.training) end,
    write = function(loss) save(run, flags.out, loss) end,
    lossOf = function(path) return savedLoss(run, path) end,
    resumedLoss = resumedLoss,
  }
  local sizes = "%s: %d tokens to train on, %d held out, %d in the vocabulary"
  print(sizes:format(cli.printable(run.settings.data), #run.training, #run.validation, run.tokenizer.size))
  local start = "%s: %d parameters on %s, from step %d"
  print(start:format(run.settings.model:upper(), run.model:parameterCount(), oa.device(), run.step))

  if not train(run, keeper, estimateSeconds) then
    stop.exit("Stopped at step %d and saved. Continue with: %s", run.step, resumingFlags(flags, given))
  end
  pictures.show(lossCurve(run), flags)
  keeper:finish()
  local loss = run.model:meanLoss(run.validation, run.settings.batch, run.settings.context)
  print(("Saved %s at step %d; validation loss %.4f"):format(cli.printable(flags.out), run.step, loss))
end

return trainer
