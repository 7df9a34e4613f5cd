-- Every public op has cases and one entry in the reference, and none of FnMatrix's is missing.
local oa = require "oa"
local native = require "oa.native"
local declarations = require "oa.native.reference"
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

-- An entry is a call, such as `softmax(x, dim=-1)`, in the first cell of a table's row.
local function entries()
  local found = {}
  for _, page in ipairs(support.listFolder(REFERENCE)) do
    for cell in support.readFile(REFERENCE .. "/" .. page):gmatch "\n|([^|\n]*)|" do
      for name, arguments in cell:gmatch "`([%w.]+)%(([^`]*)%)`" do
        found[#found + 1] = { name = name, page = page, arguments = arguments:gsub("=[^,]*", "") }
      end
    end
  end
  return found
end

-- The entries of the state-space scans write a letter for their many operands.
local SISO = "c, b, x, z, adt, dt, trap, angle, cBias, bBias, d"
local MIMO = SISO .. ", mimoX, mimoZ, mimoO, normWeight"

local function declaredArguments(name)
  local names = {}
  for i, argument in ipairs(declarations.op(name).arguments) do names[i] = argument.name end
  return (table.concat(names, ", "):gsub(MIMO, "M"):gsub(SISO, "S"))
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
    local function isLeftOut(name) return name:find "^linalg%." and not support.hasLapack() end
    assert.same({}, opsThatLack(function(name) return tested[name] or isLeftOut(name) end))
  end)

  it("each have exactly one entry in docs/reference/ops", function()
    local pages = {}
    for _, entry in ipairs(entries()) do
      assert(not pages[entry.name], ("%s is in %s and in %s"):format(entry.name, pages[entry.name], entry.page))
      pages[entry.name] = entry.page
    end
    assert.same({}, opsThatLack(function(name) return pages[name] end))
  end)

  it("have entries that name their declared arguments, with the backward ops on fnmatrix.md", function()
    for _, entry in ipairs(entries()) do
      local place = ("%s in %s"):format(entry.name, entry.page)
      if entry.name ~= "map" then
        assert(native.ops[entry.name], place .. " is no op")
        assert.equal(declaredArguments(entry.name), entry.arguments, place)
        assert(entry.page == "fnmatrix.md" or not entry.name:find "Bwd", place .. " belongs in fnmatrix.md")
      end
    end
  end)

  it("stand on pages that the reference's index lists", function()
    local index = support.readFile(REFERENCE .. "/README.md")
    for _, page in ipairs(support.listFolder(REFERENCE)) do
      assert(page == "README.md" or index:find("](" .. page .. ") |", 1, true), page .. " is not in the index")
    end
  end)
end)
