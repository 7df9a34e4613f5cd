-- The instruction set is chosen at start-up, so each one gets processes of its own.
local busted = require "busted"
local support = require "spec.core.support"

local instructionSets = {}

local SETS = { "baseline", "avx2", "avx512" } -- A processor that has one has those before it.

---The output of the binary, which must succeed.
function instructionSets.run(set, arguments)
  local output, ok = support.run(("OA_CPU=%s LUA_PATH='./?.lua' %s %s"):format(set, support.binary, arguments))
  return assert(ok and output, output)
end

function instructionSets.runLua(set, code)
  return instructionSets.run(set, "-e " .. support.quote("local oa = require 'oa' " .. code))
end

local function kernelsUpTo(limit)
  return assert(instructionSets.runLua(limit, "print(oa.devices()[1].description)"):match "(%w+) kernels")
end

---Describes `body(set)` for each instruction set. Those above the widest that runs here are pending.
function instructionSets.describeEach(title, body)
  local widest, canRun = kernelsUpTo "", true
  for _, set in ipairs(SETS) do
    local name = ("%s with %s"):format(title, set)
    if canRun then
      busted.describe(name, function()
        busted.setup(function() assert(kernelsUpTo(set) == set, "OA_CPU did not choose " .. set) end)
        body(set)
      end)
    else
      busted.pending(name .. " (this processor or this build lacks it)")
    end
    canRun = canRun and set ~= widest
  end
end

return instructionSets
