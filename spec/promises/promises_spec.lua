-- What every later release must keep. Never rewrite a fixture of spec/fixtures/releases/, and never take a line out of
-- the list of names: a function may only gain optional parameters at its end.
local oa = require "oa"
local run = require "spec.promises.run"
local support = require "spec.support"

local function setOf(text)
  local lines = {}
  for line in text:gmatch "[^\n]+" do lines[line] = true end
  return lines
end

local function without(lines, others)
  local rest = {}
  for line in pairs(lines) do rest[#rest + 1] = not others[line] and line or nil end
  table.sort(rest)
  return rest
end

describe("the public names", function()
  local listed = setOf(support.readFile "spec/fixtures/public_names.txt")
  local present = setOf(require "spec.promises.names"())

  it("are all still there", function() assert.same({}, without(listed, present)) end)
  it("are all listed", function() assert.same({}, without(present, listed)) end)
end)

describe("a checkpoint of format 1", function()
  local STEM = "spec/fixtures/releases/checkpoint-1"

  it("gives back its values, and goes on with the losses that it had then", function()
    local objects, losses = run.new(99), {}
    for line in io.lines(STEM .. ".txt") do losses[#losses + 1] = tonumber(line) end
    assert.same(run.VALUES, oa.loadCheckpoint(STEM .. ".safetensors", objects))
    assert.equal(6, #losses)
    support.assertClose(losses, run.train(objects, 6), 1e-5)
  end)
end)
