-- Trains one classifier on several processes, each of which takes a share of every batch.
--
--   mpirun -np 2 oa-lua examples/train_distributed.lua
--   oa-lua examples/train_distributed.lua               # the same losses, from one process

local oa = require "oa"
local cli, dist, optim = oa.cli, oa.dist, oa.optim
local folder = arg[0]:match "^(.-)[^/]*$"
local device, pictures = dofile(folder .. "common/device.lua"), dofile(folder .. "common/pictures.lua")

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

---Loads the run in `--out` if asked to, and else makes sure that no file is replaced.
---@param flags table<string, any>
---@param objects table<string, oa.Stateful>
---@return number[] losses of the steps so far
local function resume(flags, objects)
  if not flags.resume then
    local existing = flags.out and io.open(flags.out, "rb")
    if existing then
      existing:close()
      cli.fail("%s exists; add --resume to continue it, or choose another --out", flags.out)
    end
    return {}
  end
  local saved = oa.loadCheckpoint(flags.out or cli.fail "--resume needs --out FILE", objects)
  if saved.seed ~= flags.seed then
    cli.fail("%s was trained with --seed %s, which --resume cannot change", flags.out, saved.seed)
  end
  return saved.losses
end

cli.run(command, function(flags)
  local leads = dist.rank() == 0
  if leads then
    pictures.check(flags, "plot")
  end
  device.select(flags)
  oa.setRngSeed(flags.seed)
  local loader = dist.loader(spirals(), flags.batch, { shuffle = true })
  local model = dist.broadcast(oa.models.MLP { inputs = 2, hidden = { 64, 64 }, outputs = ARMS })
  local optimizer = optim.AdamW(model:parameters(), { lr = flags.lr })
  local losses = resume(flags, { model = model, optimizer = optimizer, loader = loader })

  local function trainStep()
    local points, arms = loader:next()
    optimizer:zeroGrad()
    local loss = oa.crossEntropy(model(points), arms)
    loss:backward()
    dist.averageGradients(model)
    optimizer:step()
    return dist.allReduce(loss:scalar(), { op = "mean" })
  end

  for step = #losses + 1, flags.steps do
    losses[step] = oa.scope(trainStep)
    if losses[step] - losses[step] ~= 0 then
      cli.fail("the loss is not finite at step %d; try a lower --lr", step)
    end
    if leads and (step % flags.logEvery == 0 or step == flags.steps) then
      print(("step %d: loss %.6f"):format(step, losses[step]))
    end
    if leads and flags.out and (step % flags.saveEvery == 0 or step == flags.steps) then
      local run = { model = model, optimizer = optimizer, loader = loader, losses = losses, seed = flags.seed }
      oa.saveCheckpoint(flags.out, run)
    end
  end
  if leads then
    local title = ("%d rank%s on %s"):format(dist.size(), dist.size() == 1 and "" or "s", oa.device())
    pictures.show(oa.plot.line(losses, { title = title, xLabel = "step", yLabel = "loss", logY = true }), flags)
  end
end)
