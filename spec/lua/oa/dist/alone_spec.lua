local oa = require "oa"
local support = require "spec.support"

local dist, assertFails = oa.dist, support.assertFails

describe("oa.dist without mpirun", function()
  it("is rank 0 of 1, and changes nothing", function()
    assert.same({ 0, 1 }, { dist.rank(), dist.size() })
    local weights = oa.nn.parameter(oa.matrix { 1, 2 })
    weights:pow(2):sum():backward()
    dist.barrier()
    dist.averageGradients { weights }
    assert.same({ 2, 4 }, weights:grad():toTable())
    assert.same({ 1, 2 }, dist.broadcast(weights):toTable())
    assert.same({ 1, 2 }, dist.shard(weights):toTable())
    assert.equal(5, dist.allReduce(5, { op = "mean" }))
  end)

  it("loads the batches that oa.data.loader does", function()
    local function epochs(loader)
      oa.setRngSeed(3)
      local batches = {}
      for index = 1, 7 do batches[index] = loader:next():toTable() end
      return { batches, loader.epoch, #loader }
    end
    local set = { oa.arange(10) }
    local expected = epochs(oa.data.loader(set, 3, { shuffle = true, dropLast = true }))
    assert.same(expected, epochs(dist.loader(set, 3, { shuffle = true })))
  end)

  it("refuses what it would refuse under mpirun", function()
    assertFails(function() dist.broadcast(oa.ones { 1 }, { root = 1 }) end, "dist.broadcast", "[0, 1), got 1")
    assertFails(function() dist.broadcast { weight = oa.ones { 1 } } end, "expected a matrix, an array")
    assertFails(function() dist.averageGradients { 1 } end, "entry 1 must be a matrix")
    assertFails(function() dist.allReduce(1, { op = "average" }) end, '"mean"')
    assertFails(function() dist.allReduce(oa.arange(2), { op = "mean" }) end, "float", "i32")
    assertFails(function() dist.allReduce(oa.ones({ 1 }):requiresGrad(true)) end, "needs a gradient")
    assertFails(function() dist.shard(nil) end, "dist.shard", "got nil")
  end)

  it("refuses to communicate in a captured function, but shards there", function()
    local values = oa.ones { 2 }
    for _, name in ipairs { "barrier", "broadcast", "allReduce", "averageGradients" } do
      local argument = name ~= "barrier" and { values } or nil
      assertFails(oa.capture(function() dist[name](argument) end), "dist." .. name, "inside oa.capture")
    end
    assert.same({ 2, 2 }, oa.capture(function(x) return dist.shard(x) * 2 end)(values):toTable())
  end)

  it("refuses to be alone in a job that it cannot join", function()
    local function sizeUnder(variables)
      return (support.run(("%s %s -e 'print(require(\"oa\").dist.size())'"):format(variables, support.binary)))
    end
    for _, variables in ipairs {
      "PMI_SIZE=2 PMI_RANK=0", "PMI_RANK=1", "SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0",
      "SLURM_PROCID=3", "SLURM_NTASKS=2 SLURM_PROCID=0", "WORLD_SIZE=2 RANK=0",
    } do
      assert.matches(variables:match "^%S+" .. " makes this process one of several.*mpirun", sizeUnder(variables))
    end
    assert.equal("1\n", sizeUnder "PMI_SIZE=1 PMI_RANK=0")
    assert.equal("1\n", sizeUnder "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0") -- a batch script
  end)

  it("refuses an argument too many, and the sum of a mask", function()
    local ones = oa.ones { 2 }
    assertFails(function() dist.rank(0) end, "dist.rank", "no argument")
    assertFails(function() dist.averageGradients({ ones }, { op = "sum" }) end, "dist.averageGradients", "argument 2")
    assertFails(function() dist.allReduce(ones, nil, 0) end, "dist.allReduce", "argument 3")
    assertFails(function() dist.loader({ ones }, 1):next(2) end, "loader:next")
    assertFails(function() dist.allReduce(ones:gt(0)) end, "bool", '"i32"')
  end)

  it("never loads MPI", function()
    local maps = support.runLua 'require("oa").dist.allReduce(1); print(io.open("/proc/self/maps"):read "a")'
    assert.matches("libc", maps)
    assert.not_matches("libmpi", maps)
  end)

  describe("and without its library", function()
    local folder, binary
    setup(function()
      folder = support.temporaryFolder()
      binary = folder .. "/oa-lua"
      support.run(("cp %s %s"):format(support.binary, binary))
    end)

    it("runs the example, which keeps an existing file", function()
      local command = ("%s examples/train_distributed.lua --steps 20 --out %s/run"):format(binary, folder)
      assert.matches("step 20: loss 0%.%d+", (support.run(command)))
      assert.matches("run exists; add %-%-resume", (support.run(command)))
      assert.matches("trained with %-%-seed 1337", (support.run(command .. " --resume --seed 2")))
    end)

    local isInstalled = support.runLua 'io.write(tostring(package.loadlib("liboa-lua-mpi.so", "*")))' == "true"
    local unlessInstalled = isInstalled and pending or it
    unlessInstalled("refuses to be one rank of a job, rather than train alone", function()
      local output = support.run(("OMPI_COMM_WORLD_SIZE=2 %s examples/train_distributed.lua"):format(binary))
      assert.matches("^[^\n]*liboa%-lua%-mpi.so is not installed; build it with `make mpi`\n$", output)
    end)
  end)
end)
