-- The calls whose objects keep matrices beyond a scope, and the bindings that only the library's classes reach, with
-- each allocation failing and each argument wrong. What they keep must go with the next collection.
local oa = require "oa"
local native = require "oa.native"
local support = require "spec.core.support"

local nn, optim = oa.nn, oa.optim

local function ones(...) return oa.ones { ... }:requiresGrad(true) end

---Each of these makes a function and its arguments anew, as a failure may leave an object halfway.
local CALLS = {}

for name, make in pairs {
  ["data.batches"] = oa.data.batches, ["data.loader"] = oa.data.loader, ["dist.loader"] = oa.dist.loader,
} do
  CALLS[name] = function() return function(...) make(...)() end, { oa.arange(4) }, 2, { shuffle = true } end
end

for name, case in pairs {
  Conv1d = { { 1, 1, 2 }, { 1, 1, 3 } },
  Conv2d = { { 1, 1, 2 }, { 1, 1, 3, 3 } },
  ConvTranspose2d = { { 1, 1, 2 }, { 1, 1, 2, 2 } },
  BatchNorm1d = { { 2 }, { 3, 2 } },
  MaxPool1d = { { 2 }, { 1, 1, 2 } },
  AvgPool1d = { { 2 }, { 1, 1, 2 } },
  MaxPool2d = { { 2 }, { 1, 1, 2, 2 } },
  AvgPool2d = { { 2 }, { 1, 1, 2, 2 } },
  AdaptiveAvgPool2d = { { 2 }, { 1, 1, 3, 3 } },
  GELU = { {}, { 2 } },
} do
  CALLS["nn." .. name] = function()
    local layer = nn[name](table.unpack(case[1]))
    return function(x) layer(x):sum():backward() end, ones(table.unpack(case[2]))
  end
end

for _, name in ipairs { "Adam", "Muon", "RMSprop", "SGD" } do
  CALLS["optim." .. name] = function()
    local weight = ones(2, 2)
    weight:sum():backward()
    return function(...) optim[name](...):step() end, { weight }, { lr = 0.5 }
  end
end

CALLS["optim.clipGradNorm"] = function()
  local weight = ones(2)
  weight:sum():backward()
  return optim.clipGradNorm, { weight }, 1
end

CALLS["a cache's attend"] = function()
  local cache, heads = nn.KVCache(2), oa.ones { 1, 1, 1, 2 }
  return function(...) oa.noGrad(cache.attend, cache, ...) end, heads, heads, heads
end

for _, rank in ipairs { 1, 2 } do
  CALLS["nn.Mamba3 with a state, of rank " .. rank] = function()
    local block = nn.Mamba3 { dModel = 2, headDim = 4, dState = 4, mimoRank = rank }
    return function(...) oa.noGrad(block, ...) end, oa.ones { 1, 1, 2 }, block:newState()
  end
end

CALLS["loadCheckpoint into objects"] = function()
  local model = nn.Linear(1, 1)
  return oa.loadCheckpoint, { bytes = oa.serializeCheckpoint { model = model } }, { model = model }
end

local tokenizer = oa.tokenizer.fromJson(support.readFile "spec/fixtures/pretrained/gpt2/tokenizer.json")
CALLS["a published tokenizer's encodeMatrix"] = function()
  return function(...) tokenizer:encodeMatrix(...) end, "the 12 hats", { special = false }
end

local function failEachAllocation(prepare)
  local count = 0
  repeat
    count = count + 1
    local call = table.pack(prepare())
    native.failAllocation(count)
    local ok, message = pcall(oa.scope, table.unpack(call))
    local isComplete = native.failAllocation(0) > 0
    assert(ok == isComplete, ("allocation %d: %s"):format(count, ok and "its failure went unnoticed" or message))
    assert(ok or message:find("out of memory", 1, true), message)
  until isComplete
end

local function passEachArgumentWrong(prepare)
  local released = oa.ones { 1 }
  released:free()
  for position = 2, select("#", prepare()) do
    for _, stranger in ipairs { released, io.stdout, (coroutine.running()) } do
      local call = table.pack(prepare())
      call[position] = stranger
      support.assertFails(function() call[1](table.unpack(call, 2)) end, "stateful_faults_spec.lua:")
    end
  end
end

describe("the calls that keep matrices", function()
  for title, sweep in pairs {
    ["whichever allocation fails"] = failEachAllocation, ["whichever argument is wrong"] = passEachArgumentWrong,
  } do
    it("raise and leak nothing, " .. title, function()
      local objects, failures = support.reachableObjects(), {}
      collectgarbage "stop" -- or a failed call would be tried again
      for name, prepare in pairs(CALLS) do
        local ok, message = pcall(sweep, prepare)
        if not ok then failures[#failures + 1] = name .. ": " .. message end
      end
      collectgarbage "restart"
      assert(#failures == 0, table.concat(failures, "\n"))
      assert.equal(objects, support.reachableObjects())
    end)
  end
end)
