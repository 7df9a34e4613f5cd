-- Every public op has cases and one entry in the reference, and none of FnMatrix's is missing.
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

local REFERENCE = "docs/reference/ops"

-- An entry is a call, such as `sum(x)`, in the first cell of a table's row.
local function entriesOf(page)
  local names = {}
  for cell in support.readFile(REFERENCE .. "/" .. page):gmatch "\n|([^|\n]*)|" do
    for name in cell:gmatch "`(%w+)%b()`" do names[#names + 1] = name end
  end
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

  it("each have one entry in docs/reference/ops, and nothing else has", function()
    local entries, repeated = {}, {}
    for _, page in ipairs(support.listFolder(REFERENCE)) do
      for _, name in ipairs(entriesOf(page)) do
        if entries[name] then repeated[#repeated + 1] = ("%s in %s and %s"):format(name, entries[name], page) end
        entries[name] = page
      end
    end
    assert.same({}, repeated)
    assert.same({}, opsThatLack(function(name) return entries[name] end))
    for name, page in pairs(entries) do
      assert(native.ops[name] or name == "map", ("%s has an entry for %s, which is no op"):format(page, name))
      assert(page == "fnmatrix.md" or not name:find "Bwd", ("%s belongs in fnmatrix.md, not %s"):format(name, page))
    end
  end)

  it("stand on pages that the reference's index lists", function()
    local index = support.readFile(REFERENCE .. "/README.md")
    for _, page in ipairs(support.listFolder(REFERENCE)) do
      assert(page == "README.md" or index:find("](" .. page .. ") |", 1, true), page .. " is not in the index")
    end
  end)
end)
