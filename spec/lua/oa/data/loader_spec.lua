local oa = require "oa"
local support = require "spec.support"
local data, assertFails = oa.data, support.assertFails

describe("data.loader", function()
  local rows = oa.arange(10)

  local function take(loader, count)
    local batches = {}
    for index = 1, count do
      batches[index] = oa.scope(function() return loader:next():toTable() end)
    end
    return batches
  end

  it("runs to the end of an epoch in a loop, and on into the next with next()", function()
    local loader, seen = data.loader({ rows, rows * 2 }, 4), {}
    for first, second in loader do
      seen[#seen + 1] = { first:toTable(), second:toTable() }
    end
    assert.same({ { 8, 9 }, { 16, 18 } }, seen[3])
    assert.same({ 3, 3, 2 }, { #seen, #loader, loader.epoch })
    assert.same({ { 0, 1, 2, 3 }, { 4, 5, 6, 7 }, { 8, 9 }, { 0, 1, 2, 3 } }, take(loader, 4))
    assert.equal(3, loader.epoch)
    assert.same({ 0, 1, 2, 3 }, take(data.loader({ rows }, 4, { dropLast = true }), 3)[3])
    assertFails(function() data.loader({ rows }, 11, { dropLast = true }) end, "10 rows make no batch of 11")
  end)

  it("gives every row once an epoch, in a new order", function()
    oa.setRngSeed(1)
    local epochs = take(data.loader({ rows }, 10, { shuffle = true }), 2)
    assert.are_not.same(epochs[1], epochs[2])
    assert.same({ rows:toTable(), rows:toTable() }, oa.matrix(epochs):sort().values:toTable())
  end)

  it("moves on inside a captured function, as the other iterators do", function()
    for name, make in pairs {
      next = function()
        local loader = data.loader({ rows }, 4)
        return function() return loader:next() end
      end,
      loader = function() return data.loader({ rows }, 2) end,
      batches = function() return data.batches({ rows }, 2) end,
      windows = function() return data.windows(rows, 1, 2) end,
      dist = function() return oa.dist.loader({ rows }, 2) end,
    } do
      local plain, captured = make(), oa.capture(make())
      for _ = 1, 5 do
        assert.same(plain():toTable(), captured():toTable(), name)
      end
    end
  end)

  it("resumes from a checkpoint at any batch", function()
    local path = support.temporaryFolder() .. "/run.safetensors"
    for _, shuffle in ipairs { true, false } do
      for before = 0, 4 do
        local saved = data.loader({ rows }, 4, { shuffle = shuffle })
        local resumed = data.loader({ rows }, 4, { shuffle = shuffle })
        take(saved, before)
        oa.saveCheckpoint(path, { loader = saved })
        local expected = take(saved, 5)
        take(resumed, 1)
        oa.loadCheckpoint(path, { loader = resumed })
        assert.same({ expected, saved.epoch }, { take(resumed, 5), resumed.epoch })
      end
    end
    local shorter, shuffled = data.loader({ oa.arange(9) }, 4), data.loader({ rows }, 4, { shuffle = true })
    assertFails(function() oa.loadCheckpoint(path, { loader = shorter }) end, "rows = 9, not 10")
    assertFails(function() oa.loadCheckpoint(path, { loader = shuffled }) end, "shuffle = true, not false")
  end)
end)
