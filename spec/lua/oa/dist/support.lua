-- Runs jobs of several ranks, on this machine only.
local support = require "spec.support"

local mpi = {}

-- Every socket is on the loopback interface, and no other host can be reached.
-- The rest lets any user run more ranks than there are cores, and ends a failed job at once.
local LAUNCHER = table.concat({
  "OA_THREADS=1 timeout 60 mpirun --allow-run-as-root --oversubscribe --bind-to none",
  "--mca plm isolated --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo --mca pml ob1 --mca osc sm",
  "--mca btl_vader_single_copy_mechanism none --mca mpi_yield_when_idle 1 --mca odls_base_sigkill_timeout 0",
}, " ")
mpi.TIMED_OUT = 124

local isBuilt = select(2, support.run(('test -e "$(dirname %s)/liboa-lua-mpi.so"'):format(support.binary)))

---Like `describe`, but pending until `make mpi` has been run.
function mpi.describe(busted, name, body)
  if isBuilt then busted.describe(name, body) else busted.pending(name .. " (`make test-mpi` runs it)") end
end

---The words that go in front of a command to run it on some ranks, which talk through shared memory or else TCP.
function mpi.launcher(ranks, overTcp)
  return ("%s --mca btl self,%s -np %d"):format(LAUNCHER, overTcp and "tcp" or "vader", ranks)
end

---Runs the binary on some ranks, with results as those of `support.run`.
function mpi.run(ranks, arguments)
  return support.run(("%s %s %s"):format(mpi.launcher(ranks), support.binary, arguments))
end

---The same for Lua code that starts with `oa`, `dist` and `rank` defined.
function mpi.runLua(ranks, code)
  local start = 'local oa = require "oa"; local dist = oa.dist; local rank = dist.rank(); '
  return mpi.run(ranks, "-e " .. support.quote(start .. code))
end

return mpi
