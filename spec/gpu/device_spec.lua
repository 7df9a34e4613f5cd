local oa = require "oa"
local support = require "spec.support"
local vulkan = require "spec.gpu.support"

local function assertHas(output, ...)
  for _, part in ipairs { ... } do assert(output:find(part, 1, true), ("no '%s' in:\n%s"):format(part, output)) end
  assert(not output:find "VUID", output)
end

local function agreement(switches, groups) return vulkan.run(switches, "spec/gpu/agreement.lua " .. groups) end

vulkan.describe(require "busted", "Vulkan", function()
  describe("results", function()
    it("are right for rows around the subgroup sizes, with subgroup code on and off", function()
      assert.equal("60 compared\n", agreement("reverse", "rows"))
      assert.equal("60 compared\n", agreement("reverse,no-subgroups", "rows"))
    end)

    it("are right with few workgroups per dispatch and little work per submission", function()
      assert.equal("60 compared\n", agreement("reverse,groups=2,work=100000", "rows"))
    end)

    it("keep the digits of uniform draws near 0 in an interval around it", function()
      local code = [[
        local drawn = oa.philoxUniform(oa.zeros { 10000 }, -2, 3.5, 7):to "cpu"
        local exact = oa.philoxUniform(oa.zeros { 10000 }, 0, 1, 7):to("cpu"):cast "f64" * 5.5 - 2
        print((drawn / exact - 1):abs():reduceMax():scalar() < 2 ^ -23)]]
      assert.equal("true\n", vulkan.runLua("", code))
    end)

    it("are right for axes longer than a shader may loop", function()
      assert.equal("6 compared\n", agreement("reverse", "long"))
    end)

    it("agree with the CPU at the extremes of activations", function()
      assert.equal("15 compared\n", agreement("reverse", "activations"))
    end)

    it("sum halves in f32, and 2^25 ones exactly", function()
      assert.equal(4096, oa.ones({ 4096 }, "bf16"):to("vulkan"):sum():scalar())
      assert.equal(2 ^ 25, oa.ones({ 1 }):to("vulkan"):expand({ 1 << 25 }):sum():scalar())
    end)
  end)

  describe("barriers", function()
    -- The scopes make later matrices reuse the memory of earlier ones.
    local CHAIN = [[
      local x = oa.ones { 64 }
      for _ = 1, 5 do x = oa.scope(function() return (x + 1) * 2 - x end) end
      print(x:sum():scalar())]]

    it("order what depends on earlier writes and on recycled memory", function()
      assert.equal("704.0\n", vulkan.runLua("reverse", CHAIN))
    end)

    it("are missed by the reversed phases when they are left out", function()
      assert.is_nil(vulkan.runLua("reverse,no-barriers", CHAIN):find("704.0", 1, true))
    end)
  end)

  describe("submissions", function()
    it("hold many ops", function()
      local code = "local x = oa.ones { 4 } for _ = 1, 99 do x = x + 1 end print(x:at(0))"
      assert.equal("100.0\n", vulkan.runLua("staged,lose=4", code))
    end)

    it("hold only a part of a long kernel", function()
      local code = "local x = oa.ones { 256, 256 } print(pcall(oa.scalar, x:matmul(x):max()))"
      assertHas(vulkan.runLua("staged,lose=8", code), "true\t256.0")
      assertHas(vulkan.runLua("staged,lose=8,work=500000", "print(pcall(function() " .. code .. " end))"), "was lost")
    end)

    it("end on Ctrl-C inside a long kernel", function()
      local minutesOfWork = support.quote [[
        local a = require "oa".ones { 1 }:to "vulkan":expand { 4096, 4096 }
        local signaller <close> = io.popen "sleep 0.2; kill -INT $PPID"
        a:matmul(a)]]
      local command = "OA_VULKAN_TEST=work=1000000 timeout 60 %s -e %s"
      assertHas(support.run(command:format(support.binary, minutesOfWork)), "oa-lua: interrupted")
    end)
  end)

  describe("kernels of several passes", function()
    local function passes(switches, mode) return vulkan.run(switches, "spec/gpu/passes.lua " .. mode) end

    it("raise and leak nothing, whichever allocation fails", function()
      assert.equal("9 right, 0 refused\n", passes("reverse", "failing"))
    end)

    it("are right or name the limit when an allocation must be tiny", function()
      assert.matches("^[1-8] right, [1-8] refused\n$", passes("reverse,groups=2,allocation=8192", "limited"))
    end)
  end)

  describe("errors", function()
    it("refuse f64 and i64, and say to cast", function()
      support.assertFails(function() oa.ones({ 2 }, "f64"):to("vulkan") end, "to:", "no f64", "cast to f32")
      support.assertFails(function() oa.ones({ 2 }):to("vulkan"):cast("i64") end, "cast:", "no i64", "cast to i32")
    end)

    it("refuse operands on two devices", function()
      support.assertFails(function() return oa.ones({ 2 }):to("vulkan") + oa.ones { 2 } end, "add:", "vulkan:", "cpu")
    end)

    it("name a device that does not exist", function()
      support.assertFails(function() oa.setDevice "vulkan:99" end, "no device vulkan:99")
    end)

    it("report a bad label or index once, at the next wait, and go on working", function()
      local logits, labels = oa.zeros({ 3000, 5 }):to("vulkan"), oa.zeros({ 3000 }, "i32")
      labels[2999] = 7
      labels = labels:to("vulkan")
      local loss = oa.crossEntropy(logits, labels)
      support.assertFails(function() loss:scalar() end, "crossEntropy", "label 7", "[0, 5)")
      oa.sync()
      oa.gather(logits[{ { 0, 6 } }], labels)
      support.assertFails(oa.sync, "gather", "index 7", "[0, 6)")
      assert.equal(15000, (logits + 1):sum():scalar())
    end)

    it("name the limit on one allocation", function()
      local code = "print(pcall(oa.ones, { 1 << 20 })) print(oa.ones({ 1000 }):sum():scalar())"
      assertHas(vulkan.runLua("allocation=65536", code), "ones:", "4194304", "limit", "65536", "\n1000.0\n")
    end)

    it("treat running out of memory as any other, after collecting garbage", function()
      local output = vulkan.runLua("memory=8000000", [[
        local kept = oa.ones { 1 << 18 }
        print(pcall(oa.ones, { 1 << 22 }))
        for i = 1, 20 do oa.ones { (1 << 19) + i * 30000 } end
        print(kept:sum():scalar())]])
      assertHas(output, "ones: out of memory", "vulkan:", "\n262144.0\n")
    end)

    it("raise after a lost device, and leave the CPU usable", function()
      local output = vulkan.runLua("staged,lose=2", [[
        local x = oa.ones { 4 }
        print(x:sum():scalar())
        for _, fn in ipairs { function() return (x + 1):at(0) end, function() return x + 1 end } do print(pcall(fn)) end
        oa.setDevice "cpu"
        print(oa.ones({ 5 }):sum():scalar())]])
      assertHas(output, "4.0\n", "at: the Vulkan device was lost", "add: the Vulkan device was lost", "\n5.0\n")
    end)

    it("raise wherever the device is lost: in an upload, a sliced replay or a download", function()
      local code = [[
        local stage
        local _, message = pcall(function()
          stage = "upload"
          local x = oa.arange(600000)
          oa.sync()
          stage = "replay"
          local step = oa.capture(function(m) return m[{ { 0, 4 } }] + 1 end)
          step:start(x)
          repeat until step:resume(1)
          stage = "download"
          x:to "cpu"
        end)
        oa.setDevice "cpu"
        print(stage, message, oa.ones({ 5 }):sum():scalar())]]
      for submission, stage in pairs { [2] = "upload", [4] = "replay", [5] = "download" } do
        assertHas(vulkan.runLua("staged,lose=" .. submission, code), stage .. "\t", "device was lost", "\t5.0\n")
      end
    end)
  end)

  describe("memory", function()
    for _, mode in ipairs { "incremental", "generational" } do
      it("stays small for 10,000 dropped matrices of 4 MB, in " .. mode .. " mode", function()
        local code = "collectgarbage %q for _ = 1, 1e4 do oa.empty { 1 << 20 } end print(oa.memory().peak < 256e6)"
        assert.equal("true\n", vulkan.runLua("reverse", code:format(mode)))
      end)
    end

    it("is all returned at the end, also that of a matrix which Lua will not finalize", function()
      local code = "last = setmetatable({}, { __gc = function() print(oa.ones({ 3 }):sum():scalar()) end })"
      assert.equal("3.0\n", vulkan.runLua("", code))
    end)

    it("moves matrices larger than the staging buffers both ways, staged or not", function()
      local code = [[
        oa.setDevice "cpu"
        local x = oa.arange(5000001)
        print(x:copyToHost() == x:to("vulkan"):copyToHost())]]
      assert.equal("true\n", vulkan.runLua("", code))
      assert.equal("true\n", vulkan.runLua("staged", code))
    end)

    it("is written by the host only after the work that was queued before", function()
      local code = [[
        local x = oa.ones { 4 }
        oa.sync()
        local before = x + 1
        x:write { 5, 5, 5, 5 }
        print(before:at(0), x:at(0))]]
      assert.equal("2.0\t5.0\n", vulkan.runLua("reverse", code))
    end)
  end)

  describe("devices", function()
    it("without 8-bit storage load and store each byte of a word apart", function()
      local code = [[
        local bytes = (oa.arange(11) * 25):cast "u8"
        bytes[{ { 1, 3 } }] = 7
        print(table.concat(bytes:toTable(), " "), bytes:gt(100):sum():scalar())]]
      assert.equal("0 7 7 75 100 125 150 175 200 225 250\t6\n", vulkan.runLua("reverse,no-bytes", code))
    end)

    it("are listed when the loader knows their driver as a portability driver, as it knows MoltenVK", function()
      local manifest = support.temporaryFolder() .. "/portable.json"
      support.writeFile(manifest, [[{ "file_format_version": "1.0.1", "ICD":
        { "library_path": "libvulkan_lvp.so", "api_version": "1.3.0", "is_portability_driver": true } }]])
      assertHas(support.run(("VK_DRIVER_FILES=%s %s --devices"):format(manifest, support.binary)), "vulkan:0")
    end)

    it("are described, with each pipeline once, in the file of OA_VULKAN_REPORT", function()
      local path = support.temporaryFolder() .. "/report.txt"
      local code = support.quote 'local x = require "oa".ones { 4 }:to "vulkan" for _ = 1, 2 do x:softmax(0) end'
      support.run(("OA_VULKAN_REPORT=%s %s -e %s"):format(path, support.binary, code))
      assert.matches("^device\tname=[^\n]*\tcores=%d+[^\n]*\npipeline\tshader=rows/softmax\top=softmax[^\n]*\n$",
        support.readFile(path))
      assertHas(support.run(("OA_VULKAN_REPORT=%s/no %s -e %s"):format(path, support.binary, code)), "cannot write")
    end)
  end)

  describe("launches that share a dispatch", function()
    it("give what they give alone, three at a time", function()
      local code = [[
        local x, weights, alone = oa.randN { 1, 64 }, {}, {}
        for i, rows in ipairs { 37, 5, 70, 9, 11 } do
          weights[i] = oa.randN { rows, 64 }
          alone[i] = oa.matMulNt(x, weights[i]):copyToHost()
        end
        local report, products = oa.profile(function()
          local products = {}
          for i, weight in ipairs(weights) do products[i] = oa.matMulNt(x, weight) end
          return products
        end)
        for i, product in ipairs(products) do assert(product:copyToHost() == alone[i]) end
        print(report[1].calls, report.dispatches)]]
      assert.equal("5\t2\n", vulkan.runLua("reverse", code))
    end)
  end)

  describe("oa.profile", function()
    it("times launches over several submissions without waiting for each, and recovers from an error", function()
      local code = [[
        local x = oa.ones { 4 }
        local function add(times) for _ = 1, times do x = x + 1 end end
        pcall(oa.profile, function() x:exp() add(3) error "stop" end)
        local report = oa.profile(add, 100)
        print(#report, report.dispatches, report[1].seconds > 0, report[1].seconds <= report.seconds, x:at(0))]]
      assert.equal("1\t100\ttrue\ttrue\t104.0\n", vulkan.runLua("lose=9", code))
    end)
  end)

  describe("when it is missing", function()
    local PROBE = [[
      local oa = require "oa"
      print(#oa.devices(), oa.ones({ 3 }):sum():scalar(), pcall(oa.setDevice, "vulkan"))]]

    local function probe(environment)
      return (support.run(("%s %s -e %s"):format(environment, support.binary, support.quote(PROBE))))
    end

    it("says that there is no loader", function()
      local folder = support.temporaryFolder()
      for _, name in ipairs { "libvulkan.so", "libvulkan.so.1" } do support.writeFile(folder .. "/" .. name, "") end
      assertHas(probe("LD_LIBRARY_PATH=" .. folder), "1\t3.0\tfalse", "libvulkan.so.1, is missing")
    end)

    it("says that there is no driver", function()
      local none = support.temporaryFolder() .. "/none.json"
      local output = probe(("VK_DRIVER_FILES=%s VK_ICD_FILENAMES=%s"):format(none, none))
      assertHas(output, "1\t3.0\tfalse", "no Vulkan driver")
    end)

    it("is not even loaded until it is asked for", function()
      local code = [[require "oa".ones { 3 } print(io.open("/proc/self/maps"):read("a"):find "libvulkan")]]
      assert.equal("nil\n", support.runLua(code))
    end)
  end)
end)
