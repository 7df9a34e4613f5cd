-- Files and other processes: one that dies in a save, one that is still saving, and one that changes an open file.
local oa = require "oa"
local support = require "spec.support"
local assertFails = support.assertFails

local folder, path
before_each(function()
  folder = support.temporaryFolder()
  path = folder .. "/ids.npy"
end)

describe("a save", function()
  it("removes the temporary files that earlier saves of that file have left, and nothing else", function()
    local others = { "ids.npy.0123abcd.tmp~", "ids.npy.0123abc.tmp", "ids.npy.original.tmp", "other.npy.0123abcd.tmp" }
    for _, name in ipairs { "ids.npy.0123abcd.tmp", "ids.npy.ffffffff.tmp", table.unpack(others) } do
      support.writeFile(folder .. "/" .. name, "x")
    end
    oa.save(path, oa.ones { 1 })
    table.insert(others, "ids.npy")
    table.sort(others)
    assert.same(others, support.listFolder(folder))
  end)

  it("spares the temporary file of a process that is still writing", function()
    local parts = { { 1, 2 }, { 3 } }
    oa.data.saveTokens(path, function()
      assert.equal("", (support.runLua(("local oa = require 'oa' oa.save(%q, oa.ones { 1 })"):format(path))))
      return table.remove(parts, 1)
    end)
    assert.same({ { 1, 2, 3 }, { "ids.npy" } }, { oa.load(path):toTable(), support.listFolder(folder) })
  end)

  it("of more arrays than a plain ZIP archive holds gives a ZIP64 one", function()
    local matrices, m = {}, oa.arange(2)
    for index = 1, 65536 do matrices["m" .. index] = m end
    oa.save(folder .. "/many.npz", matrices)
    assert.same({ 0, 1 }, oa.load(folder .. "/many.npz").m65536:toTable())
  end)

  it("and a load refuse an argument too many", function()
    local m = oa.ones { 1 }
    assertFails(function() oa.save(folder .. "/a", { m = m }, nil, { compress = true }) end, "at most 3")
    assertFails(function() oa.serialize({ m = m }, nil, "npz") end, "at most 2")
    assertFails(function() oa.load(path, nil, "vulkan") end, "at most 2")
    assertFails(function() oa.deserialize(oa.serialize(m), { mmap = true }) end, "at most 1")
    assertFails(function() oa.saveCheckpoint(path, {}, {}) end, "argument 3")
    assertFails(function() oa.serializeCheckpoint({}, {}) end, "argument 2")
    assertFails(function() oa.loadCheckpoint(path, {}, { strict = false }) end, "argument 3")
    assert.same({}, support.listFolder(folder))
  end)
end)

it("a file's bool is true for any byte but 0", function()
  local bytes = oa.serialize(oa.matrix { 0, 1, 1 }:gt(0)):sub(1, -2) .. "\200"
  assert.equal("\0\1\1", oa.deserialize(bytes):copyToHost())
end)

describe("a mapped file that is changed in place", function()
  local function truncate() assert(io.open(path, "wb")):close() end

  it("is an error for a token file", function()
    oa.data.saveTokens(path, oa.arange(60000))
    local tokens = oa.data.tokens(path)
    assert.same(oa.arange(57001, 60000):toTable(), tokens:read(57001, 2999):toTable())
    truncate()
    assertFails(function() tokens:read(59999, 1) end, path, "truncated")
    assertFails(function() oa.data.randomWindows(tokens, 2, 2) end, path)
  end)

  it("is an error for every way to read or write a matrix, before a page is touched", function()
    oa.save(path, oa.ones { 200, 200 })
    local m, other = oa.load(path, { mmap = true }), oa.ones { 200 }
    local step = oa.capture(function() return m:sum() end)
    assert.same({ 40000, 40000 }, { step():scalar(), step():scalar() })
    truncate()
    for _, use in ipairs {
      step,
      function() return m[199] + other end,
      function() return m:at(199, 199) end,
      function() return m:toTable() end,
      function() return m:copyToHost() end,
      function() return m:fillInPlace(0) end,
      function() return oa.serialize(m) end,
      function() return oa.map(math.abs, m) end,
      function() return m:to(oa.devices()[#oa.devices()].name):sum() end,
    } do
      assertFails(use, path, "truncated")
    end
    assert.equal(200, other:sum():scalar())
  end)

  it("is an error when it has its old size again", function()
    oa.save(path, oa.ones { 200, 200 })
    require("lfs").touch(path, 1, 1)
    local m = oa.load(path, { mmap = true })
    support.writeFile(path, oa.serialize(oa.zeros { 200, 200 }))
    assertFails(function() m:sum() end, path, "changed in place")
  end)

  it("is an error in the binary even where no check can see it coming", function()
    local threads = oa.threads()
    oa.setThreads(4)
    finally(function() oa.setThreads(threads) end)
    oa.save(path, oa.ones { 2000, 2000 })
    local m = oa.load(path, { mmap = true })
    assert(os.rename(path, folder .. "/moved"))
    assert(io.open(folder .. "/moved", "wb")):close()
    for _ = 1, 2 do
      assertFails(function() return m:sum():scalar() end, "truncated")
    end
  end)
end)
