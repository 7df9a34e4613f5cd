-- The public calls that are neither ops nor methods of a matrix, with each argument wrong and each allocation failing.
local oa = require "oa"
local leaks = require "spec.leaks"
local support = require "spec.support"

local folder = support.temporaryFolder()
local m, image = oa.ones { 2 }, oa.zeros({ 2, 2, 3 }, "u8")
oa.save(folder .. "/m.safetensors", { m = m })
oa.data.saveTokens(folder .. "/ids.npy", { 1, 2, 3 })
oa.saveCheckpoint(folder .. "/run.safetensors", { m = m })
local ids, tokens = oa.arange(4), oa.data.tokens(folder .. "/ids.npy")

local CALLS = {
  save = { oa.save, folder .. "/out.safetensors", { m = m }, { key = "value" } },
  load = { oa.load, folder .. "/m.safetensors", { mmap = true } },
  serialize = { oa.serialize, { m = m }, { key = "value" } },
  ["deserialize of .npy"] = { oa.deserialize, oa.serialize(m) },
  ["deserialize of GGUF"] = { oa.deserialize, support.readFile "spec/fixtures/python.gguf" },
  map = { oa.map, math.max, m, m },
  setMatmulPrecision = { oa.setMatmulPrecision, "f32" },
  profile = { oa.profile, oa.neg, m },
  ["m:read"] = { m.read, m, {} },
  ["data.text"] = { oa.data.text, { bytes = "\xe9" }, { encoding = "LATIN1" } },
  ["data.csv"] = { oa.data.csv, { bytes = "x,y\n1,2" }, { dtype = "f64" } },
  ["data.idx"] = { oa.data.idx, { bytes = "\0\0\8\1\0\0\0\1\7" } },
  ["data.image"] = { oa.data.image, { bytes = oa.data.encodePng(image) } },
  ["data.encodePng"] = { oa.data.encodePng, image },
  ["data.savePng"] = { oa.data.savePng, folder .. "/out.png", image },
  ["data.saveTokens"] = { oa.data.saveTokens, folder .. "/out.npy", { 1, 2 }, { dtype = "u16" } },
  ["data.checksum"] = { oa.data.checksum, m },
  ["data.tokens"] = { function(...) oa.data.tokens(...).bytes:free() end, folder .. "/ids.npy", { offset = 0 } },
  ["tokens:read"] = { function(...) tokens:read(...) end, 1, 2 },
  ["data.randomWindows of a file"] = { oa.data.randomWindows, tokens, 2, 1 },
  ["data.randomWindows"] = { oa.data.randomWindows, ids, 2, 1 },
  ["data.windows"] = { function(...) oa.data.windows(...)() end, tokens, 1, 2 },
  saveCheckpoint = { oa.saveCheckpoint, folder .. "/out.safetensors", { m = m:flip() } },
  serializeCheckpoint = { oa.serializeCheckpoint, { m = m:flip() } },
  loadCheckpoint = { oa.loadCheckpoint, folder .. "/run.safetensors", {} },
  ["dist.broadcast"] = { oa.dist.broadcast, m, { root = 0 } },
  ["dist.allReduce"] = { oa.dist.allReduce, m, { op = "mean" } },
  ["dist.averageGradients"] = { oa.dist.averageGradients, m },
  ["dist.shard"] = { oa.dist.shard, m, ids },
}

local countDescriptors = support.countDescriptors

for name, call in pairs(CALLS) do
  describe(name, function()
    local function callWith(arguments) call[1](table.unpack(arguments, 2, #call)) end

    it("refuses each wrong argument, and leaks nothing", function()
      local descriptors, released = countDescriptors(), oa.ones { 1 }
      released:free()
      support.eachWrongArgument(call, { released, io.stdout, (coroutine.running()) }, function(changed)
        leaks.leavingNothing(function()
          support.assertFails(function() callWith(changed) end, "bindings_spec.lua:")
        end)
      end)
      assert.equal(descriptors, countDescriptors())
    end)

    it("raises and leaks nothing, whichever allocation fails", function()
      local descriptors = countDescriptors()
      leaks.failEachAllocation(function() return call end, callWith)
      assert.equal(descriptors, countDescriptors())
    end)
  end)
end
