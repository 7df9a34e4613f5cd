local oa = require "oa"
local conformance = require "spec.conformance"
local vulkan = require "spec.gpu.support"

local function assertAllPass(output)
  assert(output:match "^[1-9]%d* passed, 0 failed\n$", output)
end

vulkan.describe(require "busted", "conformance, with each phase reversed and no validation message,", function()
  -- One process takes all the files, as making the pipelines is most of the work.
  local files = table.concat(conformance.files(), " ")

  for _, device in ipairs { table.unpack(oa.devices(), 2) } do
    it("holds on " .. device.name, function()
      assertAllPass(vulkan.run("reverse", ("spec/conformance/run.lua --device %s %s"):format(device.name, files)))
    end)
  end

  it("holds when a dispatch may have only one workgroup, and memory is a discrete card's", function()
    local arguments = "spec/conformance/run.lua --device vulkan --mode plain " .. files
    assertAllPass(vulkan.run("reverse,groups=1,staged", arguments))
  end)
end)
