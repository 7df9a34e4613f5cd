-- This process's place among the ranks. Private to the library.

local native = require "oa.native"

local job = {}

-- Launchers set one of these: mpirun the first, and Slurm's srun the second. Without either, MPI is never loaded.
local LAUNCHER_VARIABLES = { "OMPI_COMM_WORLD_SIZE", "PMIX_RANK" }

-- These show that another launcher has started several processes, each with the least value that does: MPICH's, Intel
-- MPI's, MVAPICH's, Cray's, srun without PMIx, and torchrun. Open MPI cannot join those.
local FOREIGN_VARIABLES = {
  { "PMI_SIZE", 2 }, { "PMI_RANK", 1 }, { "PMI_ID", 0 }, { "MV2_COMM_WORLD_SIZE", 2 }, { "PALS_RANKID", 1 },
  { "SLURM_STEP_NUM_TASKS", 2 }, { "SLURM_PROCID", 1 }, { "WORLD_SIZE", 2 },
}

---@param name string
---@return string?
local function variable(name)
  return os and os.getenv(name)
end

---Each process of such a job would take itself for rank 0 of 1, train on all the data, and write the same files.
local function refuseForeignJob()
  local function check(name, least)
    if (tonumber(variable(name) or "") or -1) >= least then
      local message = "oa.dist: %s=%s makes this process one of several, but it cannot join them; "
        .. "start the job with Open MPI's mpirun, or with srun --mpi=pmix"
      native.raise(message:format(name, variable(name)))
    end
  end
  for _, entry in ipairs(FOREIGN_VARIABLES) do
    check(entry[1], entry[2])
  end
  -- A batch script has its job's number of tasks too, but is a single process.
  local isBatchScript = variable "SLURM_JOB_ID" and not variable "SLURM_STEP_ID"
  if not (isBatchScript or variable "SLURM_STEP_NUM_TASKS") then
    check("SLURM_NTASKS", 2)
  end
end

local rank, size

---Joins the job on first use.
---@return integer rank
---@return integer size
function job.place()
  if not rank then
    local launched = false
    for _, name in ipairs(LAUNCHER_VARIABLES) do
      launched = launched or variable(name) ~= nil
    end
    local own, count = 0, 1
    if launched then
      own, count = require("oa.native.dist").join()
    end
    if count == 1 and not variable "OMPI_COMM_WORLD_SIZE" then -- mpirun may start one rank in a larger allocation.
      refuseForeignJob()
    end
    rank, size = own, count
  end
  return rank, size
end

---Whether there are other ranks to exchange with. A replay would skip the exchange, so it is refused in a captured
---function, and for a lone process too, so that a script does not start to fail only under mpirun.
---@param caller string
---@return boolean
function job.hasPeers(caller)
  if native.isCapturing() then
    native.raise(caller .. ": ranks cannot communicate inside oa.capture; call it between two captured functions")
  end
  return select(2, job.place()) > 1
end

---Waits until every rank has come this far. Ranks that are about to do different things would hang or mix up their
---data, so they all raise instead.
---@param caller string
---@param detail? string what else the ranks must agree on
function job.meet(caller, detail)
  local intent = detail and caller .. " " .. detail or caller
  local other, theirs = require("oa.native.dist").announce(intent)
  if other then
    local deed = theirs == "" and "has ended" or "called " .. theirs
    native.raise(("%s: rank %d called %s, but rank %d %s"):format(caller, rank, intent, other, deed))
  end
end

return job
