local oa = require "oa"
local gzip = require "spec.formats.gzip"
local support = require "spec.support"
local data, assertFails = oa.data, support.assertFails

local folder = support.temporaryFolder()

local IDX_CODES = { B = 0x08, b = 0x09, i2 = 0x0B, i4 = 0x0C, f = 0x0D, d = 0x0E }

---The bytes of an IDX file; `format` is that of one element, as `string.pack` names it.
local function idx(format, shape, elements)
  local parts = { string.pack(">I2BB" .. ("I4"):rep(#shape), 0, IDX_CODES[format], #shape, table.unpack(shape)) }
  for index, element in ipairs(elements) do
    parts[index + 1] = string.pack(">" .. format, element)
  end
  return table.concat(parts)
end

describe("data.idx", function()
  local sample = idx("B", { 2, 3 }, { 0, 1, 2, 3, 4, 255 })
  local function read(bytes) return data.idx(support.writeFile(folder .. "/sample", bytes)) end
  local function assertRefused(bytes, ...)
    assertFails(function() read(bytes) end, "data.idx", folder .. "/sample", ...)
  end

  it("reads every element type, plain or gzipped", function()
    local types = {
      B = { "u8", 0, 255 },
      b = { "i32", -128, 127 },
      i2 = { "i32", -300, 32767 },
      i4 = { "i32", -70000, 0x7FFFFFFF },
      f = { "f32", -1.5, 2 ^ 100 },
      d = { "f64", -0.1, 1e300 },
    }
    for format, case in pairs(types) do
      local bytes = idx(format, { 2, 1, 2 }, { case[2], case[3], 1, 2 })
      for _, matrix in ipairs { read(bytes), read(gzip(bytes)) } do
        assert.equal(case[1], matrix:dtype())
        assert.same({ { { case[2], case[3] } }, { { 1, 2 } } }, matrix:toTable())
      end
    end
    assert.same({ 0, 3 }, read(idx("B", { 0, 3 }, {})):shape())
  end)

  it("reads a string, and gzip streams in a row", function()
    for _, bytes in ipairs { sample, gzip(sample), gzip(sample:sub(1, 14)) .. gzip(sample:sub(15)) } do
      assert.same({ { 0, 1, 2 }, { 3, 4, 255 } }, data.idx({ bytes = bytes }):toTable())
    end
  end)

  it("refuses every truncation", function()
    for _, bytes in ipairs { sample, gzip(sample) } do
      for length = 0, #bytes - 1 do
        assertRefused(bytes:sub(1, length), "truncated")
      end
    end
  end)

  it("refuses damage, and a shape that the file cannot hold", function()
    assertRefused("label,pixel1\n", "not an IDX file", "6C 61 62 65")
    assertRefused(sample .. "\0", "goes on after", "[2, 3]")
    assertRefused(gzip(sample):gsub("\4\255", "\5\255"), "corrupt")
    assertRefused(idx("B", {}, { 1 }), "rank 0")
    assertRefused(idx("B", { 1, 1, 1, 1, 1, 1, 1, 1, 1 }, { 1 }), "rank 9")
    assertRefused(idx("d", { 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF }, {}), "cannot hold")
    assertRefused(gzip(idx("B", { 60000, 28, 28 }, {})), "cannot hold", "[60000, 28, 28]")
    assertFails(function() data.idx(folder) end, "data.idx", "a folder")
    assertFails(function() data.idx(folder .. "/absent") end, "data.idx", "No such file")
    assertFails(function() data.idx(folder .. "/sample\0.gz") end, "data.idx", "zero byte")
  end)
end)

describe("data.savePng", function()
  local path = folder .. "/image.png"

  ---The width, the height and the colour type, and the Adler-32 checksum of the filtered rows.
  local function describePng()
    local bytes = support.readFile(path)
    assert.equal("\137PNG\r\n\26\n", bytes:sub(1, 8))
    local width, height, _, colour = string.unpack(">I4I4BB", bytes, 17)
    return { width, height, colour }, (string.unpack(">I4", bytes, #bytes - 19))
  end

  it("writes grey, grey with alpha, RGB and RGBA", function()
    data.savePng(path, oa.zeros({ 2, 3 }, "u8"))
    assert.same({ 3, 2, 0 }, (describePng()))
    for channels, colour in ipairs { 0, 4, 2, 6 } do
      data.savePng(path, oa.zeros({ channels, 4, 5 }, "u8"))
      assert.same({ 5, 4, colour }, (describePng()))
    end
  end)

  it("puts the channels of a pixel side by side", function()
    -- Every filter would make these bytes larger, so the row is stored as it is, behind a zero.
    local low, high = 1, 0
    for _, byte in ipairs { 0, 1, 20, 3, 0, 0, 0 } do
      low = low + byte
      high = high + low
    end
    data.savePng(path, oa.matrix({ { { 1, 0 } }, { { 20, 0 } }, { { 3, 0 } } }, "u8"))
    assert.equal(high << 16 | low, select(2, describePng()))
  end)

  it("refuses what is no image, and keeps the earlier file", function()
    local pixel = oa.zeros({ 1, 1 }, "u8")
    support.writeFile(path, "earlier")
    assertFails(function() data.savePng(path, oa.zeros { 2, 2 }) end, "data.savePng", "u8", "f32")
    assertFails(function() data.savePng(path, oa.zeros({ 8, 8, 3 }, "u8")) end, "[C, H, W]", "[8, 8, 3]")
    assertFails(function() data.savePng(path, oa.zeros({ 0, 2 }, "u8")) end, "non-empty")
    assertFails(function() data.savePng(path, oa.zeros({ 1, 1000001 }, "u8")) end, "1000000 pixels")
    assertFails(function() data.savePng(folder .. "/absent/image.png", pixel) end, "cannot write")
    assert.equal("earlier", support.readFile(path))
  end)
end)

describe("data.batches", function()
  local rows = oa.arange(10)

  local function epoch(given)
    local batches = {}
    for first, second in data.batches({ rows, rows:reshape { 10, 1 } * 2 }, 4, given) do
      assert.same((first * 2):toTable(), second:reshape { -1 }:toTable())
      batches[#batches + 1] = first:toTable()
    end
    return batches
  end

  it("goes in order, with or without a short last batch", function()
    assert.same({ { 0, 1, 2, 3 }, { 4, 5, 6, 7 }, { 8, 9 } }, epoch())
    assert.same({ { 0, 1, 2, 3 }, { 4, 5, 6, 7 } }, epoch { dropLast = true })
    assert.is_nil(data.batches({ oa.zeros { 0, 2 } }, 4, { shuffle = true })())
  end)

  it("shuffles anew each time, from the seed, and gives every row once", function()
    oa.setRngSeed(4)
    local first, second = epoch { shuffle = true }, epoch { shuffle = true }
    assert.are_not.same(first, second)
    oa.setRngSeed(4)
    assert.same(first, epoch { shuffle = true })
    local seen = oa.concat({ oa.matrix(first[1]), oa.matrix(first[2]), oa.matrix(first[3]) }, 0)
    assert.same(rows:toTable(), seen:sort().values:toTable())
  end)

  it("refuses data that does not line up", function()
    assertFails(function() data.batches({ rows, oa.arange(9) }, 4) end, "data.batches", "10 rows", "data[2] has 9")
    assertFails(function() data.batches({}, 4) end, "data[1] must be a matrix")
    assertFails(function() data.batches(rows, 4) end, "array")
    assertFails(function() data.batches({ rows }, 0) end, "the size")
  end)
end)

describe("examples/train_fashion.lua", function()
  ---Images of 8 by 8 in which the class is the place of a bright band.
  local function writeSet(part, count, encode, suffix)
    local pixels, labels = {}, {}
    for image = 1, count do
      labels[image] = image % 4
      for pixel = 0, 63 do
        pixels[#pixels + 1] = pixel // 16 == labels[image] and 200 or image * pixel % 50
      end
    end
    local stem = folder .. "/" .. part
    support.writeFile(stem .. "-images-idx3-ubyte" .. suffix, encode(idx("B", { count, 8, 8 }, pixels)))
    support.writeFile(stem .. "-labels-idx1-ubyte" .. suffix, encode(idx("B", { count }, labels)))
  end

  local function run(flags)
    return support.run(("%s examples/train_fashion.lua %s"):format(support.binary, flags))
  end

  for _, model in ipairs { "cnn", "mlp", "resnet" } do
    it("learns an easy set: " .. model, function()
      writeSet("train", 60, gzip, ".gz")
      writeSet("t10k", 20, tostring, "")
      local output, ok = run(("--data %s --model %s --batch 8 --epochs 6"):format(support.quote(folder), model))
      assert.is_true(ok)
      assert.matches("Test accuracy 100.00% (20 of 20)", output, 1, true)
    end)
  end

  it("says what to install", function()
    local output, ok = run("--data " .. support.quote(folder .. "/absent"))
    assert.is_falsy(ok)
    assert.matches("apt-get install dataset-fashion-mnist", output, 1, true)
    assert.matches("--device", (run "--help"), 1, true)
  end)
end)
