-- Times a GPT's training step on one one-thread rank and on two. From the project's root: make bench-mpi
local oa = require "oa"
local median = require "bench.median"
local turns = require "bench.turns"

local cli, dist = oa.cli, oa.dist

local VOCABULARY, CONTEXT, WARM_UP = 65, 64, 5

local command = {
  summary = "Times the GPT of examples/train_gpt.lua on one rank and, under mpirun, on two.",
  flags = {
    { name = "batch", type = "count", default = 12, help = "sequences per step of one rank alone" },
    { name = "steps", type = "count", default = 30, help = "timed in each turn" },
    { name = "rounds", type = "count", default = 3, help = "turns that each row gets" },
    { name = "worker", type = "boolean", help = "be one rank of a turn" },
  },
}

---Prints the median seconds of a step, and of averaging the gradients, which includes waiting for the other rank.
local function work(flags)
  oa.setThreads(1)
  oa.setRngSeed(1)
  local model = dist.broadcast(oa.models.GPT { vocabulary = VOCABULARY, context = CONTEXT })
  local parameters = model:parameters()
  local optimizer, tokens = oa.optim.AdamW(parameters), (oa.rand { 100000 } * VOCABULARY):cast "i32"
  local steps, exchanges = {}, {}
  local function trainStep(turn)
    local start = oa.clock()
    local inputs, targets = dist.shard(oa.data.randomWindows(tokens, flags.batch, CONTEXT))
    optimizer:zeroGrad()
    oa.crossEntropy(model(inputs), targets):backward()
    local computed = oa.clock()
    dist.averageGradients(parameters)
    exchanges[turn] = oa.clock() - computed
    optimizer:step()
    steps[turn] = oa.clock() - start
  end
  for step = 1 - WARM_UP, flags.steps do oa.scope(trainStep, math.max(step, 1)) end
  if dist.rank() == 0 then print(("step=%.9f exchange=%.9f"):format(median(steps), median(exchanges))) end
end

local function takeTurn(row, flags)
  local launcher = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca pml ob1"
    .. " --mca btl self,vader --mca btl_vader_single_copy_mechanism none"
  local format = "%s -np %d %s %s --worker --batch %d --steps %d"
  local line = format:format(launcher, row.ranks, turns.quote(arg[-1]), turns.quote(arg[0]), row.batch, flags.steps)
  local succeeded, output = turns.outputOf(line)
  if not succeeded then cli.fail("%s failed:\n%s", line, output) end
  local step, exchange = output:match "step=(%S+) exchange=(%S+)"
  table.insert(row.steps, tonumber(step))
  table.insert(row.exchanges, tonumber(exchange))
end

cli.run(command, function(flags)
  if flags.worker then return work(flags) end
  local rows = {}
  for index, shape in ipairs { { 1, flags.batch }, { 2, flags.batch }, { 2, 2 * flags.batch } } do
    rows[index] = { ranks = shape[1], batch = shape[2], steps = {}, exchanges = {} }
  end
  for _ = 1, flags.rounds do
    for _, row in ipairs(rows) do takeTurn(row, flags) end
  end
  print "| Ranks | Joined batch | Step | Of which averaging | Tokens per second | Speed-up |\n|---|---|---|---|---|---|"
  local function speed(row) return row.batch * CONTEXT / median(row.steps) end
  for _, row in ipairs(rows) do
    local step, exchange = 1e3 * median(row.steps), 1e3 * median(row.exchanges)
    local format = "| %d | %d | %.1f ms | %.1f ms | %.0f | %.2f× |"
    print(format:format(row.ranks, row.batch, step, exchange, speed(row), speed(row) / speed(rows[1])))
  end
end)
