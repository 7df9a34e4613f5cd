local busted = require "busted"
local mpi = require "spec.lua.oa.dist.support"
local oa = require "oa"
local support = require "spec.support"
local vulkan = require "spec.gpu.support"

local function assertChecksPass(device, overTcp)
  local command = ("%s %s spec/lua/oa/dist/ranks.lua %s"):format(mpi.launcher(3, overTcp), support.binary, device)
  local output, ok = support.run(command)
  assert.is_true(ok, output)
  assert.equal(3, select(2, output:gsub("rank %d passed", "")))
end

-- Takes the results of `support.run`.
local function assertJobFails(message, output, ok, status)
  assert.is_false(ok, output)
  assert.not_equal(mpi.TIMED_OUT, status)
  assert.matches(message, output, 1, true)
end

mpi.describe(busted, "a job of several ranks", function()
  it("exchanges, averages and shards on the CPU", function() assertChecksPass "cpu" end)

  it("does the same over TCP, as between hosts", function() assertChecksPass("cpu", true) end)

  vulkan.describe(busted, "on Vulkan", function()
    it("does the same", function() assertChecksPass "vulkan" end)
  end)

  it("ends with the message of a rank that fails while the others wait for it", function()
    assertJobFails("out of cheese", mpi.runLua(2, 'dist.barrier(); assert(rank == 0, "out of cheese"); dist.barrier()'))
  end)

  it("ends when a rank is killed", function()
    assertJobFails("signal 9", mpi.runLua(2, 'if rank == 1 then os.execute "kill -KILL $PPID" end; dist.barrier()'))
  end)

  it("ends, and says why, when a rank finishes early", function()
    assertJobFails("but rank 1 has ended", mpi.runLua(2, "if rank == 0 then dist.allReduce(1) end"))
  end)
end)

mpi.describe(busted, "examples/train_distributed.lua", function()
  local folder
  before_each(function() folder = support.temporaryFolder() end)

  -- Each rank says when it saves, and leaves its last weights in a file of its own.
  local WATCH = [[
    local oa = require "oa"
    local average, save = oa.dist.averageGradients, oa.saveCheckpoint
    function oa.saveCheckpoint(...)
      print("saved by rank " .. oa.dist.rank())
      save(...)
    end
    function oa.dist.averageGradients(model)
      average(model)
      oa.save(%q .. oa.dist.rank(), model:stateDict())
    end
  ]]

  local function train(ranks, flags, prelude)
    local arguments = ("-e %s examples/train_distributed.lua %s"):format(support.quote(prelude or " "), flags)
    local output, ok = support.run(("%s %s %s"):format(ranks and mpi.launcher(ranks) or "", support.binary, arguments))
    assert.is_true(ok, output)
    return output
  end

  local function lossesIn(output)
    local losses = {}
    for loss in output:gmatch "step %d+: loss ([%d.]+)" do losses[#losses + 1] = tonumber(loss) end
    return losses
  end

  it("gives the losses of one process, with equal weights on the ranks, of which one saves", function()
    local flags = "--steps 20 --log-every 1"
    local alone = lossesIn(train(nil, flags))
    local output = train(2, ("%s --out %s/run"):format(flags, folder), WATCH:format(folder .. "/weights"))
    assert.equal(20, #alone)
    assert.is_true(alone[20] < alone[1] - 0.05)
    support.assertClose(alone, lossesIn(output), 1e-5)
    assert.is_true(support.readFile(folder .. "/weights0") == support.readFile(folder .. "/weights1"))
    assert.matches("saved by rank 0", output)
    assert.not_matches("saved by rank 1", output)
  end)

  it("resumes bit for bit across an epoch's end, and within rounding on another number of ranks", function()
    local function flags(steps, name) return ("--steps %d --out %s/%s"):format(steps, folder, name) end
    train(2, flags(30, "straight"))
    train(2, flags(12, "resumed"))
    support.writeFile(folder .. "/alone", support.readFile(folder .. "/resumed"))
    assert.equal(2, #lossesIn(train(2, flags(30, "resumed --resume"))))
    assert.is_true(support.readFile(folder .. "/straight") == support.readFile(folder .. "/resumed"))
    train(nil, flags(30, "alone --resume"))
    support.assertClose(oa.loadCheckpoint(folder .. "/straight").losses, oa.loadCheckpoint(folder .. "/alone").losses)
  end)

  it("ends when rank 0 cannot save", function()
    local flags = ("--steps 20 --save-every 2 --out %s/absent/run"):format(folder)
    assertJobFails("absent/run", mpi.run(2, "examples/train_distributed.lua " .. flags))
  end)
end)
