-- This process's place among the ranks. Private to the library.

local native = require "oa.native"

local job = {}

-- Launchers set one of these: mpirun the first, and Slurm's srun the second. Without either, MPI is never loaded.
local LAUNCHER_VARIABLES = { "OMPI_COMM_WORLD_SIZE", "PMIX_RANK" }

local rank, size

---Joins the job on first use.
---@return integer rank
---@return integer size
function job.place()
  if not rank then
    local launched = false
    for _, name in ipairs(LAUNCHER_VARIABLES) do
      launched = launched or os and os.getenv(name) ~= nil
    end
    if launched then
      rank, size = require("oa.native.dist").join()
    else
      rank, size = 0, 1
    end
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
