-- Trains one classifier on several processes, each of which takes a share of every batch.
--
--   mpirun -np 2 oa-lua examples/train_distributed.lua
--   oa-lua examples/train_distributed.lua               # the same losses, from one process

local oa = require "oa"
local cli, dist, optim = oa.cli, oa.dist, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local device, pictures = dofile(folder .. "common/device.lua"), dofile(folder .. "common/pictures.lua")
local Keeper, stop = dofile(folder .. "common/keeper.lua"), dofile(folder .. "common/stop.lua")
local divergence = dofile(folder .. "common/divergence.lua")

local POINTS, ARMS, NOISE = 6000, 3, 0.15

local command = {
  summary = "Learns on which arm of a spiral a point lies. Under mpirun, the ranks share every batch.",
  flags = {
    { name = "steps", type = "count", default = 300, help = "updates in the whole run" },
    { name = "batch", type = "count", default = 240, help = "points per step, over all ranks" },
    { name = "lr", type = "positive", default = 1e-2, help = "the learning rate" },
    { name = "seed", type = "integer", default = 1337, help = "for the points, the weights and the batches" },
    device.flag,
    { name = "out", placeholder = "FILE", help = "the checkpoint that rank 0 writes" },
    { name = "resume", type = "boolean", help = "continue the run in --out, on any number of ranks" },
    { name = "overwrite", type = "boolean", help = "start anew although --out exists" },
    { name = "saveEvery", type = "count", default = 100, help = "steps between checkpoints" },
    { name = "logEvery", type = "count", default = 10, help = "steps between printed losses" },
    pictures.flag,
  },
}

---@return oa.Matrix[] set points `[N, 2]` and their arms `[N]`
local function spirals()
  local arms, radii = oa.arange(POINTS) % ARMS, oa.rand { POINTS }
  local angles = 2 * math.pi * (radii + arms:cast "f32" / ARMS) + NOISE * oa.randN { POINTS }
  return { oa.stack({ radii * angles:cos(), radii * angles:sin() }, 1), arms }
end

---@type SavedKind
local CHECKPOINT = {
  name = "a checkpoint",
  recognizes = function(metadata) return metadata.oaCheckpoint ~= nil end,
  advice = "add --resume to continue it or --overwrite to replace it",
}

---Gives the flags the settings of the run in `--out`. Of those that are given, only the batch may differ.
---@param flags table<string, any>
---@param given table<string, true>
local function takeSettings(flags, given)
  local saved = oa.loadCheckpoint(flags.out)
  if not (saved.seed and saved.losses) then
    cli.fail("%s was not written by this script", flags.out)
  elseif given.seed and flags.seed ~= saved.seed then
    cli.fail("%s was trained with --seed %s, which --resume cannot change", flags.out, saved.seed)
  end
  flags.seed = saved.seed
  flags.batch = not given.batch and saved.batch or flags.batch
  if not given.steps then
    flags.steps = (saved.steps or 0) > #saved.losses and saved.steps or flags.steps
  elseif flags.steps < #saved.losses then
    cli.fail("%s is already at step %d, past --steps %d", flags.out, #saved.losses, flags.steps)
  end
end

cli.run(command, function(flags, given)
  for _, name in ipairs { "resume", "overwrite", "saveEvery" } do
    if given[name] and not flags.out then
      cli.fail("%s needs --out FILE", cli.flagName(name))
    end
  end
  local leads = dist.rank() == 0
  if leads then
    pictures.check(flags, "plot")
  end
  local keeper = leads and flags.out and Keeper.claim(flags, CHECKPOINT)
  if flags.resume then
    takeSettings(flags, given)
  end
  device.select(flags)
  oa.setRngSeed(flags.seed)
  local set = spirals()
  local loader = dist.loader(set, flags.batch, { shuffle = true })
  local model = dist.broadcast(oa.models.MLP { inputs = 2, hidden = { 64, 64 }, outputs = ARMS })
  local optimizer = optim.AdamW(model:parameters(), { lr = flags.lr })

  local function wholeLoss()
    return oa.noGrad(oa.scope, function() return oa.crossEntropy(model(set[1]), set[2]):scalar() end)
  end
  local atStart, objects = wholeLoss(), { model = model, optimizer = optimizer, loader = loader }
  local losses = flags.resume and oa.loadCheckpoint(flags.out, objects).losses or {}
  if given.lr and optimizer.groups[1].lr ~= flags.lr then
    cli.fail("%s was trained with --lr %s, which --resume cannot change", flags.out, optimizer.groups[1].lr)
  end
  cli.trapInterrupt()
  if keeper then
    keeper:begin {
      validationAtStart = atStart,
      trainingAtStart = atStart,
      trainingLoss = wholeLoss,
      write = function(loss)
        oa.saveCheckpoint(flags.out, {
          model = model, optimizer = optimizer, loader = loader,
          losses = losses, wholeLoss = loss, seed = flags.seed, steps = flags.steps, batch = flags.batch,
        })
      end,
      lossOf = function(path)
        local isRead, saved = pcall(oa.loadCheckpoint, path)
        return isRead and saved.seed == flags.seed and (saved.wholeLoss or saved.losses[#saved.losses]) or nil
      end,
      resumedLoss = flags.resume and wholeLoss() or nil,
    }
  end

  local function trainStep()
    local points, arms = loader:next()
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(points), arms)
    loss:backward()
    dist.averageGradients(model)
    optimizer:step()
    return dist.allReduce(loss:scalar(), { op = "mean" })
  end

  local stops = false
  while #losses < flags.steps and not stops do
    local step = #losses + 1
    losses[step] = oa.scope(trainStep)
    -- A signal may reach the ranks at different steps, or only one of them.
    stops = step < flags.steps and dist.allReduce(stop.isRequested() and 1 or 0, { op = "max" }) == 1
    local isLast = stops or step == flags.steps
    if keeper then
      keeper:check(step, losses[step])
      if isLast or step % flags.saveEvery == 0 then
        keeper:offer(step, wholeLoss(), { isLast = isLast })
      end
    elseif leads then
      divergence.check(step, isLast and wholeLoss() or losses[step], atStart, isLast)
    end
    if leads and (step % flags.logEvery == 0 or step == flags.steps) then
      print(("step %d: loss %.6f"):format(step, losses[step]))
    end
  end
  if leads then
    local title = ("%d rank%s on %s"):format(dist.size(), dist.size() == 1 and "" or "s", oa.device())
    pictures.show(oa.plot.line(losses, { title = title, xLabel = "step", yLabel = "loss", logY = true }), flags)
    if stops then
      stop.exit("Stopped at step %d%s", #losses, keeper and " and saved. Continue with --resume" or "")
    elseif keeper then
      keeper:finish()
    end
  end
end)
