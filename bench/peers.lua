-- What a user could pick instead of oa-lua. A peer runs the workloads whose programs have a twin in its package of
-- bench/peers/, and the fastest peer of each workload is the one that the table compares with.

---@class bench.Peer
---@field id string for --peers
---@field name string
---@field package string
---@field python string the flag of run.lua that names its interpreter
---@field compiles? boolean as torch.compile does: for minutes, and not a single op
---@field threads? integer
---@field gpu? boolean whether it runs on a GPU too
---@field optional? boolean it needs a C++ compiler, so the comparison goes on without it if it fails

---@type bench.Peer[]
return {
  { id = "pytorch", name = "PyTorch", package = "pytorch", python = "python", gpu = true },
  {
    id = "compiled",
    name = "torch.compile",
    package = "pytorch",
    python = "python",
    compiles = true,
    gpu = true,
    optional = true,
  },
  { id = "jax", name = "JAX", package = "jax", python = "peersPython" },
  { id = "onnx", name = "ONNX Runtime", package = "onnx", python = "peersPython" },
  { id = "onnx-1", name = "ONNX Runtime, 1 thread", package = "onnx", python = "peersPython", threads = 1 },
  { id = "rltools", name = "RLtools", package = "rltools", python = "peersPython", optional = true },
}
