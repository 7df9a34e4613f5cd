-- What the conformance cases of docs/reference/ops/routing.md do not reach.
local oa = require "oa"
local support = require "spec.support"
local assertClose, assertFails = support.assertClose, support.assertFails

local function integers(values) return oa.matrix(values, "i32") end

local function assertRefused(fn, ...)
  assertFails(function()
    fn()
    oa.sync()
  end, ...)
end

for _, device in ipairs(oa.devices()) do
  describe("routing on " .. device.name, function()
    before_each(function()
      oa.setDevice(device.name)
      oa.setRngSeed(1)
    end)
    after_each(function() oa.setDevice "cpu" end)

    it("takes no rows, and gives the weights zero gradients", function()
      local x, weight = oa.zeros({ 0, 3 }):requiresGrad(true), oa.ones({ 2, 1, 3 }):requiresGrad(true)
      local plan = oa.moeExpertPlan(oa.zeros({ 0, 2 }, "i32"), 2)
      local results = oa.groupedGemmM(oa.moeGather(x, plan.packedToken, plan.inverse), weight, plan.offsets)
      oa.sum(oa.moeCombine(results, oa.zeros { 0, 2 }, plan.inverse, plan.packedSlot)):backward()
      assert.same({ 0, 0, 0 }, plan.offsets:toTable())
      assertClose(oa.zeros { 2, 1, 3 }, weight:grad())
      assert.same({ 0, 1, 1 }, oa.compactRows(x, oa.zeros { 0 }).dispatchArgs:toTable())
      assert.same({ 0, 3 }, oa.vqAssign(x, oa.ones { 2, 3 }).zq:shape())
    end)

    it("sorts many slots among more experts than slots", function()
      local chosen = (oa.rand { 1500, 2 } ^ 4 * 5000):cast "i32"
      local plan, sorted = oa.moeExpertPlan(chosen, 5000), oa.sort(chosen:to("cpu"):reshape { -1 })
      assert.same(sorted.indices:toTable(), plan.packedSlot:toTable())
      assert.same(sorted.values:toTable(), plan.packedExpert:toTable())
      assert.equal(3000, plan.offsets:at(5000))
    end)

    it("sums the gradients of a very tall group", function()
      local dy, offsets = oa.ones { 70001, 2 }, integers { 0, 1, 70001 }
      assert.same({ { 1, 1 }, { 70000, 70000 } }, oa.groupedLinearMBiasBwd(dy, offsets, 2):toTable())
    end)

    it("keeps groups apart that meet inside a vector", function()
      local column, offsets = oa.arange(8):cast("f32"):unsqueeze(1), integers { 0, 3, 8 }
      local gradients = oa.groupedLinearMBwd(column, column, oa.ones { 2, 1, 1 }, offsets)
      assertClose({ { { 3 }, { 25 } }, { { { 5 } }, { { 135 } } } }, { gradients.dBias, gradients.dWeight })
    end)

    it("adds the bias once to a deep product", function()
      local y = oa.groupedLinearM(oa.ones { 3, 1001 }, oa.ones { 1, 1, 1001 }, oa.ones { 1, 1 }, integers { 0, 3 })
      assertClose(oa.full({ 3, 1 }, 1002), y, 0)
    end)

    it("checks the maps that only the gradient reads", function()
      local x, good, bad = oa.ones { 2, 3 }, integers { 0, 1 }, integers { 0, 7 }
      assertRefused(function() oa.moeGather(x, good, bad) end, "moeGather", "7", "[0, 2)")
      assertRefused(function() oa.moeCombine(x, oa.ones { 2, 1 }, good, bad) end, "moeCombine", "7", "[0, 2)")
    end)

    it("says what is wrong with a plan or with offsets", function()
      local x, weight = oa.ones { 3, 2 }, oa.ones { 3, 1, 2 }
      assertRefused(function() oa.scatterRows(x, x, {}) end, "scatterRows", "rowMap must be an integer matrix")
      assertRefused(function() oa.groupedGemmM(x, weight, integers { 0, 2, 1, 3 }) end, "offsets", "1 after 2")
      assertRefused(function() oa.groupedGemmM(x, weight, integers { 0, 1, 2, 2 }) end, "offsets", "from 0 to 3")
      assertRefused(function() oa.groupedGemmM(x, oa.ones { 0, 1, 2 }, integers { 0 }) end, "offsets", "from 0 to 3")
    end)

    it("tells apart codes that lie close together, far from the origin", function()
      local codebook = oa.matrix { { 4096, 4096 }, { 4096.25, 4096 }, { 0 / 0, 0 }, { 4096, 4096.25 } }
      local vectors = oa.matrix { { 4096.0625, 4096.1875 }, { 4096.1875, 4096 }, { 4096.0625, 4096 } }
      assert.same({ 3, 1, 0 }, oa.vqAssign(vectors, codebook).idx:toTable())
    end)

    describe("vqEmaUpdate", function()
      local vectors, sums, sizes, codebook
      before_each(function()
        vectors, sums, sizes, codebook = oa.randN { 7, 2 }, oa.ones { 5, 2 }, oa.ones { 5 }, oa.ones { 5, 2 }
      end)
      local function reviveAll(ids, seed)
        oa.vqEmaUpdate(vectors, ids, sums, sizes, codebook, 0.5, 1e-5, 100, seed, false)
      end

      it("reads a seed in a matrix as its 32 bits", function()
        reviveAll(oa.zeros({ 7 }, "i32"), integers { -2 })
        for k = 0, 4 do assertClose(vectors[(k - 2) * 2654435761 % (1 << 32) % 7], codebook[k], 0) end
      end)

      it("changes nothing when an index is bad", function()
        assertRefused(function() reviveAll(integers { 0, 1, 2, 3, 4, 5, 0 }, 0) end, "vqEmaUpdate", "5", "[0, 5)")
        assertClose({ oa.ones { 5, 2 }, oa.ones { 5 }, oa.ones { 5, 2 } }, { sums, sizes, codebook }, 0)
      end)

      it("refuses a gradient only of what it writes", function()
        codebook:requiresGrad(true)
        assertRefused(function() reviveAll(oa.zeros({ 7 }, "i32"), 0) end, "vqEmaUpdate", "needs a gradient")
        assertClose(oa.ones { 5, 2 }, sums, 0)
        codebook:requiresGrad(false)
        vectors:requiresGrad(true)
        reviveAll(oa.zeros({ 7 }, "i32"), 0)
        assertClose(vectors[0], codebook[0], 0)
      end)
    end)

    it("lets the selection, but not the routing bias, need a gradient", function()
      local selection, bias = oa.matrix({ { 1, 0 } }):requiresGrad(true), oa.zeros({ 2 }, "bf16")
      oa.moeRoutingBiasUpdate(selection, bias, 1, 0.5)
      assert.same({ -0.5, 0.5 }, bias:toTable())
      bias:requiresGrad(true)
      assertRefused(function() oa.moeRoutingBiasUpdate(selection, bias, 1, 0.5) end, "needs a gradient")
    end)
  end)
end

describe("grouped products", function()
  it("give the same bits on any number of threads", function()
    local x, weight, dy = oa.randN { 400, 130 }, oa.randN { 4, 200, 130 }, oa.randN { 400, 200 }
    local offsets, threads = integers { 0, 97, 97, 99, 400 }, oa.threads()
    finally(function() oa.setThreads(threads) end)
    local function resultsOn(count)
      oa.setThreads(count)
      local gradients = oa.groupedLinearMBwd(dy, x, weight, offsets)
      local parts = { oa.groupedGemmM(x, weight, offsets), gradients.dInput, gradients.dWeight, gradients.dBias }
      for index, part in ipairs(parts) do parts[index] = part:copyToHost() end
      return table.concat(parts)
    end
    assert.is_true(resultsOn(1) == resultsOn(7))
  end)
end)
