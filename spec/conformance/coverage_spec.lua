-- Every public op has cases and an entry in the reference, and none of FnMatrix's is missing.
local oa = require "oa"
local native = require "oa.native"
local conformance = require "spec.conformance"
local support = require "spec.support"

-- A case cannot hold an opaque value.
local TESTED_IN = {
  quantize = "spec/core/ops/quantized_spec.lua",
  dequantize = "spec/core/ops/quantized_spec.lua",
}

local function opsThatLack(has)
  local names = has("map") and {} or { "map" } -- the one op that is not in the core's table
  for name in pairs(native.ops) do
    if not has(name) then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

describe("the operators", function()
  it("include the 204 of FnMatrix", function()
    local count, missing = 0, {}
    for name in io.lines("spec/fixtures/fnmatrix.txt") do
      count = count + 1
      if type(oa[name]) ~= "function" then missing[#missing + 1] = name end
    end
    assert.same({ 204, {} }, { count, missing })
  end)

  it("each have a case with an answer, or a spec of their own", function()
    local tested = {}
    for _, file in ipairs(conformance.files()) do
      for _, op in ipairs(conformance.load(file)) do
        for _, case in ipairs(op.cases) do tested[op.name] = tested[op.name] or not case.refuse end
      end
    end
    for name, file in pairs(TESTED_IN) do tested[name] = support.readFile(file):find("[.:]" .. name .. "%s*[({]") end
    assert.same({}, opsThatLack(function(name) return tested[name] end))
  end)

  it("each have an entry in docs/reference/ops", function()
    local documented = {}
    for _, page in ipairs(support.listFolder("docs/reference/ops")) do
      for code in support.readFile("docs/reference/ops/" .. page):gsub("```.-```", ""):gmatch("`([^`]+)`") do
        documented[code:match("^([%w_]+)%(") or code] = true
      end
    end
    assert.same({}, opsThatLack(function(name) return documented[name] end))
  end)
end)
