-- The workloads in the order of the table. Each is a program of bench/workloads/ at some sizes, which both twins get
-- from here. `odd` holds neighbouring sizes that fit no vector or tile.
local cli = require("oa").cli

---@alias bench.Shape table<string, any>

---@class bench.Workload
---@field name string
---@field program? string absent for start-up, which times whole processes
---@field shape bench.Shape
---@field odd? bench.Shape
---@field threads? integer whatever --threads says
---@field eagerOnly? boolean
---@field gpuOnly? boolean
---@field needs? string a name in `oa` that older builds lack, such as "nn.GroupNorm"

---@param base bench.Shape
---@param changes? bench.Shape
---@return bench.Shape
local function with(base, changes)
  local shape = {}
  for key, value in pairs(base) do shape[key] = value end
  for key, value in pairs(changes or {}) do shape[key] = value end
  return shape
end

local TINY = { batch = 64, context = 16, vocabulary = 256, width = 32, hidden = 64, blocks = 1, heads = 1 }
local TINY_ODD = { batch = 61, context = 17, vocabulary = 251, width = 33, hidden = 67 }
local BABY = { batch = 64, context = 256, vocabulary = 65, width = 384, hidden = 1536, blocks = 6, heads = 6 }
local BABY_ODD = { batch = 61, context = 251, vocabulary = 67, width = 378, hidden = 1531 }
local LARGE = { batch = 4096, size = 4096, dtype = "f32" }
local LARGE_ODD = { batch = 4093, size = 4099 }

---@type bench.Workload[]
local workloads = {
  { name = "tiny-rnn", program = "recurrent", shape = with(TINY, { cell = "RNN" }), odd = TINY_ODD },
  { name = "tiny-gru", program = "recurrent", shape = with(TINY, { cell = "GRU" }), odd = TINY_ODD },
  { name = "tiny-gpt", program = "transformer", shape = TINY, odd = TINY_ODD },
  {
    name = "tiny-moe",
    program = "moe",
    shape = with(TINY, { hidden = 16, experts = 4, chosen = 2 }),
    odd = with(TINY_ODD, { hidden = 17, experts = 5 }),
  },
  {
    name = "tiny-mamba",
    program = "mamba",
    shape = with(TINY, { state = 32, head = 16 }),
    odd = with(TINY_ODD, { width = 34, state = 36, head = 17 }),
  },
  {
    name = "char-gpt",
    program = "transformer",
    shape = { batch = 12, context = 64, vocabulary = 65, width = 128, hidden = 512, blocks = 4, heads = 4 },
    odd = { batch = 11, context = 67, vocabulary = 67, width = 132, hidden = 509 },
  },
  {
    name = "mid-gpt",
    program = "transformer",
    shape = { batch = 4, context = 256, vocabulary = 8000, width = 384, hidden = 1536, blocks = 6, heads = 6 },
    odd = { context = 251, vocabulary = 7993, width = 378, hidden = 1531 },
  },
  {
    name = "cnn",
    program = "cnn",
    shape = { batch = 64, side = 28, first = 32, second = 64, hidden = 128, classes = 10 },
    odd = { batch = 61, side = 29, first = 31, second = 67, hidden = 131, classes = 11 },
  },
  {
    name = "pinn",
    program = "pinn",
    shape = { batch = 512, width = 64 },
    odd = { batch = 509, width = 67 },
    needs = "grad",
  },
  {
    name = "diffusion",
    program = "diffusion",
    shape = { batch = 32, side = 28, width = 32, embedding = 64, classes = 10 },
    odd = { batch = 31, side = 36, width = 24, embedding = 67, classes = 11 },
    needs = "nn.GroupNorm",
  },
  {
    name = "seq2seq",
    program = "seq2seq",
    shape = { batch = 32, source = 42, target = 18, vocabulary = 128, width = 64, heads = 4 },
    odd = { batch = 31, source = 43, target = 20, vocabulary = 131, width = 68 },
    needs = "nn.TransformerDecoderBlock",
  },
  {
    name = "wgan-gp",
    program = "wgan",
    shape = { batch = 32, side = 28, latent = 64, width = 32 },
    odd = { batch = 31, side = 36, latent = 67, width = 29 },
    needs = "grad",
  },
  {
    name = "policy",
    program = "policy",
    shape = { batch = 1, inputs = 64, hidden = 128, actions = 8 },
    odd = { inputs = 67, hidden = 131, actions = 7 },
  },
  {
    name = "resnet18",
    program = "resnet",
    shape = { batch = 1, side = 224, width = 64, classes = 1000 },
    odd = { side = 227, width = 61, classes = 997 },
  },
  {
    name = "minilm",
    program = "encoder",
    shape = { batch = 1, context = 128, vocabulary = 30522, width = 384, hidden = 1536, blocks = 6, heads = 12 },
    odd = { context = 131, width = 372, hidden = 1531 },
  },
  {
    name = "sac",
    program = "sac",
    shape = { batch = 100, hidden = 64 },
    odd = { batch = 101, hidden = 67 },
    threads = 1,
  },
  { name = "small-add", program = "add", shape = { batch = 4 }, odd = { batch = 5 }, eagerOnly = true },
  {
    name = "matmul",
    program = "product",
    shape = { batch = 1024, size = 1024, dtype = "f32" },
    odd = { batch = 1021, size = 1031 },
    eagerOnly = true,
  },
  { name = "start-up", shape = {}, eagerOnly = true },
  { name = "gpu-gpt", program = "transformer", shape = BABY, odd = BABY_ODD, gpuOnly = true },
  {
    name = "gpu-gpt-tensor",
    program = "transformer",
    shape = with(BABY, { precision = "f16" }),
    odd = BABY_ODD,
    gpuOnly = true,
  },
  { name = "gpu-matmul", program = "product", shape = LARGE, odd = LARGE_ODD, eagerOnly = true, gpuOnly = true },
  {
    name = "gpu-matmul-f16",
    program = "product",
    shape = with(LARGE, { dtype = "f16" }),
    odd = LARGE_ODD,
    eagerOnly = true,
    gpuOnly = true,
  },
}

---@param only? string names between commas; by default, all that suit the device
---@param device string
---@return bench.Workload[]
local function choose(only, device)
  local chosen, named, names = {}, {}, {}
  for position, workload in ipairs(workloads) do
    named[workload.name], names[position] = workload, workload.name
    if not only and (device ~= "cpu" or not workload.gpuOnly) then table.insert(chosen, workload) end
  end
  for name in (only or ""):gmatch("[^,]+") do
    if not named[name] then cli.fail("no workload is called %s; there are %s", name, table.concat(names, ", ")) end
    table.insert(chosen, named[name])
  end
  return chosen
end

return { choose = choose, with = with }
