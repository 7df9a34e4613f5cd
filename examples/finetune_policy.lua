-- Teaches a policy in an ONNX file to imitate recorded play, and writes it to a new file that the game loads as before.
--
--   oa-lua examples/finetune_policy.lua --policy ppo.onnx --data play.csv --out tuned.onnx
--
-- Each row of the table is an observation and then the action that was taken. The policy's first output must be its
-- continuous action, as in Stable-Baselines3's exports. For a choice, name the value that holds its logits with
-- --logits; the last column is then the choice's number, from 0.

local oa = require "oa"
local folder = arg[0]:match "^(.-)[^/]*$"
local device, train = dofile(folder .. "common/device.lua"), dofile(folder .. "common/epochs.lua")
local stop = dofile(folder .. "common/stop.lua")

local cli = oa.cli

local command = {
  summary = "Fine-tunes an ONNX policy on a table of observations and actions, and exports it again.",
  flags = {
    { name = "policy", placeholder = "FILE", help = "with one input, a batch of observations" },
    { name = "data", placeholder = "FILE", help = "a CSV file of recorded play" },
    { name = "actions", type = "count", default = 1, help = "the last columns, which hold the action" },
    { name = "logits", placeholder = "NAME", help = "the graph's value that scores a discrete action's choices" },
    { name = "out", placeholder = "FILE", default = "tuned.onnx", help = "the file to write" },
    { name = "overwrite", type = "boolean", help = "replace that file if it exists" },
    device.flag,
    device.threadsFlag,
    { name = "epochs", type = "count", default = 20, help = "passes over the table" },
    { name = "batch", type = "count", default = 64, help = "rows per step" },
    { name = "lr", type = "positive", default = 1e-3, help = "peak learning rate; it then falls in a line to 0" },
    { name = "seed", type = "integer", default = 1337, help = "for the order of the rows" },
  },
}

---@param flags table<string, any>
---@return oa.Matrix[] observations and actions
local function readPlay(flags)
  local rows = oa.data.csv(flags.data):to(oa.device())
  local observed = rows:size(1) - flags.actions
  if observed < 1 then
    cli.fail("%s has %d columns, which leaves none for the observation", flags.data, rows:size(1))
  end
  local observations, actions = table.unpack(rows:split({ observed, flags.actions }, 1))
  if flags.logits and not actions:allClose(actions:round(), 0, 0) then
    cli.fail "with --logits, the actions must be whole"
  end
  return { observations, flags.logits and actions:cast "i32" or actions }
end

cli.run(command, function(flags)
  if not (flags.policy and flags.data) then cli.fail "name the --policy and the --data" end
  if not flags.overwrite and io.open(flags.out) then cli.fail("%s exists; replace it with --overwrite", flags.out) end
  device.select(flags)
  oa.setRngSeed(flags.seed)
  local play, policy = readPlay(flags), oa.onnx.load(flags.policy, { outputs = flags.logits and { flags.logits } })
  print(policy)
  local example = play[1][{ { 0, 1 } }]
  if not policy(example):requiresGrad() then
    cli.fail "the policy's first output has no gradient; if it is a choice, name its logits with --logits"
  end
  local lossOf = flags.logits and oa.crossEntropy or oa.mseLoss
  local _, stoppedAt = train(policy, oa.optim.Adam(policy:parameters()), play, flags, "loss",
    function(observations, actions)
    return lossOf(policy(observations), actions)
  end)
  oa.onnx.export(flags.out, policy, { example })
  stop.report(flags.out, stoppedAt)
end)
