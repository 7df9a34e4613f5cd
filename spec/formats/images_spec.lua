local oa = require "oa"
local support = require "spec.support"
local data, assertFails = oa.data, support.assertFails

local fixtures = oa.load "spec/fixtures/files/images.safetensors"

local function file(name)
  return { bytes = oa.copyToHost(fixtures[name]) }
end

local function assertRefused(bytes, ...)
  assertFails(function() data.image { bytes = bytes } end, "images_spec.lua:", "data.image: the string ", ...)
end

describe("data.image", function()
  for name, matrix in pairs(fixtures) do
    local expected = fixtures[name .. ".pixels"]
    if expected then
      it("shows what Pillow does: " .. name, function()
        local path = support.writeFile(support.temporaryFolder() .. "/picture", oa.copyToHost(matrix))
        local tolerance = name:find "^jpeg" and 1 or 0 -- decoders may round differently
        for _, source in ipairs { path, file(name) } do
          local image = data.image(source, { dtype = expected:dtype() })
          assert.same({ expected:dtype(), expected:shape() }, { image:dtype(), image:shape() })
          assert.is_true((image:cast "f32" - expected:cast "f32"):abs():reduceMax():scalar() <= tolerance)
        end
      end)
    end
  end

  it("never narrows 16 bits unasked, and scales either depth to [0, 1]", function()
    assertRefused(file("png 16 bits").bytes, "16 bits", 'dtype = "f32"')
    for name, white in pairs { ["png 16 bits"] = 65535, ["png RGB"] = 255 } do
      support.assertClose(fixtures[name .. ".pixels"]:cast "f32" / white, data.image(file(name), { dtype = "f32" }))
    end
  end)

  it("gives the channels that are asked for", function()
    local function pixel(samples, channels)
      local bytes = data.encodePng(oa.matrix(samples, "u8"):reshape { #samples, 1, 1 })
      return data.image({ bytes = bytes }, { channels = channels }):reshape { -1 }:toTable()
    end
    local cases = {
      { { 9 }, { 9 }, { 9, 9, 9 }, { 9, 9, 9, 255 } },
      { { 9, 50 }, { 9 }, { 9, 9, 9 }, { 9, 9, 9, 50 } },
      { { 255, 255, 255 }, { 255 }, { 255, 255, 255 }, { 255, 255, 255, 255 } },
      { { 200, 100, 10, 50 }, { 120 }, { 200, 100, 10 }, { 200, 100, 10, 50 } },
    }
    for _, case in ipairs(cases) do
      assert.same(case, { pixel(case[1]), pixel(case[1], 1), pixel(case[1], 3), pixel(case[1], 4) })
    end
    assertFails(function() pixel({ 9 }, 2) end, "channels must be 1, 3 or 4")
  end)

  it("refuses every truncation, where a viewer would fill in the rest", function()
    for _, name in ipairs { "png interlaced", "jpeg RGB", "jpeg progressive" } do
      local bytes = file(name).bytes
      for length = 4, #bytes - 1 do
        assertRefused(bytes:sub(1, length), "is truncated")
      end
    end
  end)

  describe("of an intact file that its library warns about", function()
    local function assertSame(name, bytes)
      assert.same(data.image(file(name)):toTable(), data.image({ bytes = bytes }):toTable())
    end
    local function insert(bytes, before, extra)
      return bytes:sub(1, before - 1) .. extra .. bytes:sub(before)
    end

    it("reads a JPEG with padding before any of its markers", function()
      for _, name in ipairs { "jpeg orientation 6", "jpeg progressive" } do
        local bytes = file(name).bytes
        for at in bytes:gmatch "()\255[\192\194\196\217\218\219]" do
          for _, padding in ipairs { "\0", ("\0"):rep(40), (" "):rep(40), "\0\0\255\255" } do
            assertSame(name, insert(bytes, at, padding))
          end
        end
        assertSame(name, insert(bytes, bytes:find "\255\218", "any junk"))
      end
    end)

    it("reads a sequential JPEG whose scan parameters are zeros", function()
      local bytes, count = file("jpeg RGB").bytes:gsub("(\255\218\0\12.......)\0%?\0", "%1\0\0\0")
      assert.equal(1, count)
      assertSame("jpeg RGB", bytes)
    end)

    it("does not take damage for padding: data left over after a scan, or a segment without its marker", function()
      local bytes = file("jpeg orientation 6").bytes
      assertRefused(insert(bytes, #bytes - 1, bytes:sub(-40, -3)), "damaged")
      assertRefused((bytes:gsub("\255\225", "\127\225", 1)), "damaged")
      assertRefused((file("jpeg progressive").bytes:gsub("\255\194", "\255\192", 1)), "damaged")
    end)

    it("reads a PNG with a wrong checksum on a note, but not on what may change the pixels", function()
      local function withChunk(name)
        return insert(file("png RGB").bytes, 34, string.pack(">I4c4c6I4", 6, name, "a\0note", 0))
      end
      assertSame("png RGB", withChunk "tEXt")
      assertSame("png RGB", withChunk "iCCP")
      for _, name in ipairs { "tRNS", "eXIf", "tRNT" } do
        assertRefused(withChunk(name), "damaged")
      end
    end)
  end)

  it("refuses damage, other formats, and sizes that are past the limit or that the file cannot hold", function()
    local png, jpeg = file("png RGB").bytes, file("jpeg RGB").bytes
    local function resizedPng(side)
      local header = string.pack(">c4I4I4", "IHDR", side, side) .. png:sub(25, 29)
      return png:sub(1, 12) .. header .. string.pack(">I4", data.checksum(header)) .. png:sub(34)
    end
    local function resizedJpeg(side)
      local frame = jpeg:find("\255\192", 1, true)
      return jpeg:sub(1, frame + 4) .. string.pack(">I2I2", side, side) .. jpeg:sub(frame + 9)
    end
    for _, resized in ipairs { resizedPng, resizedJpeg } do
      assertRefused(resized(20000), "20000 by 20000 pixels; the limit is 268435456")
      assertRefused(resized(16000), "too small for 16000 by 16000")
      assertRefused(resized(64), "damaged")
    end
    assertRefused(png:sub(1, 59) .. string.char(png:byte(60) ~ 1) .. png:sub(61), "is damaged")
    assertRefused("RIFF\0\0\0\0WEBP", "neither PNG nor JPEG")
    assertRefused("", "is empty")
  end)
end)
