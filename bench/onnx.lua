-- Times imported models beside the same ones written from nn layers, and measures their loading. Run: make bench-onnx
local oa = require "oa"
local median = require "bench.median"
local suite = require "bench.suite"
local turns = require "bench.turns"

local nn = oa.nn

local command = {
  summary = "Prints the speed of captured ONNX models over that of their twins, and the memory that loading takes.",
  flags = {
    { name = "folder", placeholder = "PATH", default = "build/onnx/models", help = "what spec/onnx/models.py wrote" },
    { name = "rounds", type = "count", default = 41, help = "turns that each side gets" },
    { name = "seconds", type = "positive", default = 0.05, help = "the length of a turn" },
  },
}

---The model of a workload, as the function that its step would capture.
---@param name string
---@return function
local function modelOf(name)
  local workload, infer = suite.choose(name, "cpu")[1], nil
  require("bench.workloads." .. workload.program)(workload.shape, function(fn) infer = fn end)
  return infer --[[@as function]]
end

---@param width integer
local function recurrentPolicy(width)
  local encoder, memory, head = nn.Linear(32, width), nn.LSTM(width, width), nn.Linear(width, 6)
  return function(observations, h, c)
    local out, state = memory(encoder(observations):relu(), { h, c })
    return head(out), state[1], state[2]
  end
end

---Stable-Baselines3's policy for PPO: an action, a value, and the action's log-probability.
---@param width integer
local function actorCritic(width)
  local function mlp()
    return nn.Sequential { nn.Linear(3, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1) }
  end
  local actor, critic, logSpread = mlp(), mlp(), nn.parameter(oa.zeros { 1 })
  return function(observations)
    local means = actor(observations)
    return means, critic(observations), oa.distributions.Normal(means, logSpread:exp()):logProb(means):reduceSum(1)
  end
end

local function sentenceEncoder()
  local encode = modelOf "minilm"
  return function(ids) return encode(ids) end
end

---@param width integer
local function observationAndState(width)
  return { oa.randN { 1, 1, 32 }, oa.randN { 1, 1, width }, oa.randN { 1, 1, width } }
end

local function observation() return { oa.randN { 1, 3 } } end

---@type {files: string[], width: integer?, twin: function, inputs: function}[]
local ROWS = {
  {
    files = { "minilm" },
    twin = sentenceEncoder,
    inputs = function()
      return { oa.randInt(0, 30000, { 1, 128 }), oa.ones({ 1, 128 }, "i32"), oa.zeros({ 1, 128 }, "i32") }
    end,
  },
  {
    files = { "resnet18-script9", "resnet18-dynamo" },
    twin = function() return modelOf "resnet18" end,
    inputs = function() return { oa.randN { 1, 3, 224, 224 } } end,
  },
  { files = { "lstm-script17", "lstm-dynamo" }, width = 128, twin = recurrentPolicy, inputs = observationAndState },
  { files = { "lstm-wide-script17" }, width = 256, twin = recurrentPolicy, inputs = observationAndState },
  { files = { "ppo-script17", "ppo-dynamo" }, width = 64, twin = actorCritic, inputs = observation },
  { files = { "ppo-wide-script17" }, width = 512, twin = actorCritic, inputs = observation },
}

---@param model function|table
---@param inputs oa.Matrix[]
---@return fun(seconds: number): number turn gives the seconds of a step
local function timerOf(model, inputs)
  local step, outputs = oa.capture(function(...) return oa.noGrad(model, ...) end), {}
  local function inferAndRead() step(table.unpack(inputs)):flatten()[{ { 0, 1 } }]:read(outputs) end
  oa.scope(inferAndRead)
  return function(seconds)
    local start, steps = oa.clock(), 0
    repeat
      oa.scope(inferAndRead)
      steps = steps + 1
    until oa.clock() > start + seconds
    return (oa.clock() - start) / steps
  end
end

---@param path string
---@return number size with that of its external weights
---@return number growth of a new process's peak memory by loading it
local function measureLoading(path)
  local size = 0
  for _, file in pairs { io.open(path, "rb"), (io.open(path .. ".data", "rb")) } do size = size + file:seek "end" end
  local code = [[
    local onnx, peak = require("oa").onnx, require "bench.resident"
    local before = peak()
    onnx.load(%q)
    print(peak() - before)]]
  local _, output = turns.outputOf(("%s -e %s"):format(turns.quote(arg[-1]), turns.quote(code:format(path))))
  return size, 1024 * tonumber(output)
end

oa.cli.run(command, function(flags)
  print "| File | Imported | From `nn` | Speed | Its size | Loading takes |\n|---|---|---|---|---|---|"
  for _, row in ipairs(ROWS) do
    for _, name in ipairs(row.files) do
      local path, inputs = ("%s/%s.onnx"):format(flags.folder, name), row.inputs(row.width)
      local imported, written = timerOf(oa.onnx.load(path), inputs), timerOf(row.twin(row.width), inputs)
      local ours, twins, ratios = {}, {}, {}
      for round = 1, flags.rounds do
        ours[round], twins[round] = imported(flags.seconds), written(flags.seconds)
        ratios[round] = twins[round] / ours[round]
      end
      local size, growth = measureLoading(path)
      print(("| %s | %.3g ms | %.3g ms | %.2f× | %.3g MB | %.3g MB |"):format(
        name, 1e3 * median(ours), 1e3 * median(twins), median(ratios), size / 1e6, growth / 1e6))
    end
  end
end)
