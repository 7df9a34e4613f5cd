-- The GPUs that Mesa can pretend to have, and what its drivers call their statistics.

---@class compilers.Driver
---@field name string as in its manifest's name
---@field shim? string Mesa's stand-in for the kernel; ours serves Intel
---@field registers string
---@field occupancy? string
---@field instructions string
---@field spills string[] each must be 0

---@type compilers.Driver
local RADV = {
  name = "radeon",
  shim = "amdgpu",
  registers = "VGPRs",
  occupancy = "Subgroups per SIMD",
  instructions = "Instructions",
  spills = { "Spilled VGPRs", "Scratch size" },
}

---@type compilers.Driver
local NVK = {
  name = "nouveau",
  shim = "nouveau",
  registers = "Number of GPRs",
  occupancy = "Max warps/SM",
  instructions = "Instruction count",
  spills = { "Spills to memory", "SLM size" },
}

---@type compilers.Driver
local ANV = {
  name = "intel",
  registers = "Max live registers",
  instructions = "Instructions",
  spills = { "Spills", "Scratch Memory Size" },
}

---@class compilers.Gpu
---@field name string
---@field driver compilers.Driver
---@field environment string
---@field hasTensorCores? boolean
---@field switches? string more for OA_VULKAN_TEST

---@type compilers.Gpu[]
return {
  { name = "rdna2", driver = RADV, environment = "AMDGPU_GPU_ID=navi21" },
  { name = "rdna3", driver = RADV, environment = "AMDGPU_GPU_ID=navi31", hasTensorCores = true },
  -- The shim has two multiprocessors, and an RTX 3090 has 82.
  { name = "ampere", driver = NVK, environment = "NOUVEAU_CHIPSET=172", hasTensorCores = true, switches = "cores=82" },
  { name = "iris-xe", driver = ANV, environment = "OA_INTEL_DEVICE=9a49" },
  { name = "arc-b580", driver = ANV, environment = "OA_INTEL_DEVICE=e20b OA_INTEL_DISCRETE=1", hasTensorCores = true },
}
