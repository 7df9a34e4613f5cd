-- Fits a model to a CSV file: a classifier if the target column holds labels, else a regression.
--
--   oa-lua examples/fit_csv.lua --data houses.csv --target price --drop id,address

local oa = require "oa"
local cli, data, models, optim, plot = oa.cli, oa.data, oa.models, oa.optim, oa.plot
local folder = arg[0]:match "^(.-)[^/]*$"
local pictures, readDataset = dofile(folder .. "common/pictures.lua"), dofile(folder .. "csv/dataset.lua")
local divergence, stop = dofile(folder .. "common/divergence.lua"), dofile(folder .. "common/stop.lua")

local CURVE_POINTS, LISTED_NAMES = 50, 20
local HIDDEN = { mlp = { 64, 64 }, linear = {} }

local command = {
  summary = "Fits a model to a CSV file, and scores it on rows that play no part in the fit.",
  flags = {
    { name = "data", placeholder = "FILE", help = "the CSV file" },
    { name = "target", placeholder = "NAME", help = "the column to predict (default: the last)" },
    { name = "drop", placeholder = "A,B", help = "columns to leave out" },
    { name = "labels", placeholder = "A,B", help = "columns that hold labels, besides those of plain text" },
    { name = "holdOut", type = "fraction", default = 0.2, help = "the share of the rows that is only scored" },
    { name = "model", choices = { "mlp", "linear" }, default = "mlp", help = "the architecture" },
    { name = "steps", type = "count", default = 1000, help = "training steps" },
    { name = "batch", type = "count", default = 64, help = "rows per step" },
    { name = "lr", type = "positive", default = 1e-2, help = "learning rate; it falls in a line to 0" },
    { name = "weightDecay", type = "nonNegative", default = 0.1, help = "AdamW's" },
    { name = "seed", type = "integer", default = 1337, help = "for the split, the weights and the batches" },
    pictures.flag,
    { name = "header", choices = { "yes", "no" }, help = "whether the first line holds names, if that is unclear" },
    { name = "skip", type = "natural", help = "lines at the top to ignore" },
    { name = "footer", type = "natural", help = "rows at the end to ignore (default: any totals)" },
    { name = "delimiter", placeholder = "CHARACTER", help = "between cells, if that is unclear; \\t is a tab" },
    { name = "decimal", choices = { ".", "," }, help = "the decimal mark, if that is unclear" },
    { name = "encoding", placeholder = "NAME", help = "such as UTF-16 or Windows-1252 (default: UTF-8)" },
  },
}

---@param names string[] from the file
---@return string
local function list(names)
  local rest = #names > LISTED_NAMES and (" and %d more"):format(#names - LISTED_NAMES) or ""
  return cli.printable(table.concat(names, ", ", 1, math.min(#names, LISTED_NAMES))) .. rest
end

---@param model oa.nn.Module
---@param set csv.Dataset
---@param flags table<string, any>
---@return oa.plot.Chart curves
---@return integer? stoppedAt the last step, if the run was asked to stop early
local function train(model, set, flags)
  local lossOf = set.classes and oa.crossEntropy or oa.mseLoss
  local optimizer = optim.AdamW(model:parameters(), { lr = flags.lr, weightDecay = flags.weightDecay })
  local schedule = optim.linearSchedule(flags.lr, flags.steps)
  local loader = data.loader(set.training, flags.batch, { shuffle = true })

  local function trainStep()
    local inputs, targets = loader:next()
    optimizer:zeroGrad()
    lossOf(model(inputs), targets):backward()
    optimizer:step()
  end
  local function measure(rows)
    return oa.noGrad(oa.scope, function() return lossOf(model(rows[1]), rows[2]):scalar() end)
  end

  local steps, training, heldOut, atStart, stoppedAt = {}, {}, {}, measure(set.training), nil
  cli.trapInterrupt()
  for step = 1, flags.steps do
    optimizer:setLr(schedule(step))
    oa.scope(trainStep)
    stoppedAt = step < flags.steps and stop.isRequested() and step or nil
    local isLast = step == flags.steps or stoppedAt ~= nil
    if step % math.ceil(flags.steps / CURVE_POINTS) == 0 or isLast then
      local point = #steps + 1
      steps[point], training[point], heldOut[point] = step, measure(set.training), measure(set.heldOut)
      -- A wide table's loss may soar in the first steps and recover, and a fit is short: only the end is judged.
      if isLast or training[point] - training[point] ~= 0 then
        divergence.check(step, training[point], atStart, true)
      end
    end
    if isLast then
      break
    end
  end
  local yLabel = set.classes and "cross-entropy" or "squared error / variance"
  return plot.line(steps, training, { title = "Loss", xLabel = "step", yLabel = yLabel, label = "training" })
    :line(steps, heldOut, { label = "held out" }), stoppedAt
end

---@param logits oa.Matrix of the held-out rows
---@param set csv.Dataset
local function scoreClassifier(logits, set)
  local labels = set.heldOut[2]
  local correct = oa.categoricalAccuracyCount(logits, labels):scalar()
  local commonest = oa.oneHot(set.training[2], #set.classes):reduceSum(0):argmax()
  local baseline = labels:eq(commonest):cast("f32"):mean():scalar()
  print(("Held-out accuracy %.1f%% (%d of %d)"):format(100 * correct / #labels, correct, #labels))
  print(("Always answering %s gives %.1f%%"):format(cli.printable(set.classes[commonest + 1]), 100 * baseline))
end

---@param predictions oa.Matrix of the held-out rows, standardized
---@param set csv.Dataset
local function scoreRegression(predictions, set)
  local targets = set.heldOut[2]
  local function meanSquare(errors) return (errors * errors):mean():scalar() end
  local squaredError, variance = meanSquare(predictions - targets), meanSquare(targets - targets:mean())
  local explained = variance > 0 and ("%.3f"):format(1 - squaredError / variance) or "undefined"
  local rmse, mae = set.scale * math.sqrt(squaredError), set.scale * oa.l1Loss(predictions, targets):scalar()
  print(("Held-out RMSE %.6g, mean absolute error %.6g, R squared %s"):format(rmse, mae, explained))
  print(("Always answering the training mean gives RMSE %.6g"):format(set.scale * math.sqrt(meanSquare(targets))))
end

cli.run(command, function(flags)
  if not flags.data then
    cli.fail "name a CSV file with --data; see --help"
  elseif flags.holdOut == 0 then
    cli.fail "--hold-out must be above 0"
  end
  pictures.check(flags, "plot")
  oa.setRngSeed(flags.seed)
  local set = readDataset(flags)
  local task = set.classes and ("%d classes"):format(#set.classes) or "a number; for classes, name it in --labels"
  print(("Predicting %s (%s) from %s"):format(cli.printable(set.target), task, list(set.inputs)))
  if #set.labelInputs > 0 then
    print("Inputs read as labels, not as numbers: " .. list(set.labelInputs))
  end
  if set.classes then
    print("The classes are " .. list(set.classes))
  end
  print(("%d rows to train on, %d held out"):format(#set.training[1], #set.heldOut[1]))

  local outputs = set.classes and #set.classes or 1
  local model = models.MLP { inputs = set.training[1]:size(1), hidden = HIDDEN[flags.model], outputs = outputs }
  local curves, stoppedAt = train(model, set, flags)
  pictures.show(curves, flags)
  local score = set.classes and scoreClassifier or scoreRegression
  score(oa.noGrad(model, set.heldOut[1]), set)
  if stoppedAt then
    stop.exit("Stopped at step %d of %d; the scores are those of that step", stoppedAt, flags.steps)
  end
end)
