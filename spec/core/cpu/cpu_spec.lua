local oa = require "oa"
local instructionSets = require "spec.core.cpu.instruction_sets"
local support = require "spec.core.support"

local run, runLua = instructionSets.run, instructionSets.runLua

local function outcomesWith(set, threads)
  local path = support.temporaryFolder() .. "/outcomes.safetensors"
  runLua(set, ("oa.setThreads(%d) oa.save(%q, require 'spec.core.cpu.workloads'())"):format(threads, path))
  return oa.load(path)
end

instructionSets.describeEach("the kernels", function(set)
  local single
  setup(function() single = outcomesWith(set, 1) end)

  it("give the same bits on 1, 2 and 3 threads", function()
    for threads = 2, 3 do
      for name, m in pairs((outcomesWith(set, threads))) do
        assert(m:copyToHost() == single[name]:copyToHost(), ("%s differs on %d threads"):format(name, threads))
      end
    end
  end)

  it("agree with the default ones at large odd sizes", function()
    for name, m in pairs(oa.scope(require "spec.core.cpu.workloads")) do
      local expected, actual = m:cast("f64"), single[name]:cast("f64")
      local spacing = name:find("halves") and 2 ^ -7 or 1e-5
      assert((actual - expected):abs():max():scalar() <= spacing * (1 + expected:abs():max():scalar()), name)
    end
  end)

  it("pass the conformance cases", function()
    assert.matches(" 0 failed", run(set, "spec/conformance/run.lua --mode plain spec/conformance/cases/*.lua"))
  end)

  it("compute the elementary functions to a few units in the last place", function()
    assert.equal("", runLua(set, "require 'spec.core.cpu.accuracy'()"))
  end)

  it("encode the blocks of the gguf package", function()
    assert.equal("true\ntrue\n", runLua(set, [[
      local reference = oa.load "spec/fixtures/quantized.safetensors"
      for _, format in ipairs { "q8", "q4" } do
        local blocks = require "oa.native".quantizedBlocks(reference.values:quantize(format))
        print(blocks:copyToHost() == reference[format]:copyToHost())
      end]]))
  end)
end)

support.onEveryDevice("arithmetic", function(device)
  it("sums 2^25 ones exactly", function()
    assert.equal(2 ^ 25, oa.scope(function() return oa.ones { 1 << 25 }:sum():scalar() end))
  end)

  it("accumulates halves in f32", function()
    for _, dtype in ipairs { "f16", "bf16" } do
      local ones, first = oa.ones({ 4096, 2 }, dtype), oa.zeros({ 4096, 2 }, "i32")
      assert.same({ 8192, 4096, 4096, 4096, 4096 }, {
        ones:sum():scalar(),
        ones:reduceSum(0):at(1),
        ones:cumsum(0):at(-1, 1),
        ones:transpose():matmul(ones):at(1, 0),
        oa.scatterAlong(oa.zeros({ 1, 2 }, dtype), first, ones, 0, "add"):at(0, 1),
      })
    end
  end)

  it("keeps activations and their gradients right far from 0", function()
    local functions = { oa.sigmoid, oa.tanh, oa.softplus, oa.silu, oa.gelu, oa.mish, oa.nn.GELU(), oa.logSoftmax }
    for _, f in ipairs(functions) do
      local x = support.leaf { -1e4, -90, -13.3, 13.3, 90, 1e4 }
      local exact = x:detach():to("cpu"):cast("f64"):requiresGrad(true)
      support.assertClose(f(exact), f(x))
      f(x):sum():backward()
      f(exact):sum():backward()
      support.assertClose(exact:grad(), x:grad())
      assert.equal(device, x:grad():device())
    end
  end)
end)
