local oa = require "oa"
local support = require "spec.support"
local data, assertFails = oa.data, support.assertFails

describe("a token file", function()
  local folder, path
  before_each(function()
    folder = support.temporaryFolder()
    path = folder .. "/tokens.npy"
  end)

  it("is written whole or in parts, as .npy", function()
    for dtype, highest in pairs { u8 = 255, u16 = 65535, i32 = (1 << 31) - 1 } do
      local parts = { { 0, highest }, {}, oa.matrix({ 7, 8 }, "u8") }
      assert.equal(4, data.saveTokens(path, function() return table.remove(parts, 1) end, { dtype = dtype }))
      assert.same({ 0, highest, 7, 8 }, oa.load(path):toTable())
      for _, tokens in ipairs { data.tokens(path), data.tokens { bytes = support.readFile(path) } } do
        local ids = tokens:read(1, 3)
        assert.same({ 4, 4, "i32", { highest, 7, 8 } }, { #tokens, tokens:size(), ids:dtype(), ids:toTable() })
      end
    end
    data.saveTokens(path, { 1, 2 })
    assert.equal("\1\0\2\0", support.readFile(path):sub(129))
  end)

  it("stays as it was when an id does not fit or the function raises", function()
    support.writeFile(path, "earlier")
    assertFails(function() data.saveTokens(path, { 1, 65536 }) end, "token 1 is 65536", "holds 0 to 65535")
    assertFails(function() data.saveTokens(path, { -1 }) end, "token 0 is -1")
    assertFails(function() data.saveTokens(path, { 1.5 }) end, "an id", "1.5")
    assertFails(function() data.saveTokens(path, oa.ones { 2 }) end, "integer matrix")
    assertFails(function() data.saveTokens(path, {}, { dtype = "f32" }) end, '"u16"')
    assertFails(function() data.saveTokens(path, function() error "no more text" end) end, "no more text")
    assert.same({ "earlier", { "tokens.npy" } }, { support.readFile(path), support.listFolder(folder) })
  end)

  it("is read as bare ids only when their type is given", function()
    local bare = { bytes = "head" .. string.pack("<I2I2I2", 5, 50256, 65535) }
    assertFails(function() data.tokens(bare) end, "not an .npy file", 'dtype = "u16"')
    assert.same({ 5, 50256, 65535 }, data.tokens(bare, { dtype = "u16", offset = 4 }):read(0, 3):toTable())
    assertFails(function() data.tokens(bare, { dtype = "i32" }) end, "10 bytes", "no whole number of i32")
    assertFails(function() data.tokens(bare, { dtype = "u8", offset = 11 }) end, "offset 11")
    assertFails(function() data.tokens(bare, { dtype = "i32", offset = 2 }):read(1, 1) end, "token 1 is outside")
    assertFails(function() data.tokens(bare, { dtype = "u16" }):read(3, 3) end, "3 tokens from 3 on are outside [0, 5)")
    assertFails(function() data.tokens({ bytes = oa.serialize(oa.arange(2)) }, { dtype = "u16" }) end, "its own dtype")
    assertFails(function() data.tokens { bytes = oa.serialize(oa.ones { 2 }) } end, "'f4' [2]")
  end)

  it("gives the windows that a matrix does, and random ones from every place", function()
    local ids = oa.arange(12)
    oa.save(path, ids:cast "i64")
    local tokens = oa.scope(data.tokens, path)
    local function all(source)
      local batches = {}
      for inputs, targets in data.windows(source, 2, 3) do
        batches[#batches + 1] = { inputs:toTable(), targets:toTable() }
      end
      return batches
    end
    assert.same(all(ids), all(tokens))

    oa.setRngSeed(3)
    local inputs, targets = data.randomWindows(tokens, 200, 9)
    assert.same((inputs + 1):toTable(), targets:toTable())
    assert.same({ 0, 11 }, { inputs:reduceMin():scalar(), targets:reduceMax():scalar() })
    oa.setRngSeed(3)
    assert.same(inputs:toTable(), data.randomWindows(tokens, 200, 9):toTable())
  end)

  it("may be far larger than memory", function()
    local count = 1 << 39 -- a terabyte, all but one block of it a hole
    local file <close> = assert(io.open(path, "wb"))
    assert(file:seek("set", 2 * (count - 2)) and file:write "\1\0\2\0" and file:flush())
    local tokens = data.tokens(path, { dtype = "u16" })
    assert.equal(count, #tokens)
    assert.same({ 0, 1, 2 }, tokens:read(count - 3, 3):toTable())
    assert.same({ { 0, 0, 0 }, { 0, 0, 0 } }, data.randomWindows(tokens, 2, 3):toTable())
    tokens.bytes:free()
  end)
end)
