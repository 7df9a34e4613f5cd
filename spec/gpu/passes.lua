-- Runs the kernels that take temporaries on Vulkan, where memory is short, and compares them with the CPU.
-- Usage: oa-lua spec/gpu/passes.lua failing|limited
local oa = require "oa"
local leaks = require "spec.leaks"
local support = require "spec.support"

local function labels(count, classes) return (oa.rand { count } * classes):cast("i32") end

local WORKLOADS = {
  product = function() return oa.rand { 5, 300 }:matmul(oa.rand { 300, 3 }) end,
  reduction = function() return oa.rand { 17000 }:argMaxAlong() end,
  scan = function() return oa.rand { 1100 }:cumsum() end,
  sort = function() return oa.rand { 300 }:sort().indices end,
  scatter = function() return oa.scatterAlong(oa.zeros { 3 }, labels(100, 3), oa.rand { 100 }, 0, "add") end,
  nearest = function() return oa.vqAssign(oa.rand { 3, 2 }, oa.rand { 70, 2 }).idx end,
  batchNorm = function()
    return oa.batchNorm2d(oa.rand { 2, 1, 2, 2 }, oa.ones { 1 }, oa.ones { 1 }, nil, nil, true).out
  end,
  norm = function() return oa.rmsNormBwd(oa.rand { 600, 3 }, oa.rand { 3 }, oa.rand { 600, 3 }).dWeight end,
  convolution = function()
    return oa.conv2dBwdWeight(oa.rand { 1, 1, 18, 18 }, oa.rand { 1, 1, 17, 17 }, oa.rand { 1, 1, 2, 2 }, 1, 0).dWeight
  end,
}

local function runOn(device, workload)
  oa.setDevice(device)
  oa.setRngSeed(1)
  return workload():toTable()
end

local right, refused = 0, 0
for name, workload in pairs(WORKLOADS) do
  local expected = oa.scope(runOn, "cpu", workload)
  if arg[1] == "failing" then
    oa.setDevice "vulkan"
    leaks.failEachAllocation(function() end, workload)
  end
  local ok, actual = pcall(oa.scope, runOn, "vulkan", workload)
  if ok then
    support.assertClose(expected, actual)
    right = right + 1
  else
    assert(actual:find "beyond the limit of vulkan:%d+, %d+ for one allocation", name .. ": " .. actual)
    refused = refused + 1
  end
end
print(("%d right, %d refused"):format(right, refused))
