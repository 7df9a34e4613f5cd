local oa = require "oa"
local support = require "spec.support"
local assertFails = support.assertFails

describe("data.text", function()
  local function read(contents)
    return oa.data.text(support.writeFile(support.temporaryFolder() .. "/corpus.txt", contents))
  end

  it("gives one text however the lines end, with or without a byte-order mark", function()
    local clean = "héllo\n\n世界 🙂\n"
    for _, saved in ipairs { clean, "\u{FEFF}" .. clean, (clean:gsub("\n", "\r\n")), (clean:gsub("\n", "\r")) } do
      assert.equal(clean, read(saved))
    end
  end)

  it("says where a file is not UTF-8", function()
    assertFails(function() read "one\ncaf\233\n" end, "text_spec.lua:", "corpus.txt", "0xE9 on line 2", "Latin-1")
    assertFails(function() read "\255\254h\0i\0" end, "0xFF on line 1", "UTF-16")
    assertFails(function() read "h\0i\0" end, "0x00 on line 1", "UTF-16")
  end)

  it("keeps the last letter in encodings that wait for an accent", function()
    assert.equal("abc", oa.data.text({ bytes = "abc" }, { encoding = "Windows-1258" }))
    assert.equal("שלום", oa.data.text({ bytes = "\249\236\229\237" }, { encoding = "Windows-1255" }))
  end)

  it("reads files that report no size", function()
    assert.equal("", read "")
    assert.equal("", oa.data.text "/dev/null")
    assert.matches("^Name:", oa.data.text "/proc/self/status")
  end)

  it("names a file that it cannot read", function()
    local folder = support.temporaryFolder()
    assertFails(function() oa.data.text(folder .. "/absent.txt") end, "absent.txt", "No such file")
    assertFails(function() oa.data.text(folder) end, folder, "it is a folder")
  end)
end)

describe("data.checksum", function()
  it("is the CRC-32 of a string or a matrix, and of nothing else", function()
    assert.equal(0xCBF43926, oa.data.checksum "123456789")
    assert.equal(0xCBF43926, oa.data.checksum(oa.arange(49, 58):cast "u8"))
    assertFails(function() oa.data.checksum {} end, "data.checksum", "a string or a matrix")
  end)
end)

describe("data.randomWindows", function()
  it("draws every window, with targets one token later", function()
    oa.setRngSeed(1)
    local inputs, targets = oa.data.randomWindows(oa.arange(10, 17):cast "u8", 200, 3)
    assert.same({ "i32", "i32" }, { inputs:dtype(), targets:dtype() })
    assert.same((inputs + 1):toTable(), targets:toTable())
    local seen = {}
    for _, window in ipairs(inputs:toTable()) do
      seen[window[1] - 9] = window
    end
    assert.same({ { 10, 11, 12 }, { 11, 12, 13 }, { 12, 13, 14 }, { 13, 14, 15 } }, seen)
  end)

  it("draws evenly from a huge corpus", function()
    local quarters = oa.arange(0, 4, 1, "u8"):reshape { 4, 1 }
    local tokens = quarters:expand({ 4, 50000000 }):reshape { -1 }
    oa.setRngSeed(1)
    local inputs = oa.data.randomWindows(tokens, 400000, 1)
    tokens:free()
    assert.near(0.25, inputs:equal(3):mean():scalar(), 0.003)
  end)

  it("refuses too few tokens, and floats", function()
    assertFails(function() oa.data.randomWindows(oa.arange(3), 1, 3) end, "data.randomWindows", "needs 4", "got 3")
    assertFails(function() oa.data.randomWindows(oa.zeros { 9 }, 1, 3) end, "integer matrix")
  end)
end)

describe("data.windows", function()
  it("makes every token but the first a target once", function()
    local batches = {}
    for inputs, targets in oa.data.windows(oa.arange(12), 2, 3) do
      assert.same((inputs + 1):toTable(), targets:toTable())
      batches[#batches + 1] = targets:toTable()
    end
    assert.same({ { { 1, 2, 3 }, { 4, 5, 6 } }, { { 7, 8, 9 } }, { { 10, 11 } } }, batches)
  end)
end)

describe("the character tokenizer", function()
  it("numbers a corpus's characters in the order of their code points", function()
    local tokenizer = oa.tokenizer.character "🙂b世%a\na"
    assert.equal(6, tokenizer.size)
    assert.same({ 0, 1, 2, 3, 4, 5 }, tokenizer:encode "\n%ab世🙂")
    assert.same({}, tokenizer:encode "")
    assert.equal("世🙂", tokenizer:decode { 4, 5 })
  end)

  it("round-trips alphabets on both sides of 256 characters, also when rebuilt", function()
    for _, size in ipairs { 256, 257, 70000 } do
      local characters = {}
      for index = 1, size do
        characters[index] = utf8.char(0xFFFF + index)
      end
      local text = table.concat(characters)
      local tokenizer = oa.tokenizer.fromTable(oa.tokenizer.character(text):toTable())
      local ids = tokenizer:encodeMatrix(text)
      assert.equal(size - 1, ids:at(size - 1))
      assert.is_true(text == tokenizer:decode(ids))
    end
  end)

  it("names what it cannot encode or decode", function()
    local tokenizer = oa.tokenizer.character "ab"
    assertFails(function() tokenizer:encode "aé" end, "text_spec.lua:", '"é" (U+00E9)')
    assertFails(function() tokenizer:encode "a\255" end, "not UTF-8 at byte 2")
    assertFails(function() tokenizer:decode { 2 } end, "2 is not a token id in [0, 2)")
  end)
end)

describe("the byte tokenizer", function()
  local tokenizer = oa.tokenizer.fromTable(oa.tokenizer.byte():toTable())

  it("round-trips any string", function()
    assert.same({ 0, 195, 169, 255 }, tokenizer:encode "\0é\255")
    assert.equal("\0é\255", tokenizer:decode { 0, 195, 169, 255 })
  end)

  it("streams whole characters only", function()
    local nextText, pieces = tokenizer:stream(), {}
    for index, id in ipairs(tokenizer:encode "é🙂\255\195a\228") do
      pieces[index] = nextText(id)
    end
    assert.same({ "", "é", "", "", "", "🙂", "\u{FFFD}", "", "\u{FFFD}a", "" }, pieces)
    assert.equal("\u{FFFD}", nextText())
  end)
end)
