-- The training run behind train_gpt.lua and train_lm.lua: its flags, its checkpoints and its loop.

local oa = require "oa"
local cli, data, optim = oa.cli, oa.data, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local device = dofile(folder .. "common/device.lua")
local pictures, protect = dofile(folder .. "common/pictures.lua"), dofile(folder .. "common/protect.lua")

local trainer = {}

trainer.flags = {
  { name = "data", placeholder = "FILE", help = "the text to learn" },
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
local CHANGEABLE = { data = true, steps = true, saveEvery = true }
-- The flags that go into every model's config, and those that only some take.
local SIZES = { "width", "blocks", "dropout" }
local OWN_SIZES = { gpt = { context = true, heads = true }, moe = { context = true, heads = true, experts = true } }
local ESTIMATE_BATCHES = 20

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
---@field model oa.models.LanguageModel
---@field optimizer oa.optim.Optimizer

---@param flags table<string, any>
---@param given table<string, true>
local function refuseIdleFlags(flags, given)
  for _, name in ipairs { "heads", "experts" } do
    if given[name] and not (OWN_SIZES[flags.model] or {})[name] then
      cli.fail("%s does not apply to --model %s", cli.flagName(name), flags.model)
    end
  end
  if given.vocabulary and flags.tokenizer ~= "bpe" then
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
  protect(flags, CHECKPOINT)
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
  if flags.overwrite then
    cli.fail "--resume and --overwrite exclude each other"
  elseif not (settings and saved.step and saved.checksum) then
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
  local config = { vocabulary = vocabulary }
  for _, name in ipairs(SIZES) do
    config[name] = settings[name]
  end
  for name in pairs(OWN_SIZES[settings.model] or {}) do
    config[name] = settings[name]
  end
  oa.setRngSeed(settings.seed)
  return oa.models.fromTable { architecture = settings.model, config = config }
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
  return {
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
end

---@param flags table<string, any>
---@param given table<string, true>
---@return Run
local function startRun(flags, given)
  local settings = newSettings(flags, given)
  local text = data.text(settings.data)
  if text == "" then
    cli.fail("%s is empty", settings.data)
  end
  local tokenizer = settings.tokenizer == "bpe" and oa.tokenizer.bpe(text, { vocabulary = settings.vocabulary })
    or oa.tokenizer[settings.tokenizer](text)
  return newRun(settings, text, tokenizer)
end

---@param flags table<string, any>
---@param given table<string, true>
---@return Run
local function resumeRun(flags, given)
  local saved = oa.loadCheckpoint(flags.out)
  local settings = resumedSettings(flags, given, saved)
  local readable, text = pcall(data.text, settings.data)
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
local function save(run, path)
  oa.saveCheckpoint(path, {
    model = run.model,
    optimizer = run.optimizer,
    modelDescription = run.model:toTable(),
    tokenizer = run.tokenizer:toTable(),
    settings = run.settings,
    step = run.step,
    losses = oa.matrix(run.losses),
    estimates = run.estimates,
    checksum = run.checksum,
  })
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

---The loss on the start of the held-out text, which is quick to take.
---@param run Run
---@param batches integer
---@return number
local function estimateValidationLoss(run, batches)
  local batch, context = run.settings.batch, run.settings.context
  return run.model:meanLoss(run.validation:subscript { { 0, batches * batch * context + 1 } }, batch, context)
end

---Stops a run whose numbers have overflowed, before it saves them over good ones.
---@param loss number
---@param run Run
---@param path string
---@return number loss
local function checkFinite(loss, run, path)
  if loss - loss ~= 0 then
    cli.fail("the loss is not finite at step %d, so %s stays as it was; try a lower --lr", run.step, path)
  end
  return loss
end

---@param run Run
---@param path string
---@return boolean finished
local function train(run, path)
  local settings = run.settings
  local decay = { warmup = settings.warmup, finalLr = settings.lr / 10 }
  local schedule = optim.cosineSchedule(settings.lr, settings.steps, decay)
  local tokensPerStep = settings.batch * settings.context
  local progress = cli.progress(settings.steps, { from = run.step, unit = "tokens", perStep = tokensPerStep })
  local trainStep = captureTrainStep(run)

  while run.step < settings.steps do
    run.step = run.step + 1
    run.optimizer:setLr(schedule(run.step))
    local loss = checkFinite(oa.scope(trainStep), run, path)
    table.insert(run.losses, loss)
    if cli.interrupted() then
      -- At once, before a second Ctrl-C, and before any write: the first may have ended the reader of a pipe.
      checkFinite(estimateValidationLoss(run, 1), run, path)
      save(run, path)
      progress:clear()
      return false
    end
    progress:update(run.step, ("loss %.4f"):format(loss))
    -- The first save claims the name and shows that it can be written, but only once the settings have proved to work.
    if run.step == 1 or run.step % settings.saveEvery == 0 or run.step == settings.steps then
      local estimate = checkFinite(estimateValidationLoss(run, ESTIMATE_BATCHES), run, path)
      table.insert(run.estimates.steps, run.step)
      table.insert(run.estimates.losses, estimate)
      save(run, path)
      progress:log(("step %d: training loss %.4f, validation estimate %.4f"):format(run.step, loss, estimate))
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
  local words = { "--resume --out", flags.out }
  for _, name in ipairs { "device", "precision" } do
    words[#words + 1] = given[name] and cli.flagName(name) .. " " .. flags[name] or nil
  end
  return table.concat(words, " ")
end

---@param flags table<string, any> those of `trainer.flags`, the architecture as `model`, and its own sizes
---@param given table<string, true>
function trainer.main(flags, given)
  pictures.check(flags, "plot")
  device.select(flags)
  oa.setMatmulPrecision(flags.precision)
  local run = flags.resume and resumeRun(flags, given) or startRun(flags, given)
  cli.trapInterrupt()
  local sizes = "%s: %d tokens to train on, %d held out, %d in the vocabulary"
  print(sizes:format(run.settings.data, #run.training, #run.validation, run.tokenizer.size))
  local start = "%s: %d parameters on %s, from step %d"
  print(start:format(run.settings.model:upper(), run.model:parameterCount(), oa.device(), run.step))

  if not train(run, flags.out) then
    print(("Stopped at step %d and saved. Continue with: %s"):format(run.step, resumingFlags(flags, given)))
    os.exit(130, true)
  end
  pictures.show(lossCurve(run), flags)
  local loss = run.model:meanLoss(run.validation, run.settings.batch, run.settings.context)
  print(("Saved %s at step %d; validation loss %.4f"):format(flags.out, run.step, loss))
end

return trainer
