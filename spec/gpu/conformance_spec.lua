local oa = require "oa"
local conformance = require "spec.conformance"
local vulkan = require "spec.gpu.support"

local OTHER_MODES = os.getenv "VULKAN_MODES" -- `make test-vulkan` sets it.
local MODES = OTHER_MODES or "plain"

-- Most of the time goes into compiling shaders that then run once, so the software driver is told not to optimise them.
local function assertAllPass(switches, arguments)
  local output = vulkan.run(switches .. " GALLIVM_PERF=nopt", "spec/conformance/run.lua " .. arguments)
  assert(output:match "^[1-9]%d* passed, 0 failed\n$", output)
end

vulkan.describe(require "busted", "conformance, with each phase reversed and no validation message,", function()
  -- One process takes all the files, as making the pipelines is most of the work.
  local files = table.concat(conformance.files(), " ")

  for _, device in ipairs { table.unpack(oa.devices(), 2) } do
    it(("holds on %s in the modes %s"):format(device.name, MODES), function()
      assertAllPass("reverse", ("--device %s --mode %s %s"):format(device.name, MODES, files))
    end)
  end

  if not OTHER_MODES then return end
  it("holds when a dispatch may have only one workgroup, and memory is a discrete card's", function()
    assertAllPass("reverse,groups=1,staged", "--device vulkan --mode plain " .. files)
  end)
end)
