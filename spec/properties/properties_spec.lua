-- Random programs must do the same on every device, and eager, captured or sliced.
-- OA_SEEDS=100-5000 runs those seeds in place of the usual few.
local oa = require "oa"
local program = require "spec.properties.program"
local capture = require "spec.core.capture.support"
local vulkan = require "spec.gpu.support"

local eager, inSlices = capture.unchanged, capture.inSlices

local function sliced(fn)
  local step = oa.capture(fn)
  return function(...) return select(2, inSlices(step, nil, ...)) end
end

local function runOn(device, built, wrap)
  oa.setDevice(device)
  return program.run(built, wrap)
end

local function largestFinite(elements)
  local largest = 1
  for _, element in ipairs(elements) do
    if math.abs(element) < math.huge then largest = math.max(largest, math.abs(element)) end
  end
  return largest
end

---The tolerance is a share of a matrix's largest element, as sums cancel.
local function assertAgree(expected, actual, tolerance)
  for position, want in ipairs(expected) do
    local got, slack = actual[position], tolerance * largestFinite(want.elements)
    if got.layout ~= want.layout then error(("%s is %s, expected %s"):format(want.name, got.layout, want.layout), 0) end
    for index, x in ipairs(want.elements) do
      local y = got.elements[index]
      if not (x == y or x ~= x and y ~= y or math.abs(x - y) <= slack) then
        error(("%s %s: element %d is %.9g, expected %.9g"):format(want.name, want.layout, index - 1, y, x), 0)
      end
    end
  end
end

local function forPrograms(kind, count, check)
  local first, last = (os.getenv "OA_SEEDS" or "1-" .. count):match "^(%d+)%-(%d+)$"
  assert(first, "OA_SEEDS must be a range such as 100-5000")
  local failures = {}
  for seed = tonumber(first), tonumber(last) do
    local built = program.build(seed, kind)
    local ok, message = pcall(check, built)
    oa.setDevice "cpu"
    if not ok then failures[#failures + 1] = ("seed %d: %s\n%s"):format(seed, message, program.show(built)) end
    if #failures == 5 then break end
  end
  assert(#failures == 0, table.concat(failures, "\n\n"))
end

local function checkReplays(device)
  return function(built)
    local expected = runOn(device, built, eager)
    assertAgree(expected, runOn(device, built, oa.capture), 0)
    assertAgree(expected, runOn(device, built, sliced), 0)
  end
end

local function checkDevices(tolerance)
  return function(built) assertAgree(runOn("cpu", built, eager), runOn("vulkan", built, eager), tolerance) end
end

describe("a random program on the CPU", function()
  it("gives the eager results when captured and when sliced", function()
    forPrograms("any", 40, checkReplays "cpu")
    forPrograms("wide", 10, checkReplays "cpu")
  end)
end)

vulkan.describe(require "busted", "a random program on Vulkan", function()
  it("gives the eager results when captured and when sliced", function()
    forPrograms("any", 3, checkReplays "vulkan")
  end)

  it("gives the CPU's results for whole numbers of every dtype", function()
    forPrograms("whole", 6, checkDevices(1e-6))
  end)

  it("gives the CPU's results for smooth functions", function()
    forPrograms("smooth", 6, checkDevices(1e-4))
  end)
end)
