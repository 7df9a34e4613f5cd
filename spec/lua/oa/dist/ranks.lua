-- The checks that every rank of a job of three makes, for ranks_spec.lua. Usage: ranks.lua DEVICE
local oa = require "oa"
local support = require "spec.support"

local dist, nn = oa.dist, oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails
local rank, NAN = dist.rank(), 0 / 0
local onCpu = arg[1] == "cpu"

oa.setDevice(arg[1])
assert(dist.size() == 3)

local function assertSameOnAllRanks(matrix)
  assert(dist.broadcast(matrix:detach():copy()):copyToHost() == matrix:copyToHost(), "the ranks differ")
end

local checks = {}

function checks.numbers()
  assert(math.type(dist.allReduce(rank + 1)) == "integer" and dist.allReduce(rank + 1) == 6)
  assert(dist.allReduce(rank + 0.5, { op = "mean" }) == 1.5)
end

function checks.bindingsRefuseEachWrongArgument()
  local native, buffer = require "oa.native.dist", oa.ones({ 2 }):to "cpu"
  local calls = { { native.announce, "intent" }, { native.broadcast, buffer, 0 }, { native.reduce, buffer, "sum" } }
  for _, call in ipairs(calls) do
    support.eachWrongArgument(call, { true, io.stdout, buffer:flip() }, function(changed)
      local message = assertFails(function() call[1](table.unpack(changed, 2)) end)
      assert(message:find "expected" or message:find "not dense", message)
    end)
  end
end

function checks.everyDtype()
  for _, dtype in ipairs { "f32", "f16", "bf16", "i32", "u8", onCpu and "f64" or nil, onCpu and "i64" or nil } do
    local function own() return oa.matrix({ rank, 10 - rank, 7 }, dtype) end
    assertClose({ 3, 27, 21 }, dist.allReduce(own()), 0)
    assertClose({ 2, 10, 7 }, dist.allReduce(own(), { op = "max" }), 0)
    assertClose({ 0, 8, 7 }, dist.allReduce(own(), { op = "min" }), 0)
    assertClose({ 2, 8, 7 }, dist.broadcast(own(), { root = 2 }), 0)
  end
  assertClose({ 60000 }, dist.allReduce(oa.matrix({ 60000 }, "f16"), { op = "mean" }), 0)
end

function checks.nanWinsFromAnyRank()
  for _, op in ipairs { "max", "min" } do
    local values = oa.ones { 4 }
    values[rank] = NAN
    assertClose({ NAN, NAN, NAN, 1 }, dist.allReduce(values, { op = op }))
  end
end

function checks.viewsAndMixedArrays()
  local whole, count, empty = oa.full({ 2, 2 }, rank), oa.matrix({ 1 }, "i32"), oa.zeros { 0, 3 }
  dist.allReduce { whole[{ {}, 1 }], count, empty }
  assertClose({ { rank, 3 }, { rank, 3 } }, whole, 0)
  assertClose({ 3 }, count, 0)
end

function checks.severalBuckets()
  local sizes, matrices = { 5, onCpu and 9000000 or 9, 7 }, {}
  for index, size in ipairs(sizes) do matrices[index] = oa.full({ size }, index * rank, "u8") end
  for index, matrix in ipairs(dist.broadcast(matrices, { root = 1 })) do
    assert(matrix:eq(index):reduceMin():scalar() == 1)
  end
end

function checks.moduleWithBuffers()
  oa.setRngSeed(rank)
  local model = nn.Sequential { nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2) }
  model(oa.randN { 2, 1, 2, 2 })
  for _, key in ipairs { "0.weight", "1.running_mean" } do
    assertSameOnAllRanks(dist.broadcast(model):stateDict()[key])
  end
end

function checks.buffersStayEqualInTraining()
  local model = dist.broadcast(nn.Sequential { nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2) })
  model(oa.randN { 2, 1, 2, 2 } + rank):sum():backward()
  dist.averageGradients(model)
  assertSameOnAllRanks(model:stateDict()["1.running_mean"])
end

function checks.masks()
  local function own() return oa.matrix({ rank, 1, 0 }):gt(0) end
  assertClose({ 1, 1, 0 }, dist.allReduce(own(), { op = "max" }):cast "i32", 0)
  assertClose({ 0, 1, 0 }, dist.allReduce(own(), { op = "min" }):cast "i32", 0)
  assertClose({ 1, 1, 0 }, dist.broadcast(own(), { root = 2 }):cast "i32", 0)
end

function checks.gradientsOfTheJoinedBatch()
  oa.setRngSeed(1)
  local model = nn.Sequential { nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2) }
  local x, y, expected = oa.randN { 12, 3 }, oa.randN { 12, 2 }, {}
  oa.mseLoss(model(x), y):backward()
  for index, parameter in ipairs(model:parameters()) do expected[index] = parameter:grad():toTable() end
  model:zeroGrad()
  x, y = dist.shard(x, y)
  oa.mseLoss(model(x), y):backward()
  dist.averageGradients(model:parameters())
  for index, parameter in ipairs(model:parameters()) do
    assertClose(expected[index], parameter:grad())
    assertSameOnAllRanks(parameter:grad())
  end
end

function checks.capturedHalvesEqualTheEagerStep()
  local function weightsAfterTraining(prepare)
    oa.setRngSeed(1)
    local model = nn.Sequential { nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2) }
    local optimizer = oa.optim.AdamW(model:parameters(), { lr = 0.1 })
    local computeGradients = prepare(function(x, y)
      optimizer:zeroGrad()
      oa.mseLoss(model(x), y):backward()
    end)
    local update = prepare(function() optimizer:step() end)
    for x, y in dist.loader({ oa.randN { 36, 3 }, oa.randN { 36, 2 } }, 6) do
      computeGradients(x, y)
      dist.averageGradients(model)
      update()
    end
    assertFails(oa.capture(function() dist.averageGradients(model) end), "inside oa.capture")
    return model:parameters()[1]
  end
  local captured = weightsAfterTraining(oa.capture)
  assertSameOnAllRanks(captured)
  assertClose(weightsAfterTraining(function(fn) return fn end), captured, 0)
end

function checks.parametersThatSomeRanksDidNotUse()
  local used, unused = nn.parameter(oa.ones { 2 }), nn.parameter(oa.ones { 2 })
  if rank == 1 then (used * 6):sum():backward() end
  oa.noGrad(dist.averageGradients, { used, unused })
  assertClose({ 2, 2 }, used:grad(), 0)
  assert(unused:grad() == nil)
end

function checks.loaderCoversEachRowOnceWhateverTheSeeds()
  oa.setRngSeed(rank)
  local loader, seen = dist.loader({ oa.arange(12), oa.arange(12) * 2 }, 6, { shuffle = true }), oa.zeros { 12 }
  for rows, doubled in loader do
    assert(#rows == 2)
    assertClose(rows * 2, doubled, 0)
    seen = seen + oa.oneHot(rows, 12):reduceSum(0)
  end
  assertClose(oa.ones { 12 }, dist.allReduce(seen), 0)
  assert(loader.epoch == 2)
end

function checks.unequalShares()
  assertFails(function() dist.shard(oa.ones { 4 }) end, "4 rows", "3 ranks")
  assertFails(function() dist.loader({ oa.ones { 8 } }, 4) end, "batch of 4", "3 ranks")
end

function checks.disagreementRaisesOnEveryRank()
  assertFails(function() dist.allReduce(oa.ones { rank == 2 and 4 or 3 }) end, "f32 [3]", "f32 [4]")
  assertFails(function() dist.allReduce(1, { op = rank == 0 and "max" or "sum" }) end, "(max)", "(sum)")
  assertFails(function() dist.broadcast(oa.ones { 1 }, { root = rank }) end, "from rank " .. rank)
  assertFails(rank == 1 and dist.barrier or function() dist.allReduce(1) end, "dist.barrier", "dist.allReduce")
  assertFails(function() dist.allReduce { oa.ones { 1 + rank }, oa.ones { 3 - rank } } end, "2 matrices of 4 elements")
  assert(dist.allReduce(1) == 3)
end

for _, name in ipairs(require("oa.options").sortedKeys(checks)) do
  checks[name]()
end
io.write(("rank %d passed\n"):format(rank))
