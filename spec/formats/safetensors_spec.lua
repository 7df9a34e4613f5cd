local oa = require "oa"
local support = require "spec.support"

local assertFails = support.assertFails
local DTYPES = { "f32", "f64", "f16", "bf16", "i32", "i64", "u8", "bool" }

local function assertMatrix(dtype, shape, values, matrix)
  assert.same({ dtype, shape, values }, { matrix:dtype(), matrix:shape(), matrix:toTable() })
end

local function withHeader(header, data)
  return string.pack("<s8", header) .. (data or "")
end

local function entry(name, dtype, shape, first, last)
  return ('"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s,%s]}'):format(name, dtype, shape, first, last)
end

local function assertRefused(bytes, ...)
  assertFails(function() oa.deserialize(bytes) end, "deserialize: ", "safetensors_spec.lua:", ...)
end

describe("safetensors", function()
  local folder, path
  before_each(function()
    folder = support.temporaryFolder()
    path = folder .. "/model.safetensors"
  end)

  it("loads what the reference implementation wrote", function()
    local loaded, metadata = oa.load("spec/fixtures/python.safetensors")
    assertMatrix("f32", { 2, 3 }, { { 1.5, -2, 3 }, { 4, 5, 6 } }, loaded.f32)
    assertMatrix("f64", { 1 }, { 0.1 }, loaded.f64)
    assertMatrix("f16", { 2 }, { 0.5, 65504 }, loaded.f16)
    assertMatrix("bf16", { 2 }, { -1.5, 2 ^ 100 }, loaded.bf16)
    assertMatrix("i32", { 2 }, { -(1 << 31), (1 << 31) - 1 }, loaded.i32)
    assertMatrix("i64", { 1 }, { (1 << 53) + 1 }, loaded.i64)
    assertMatrix("u8", { 3 }, { 0, 255, 7 }, loaded.u8)
    assertMatrix("bool", { 3 }, { 1, 0, 1 }, loaded.bool)
    assertMatrix("i32", { 3 }, { -128, 127, -1 }, loaded.i8)
    assertMatrix("i32", { 2 }, { -32768, 32767 }, loaded.i16)
    assertMatrix("i32", { 2 }, { 65535, 1 }, loaded.u16)
    assertMatrix("i64", { 2 }, { (1 << 32) - 1, 1 }, loaded.u32)
    assertMatrix("f32", { 1 }, { 7 }, loaded.scalar)
    assertMatrix("f32", { 2, 0, 3 }, { {}, {} }, loaded.empty)
    assertMatrix("f32", { 1 }, { 1 }, loaded["größe.权重"])
    assert.same({ note = 'a "quoted"\nlíne' }, metadata)
  end)

  it("writes wide dtypes first, after a sorted and padded header", function()
    local header = '{"__metadata__":{"k":"v"},"a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},'
      .. '"b":{"data_offsets":[0,4],"dtype":"F32","shape":[1,1]}}'
    local expected = withHeader(header .. (" "):rep(-#header % 8), string.pack("<fB", 1.5, 9))
    local matrices = { a = oa.matrix({ 9 }, "u8"), b = oa.matrix { { 1.5 } } }
    assert.equal(expected, oa.serialize(matrices, { k = "v" }))
    oa.save(path, matrices, { k = "v" })
    assert.equal(expected, support.readFile(path))
  end)

  it("keeps every bit of every dtype", function()
    local bytes, matrices = "\255\255\255\255\255\255\255\255\1\0\0\0\0\0\0\128", {}
    for _, dtype in ipairs(DTYPES) do
      matrices[dtype] = oa.fromBytes(bytes, { 2, 8 // #oa.copyToHost(oa.zeros({ 1 }, dtype)) }, dtype)
    end
    oa.save(path, matrices)
    local loaded, metadata = oa.load(path)
    assert.same({}, metadata)
    for dtype, matrix in pairs(matrices) do
      local copy = loaded[dtype]
      local expected = dtype == "bool" and bytes:gsub("[^%z]", "\1") or bytes
      assert.same({ dtype, matrix:shape(), expected }, { copy:dtype(), copy:shape(), oa.copyToHost(copy) })
    end
  end)

  it("saves views, empty matrices and matrices that need a gradient", function()
    local x = oa.matrix({ { 1, 2 }, { 3, 4 } }):requiresGrad(true)
    local loaded = oa.deserialize(oa.serialize {
      turned = x:permute { 1, 0 },
      row = x[1],
      stretched = x[0]:expand { 2, 2 },
      none = oa.zeros { 0 },
    })
    assertMatrix("f32", { 2, 2 }, { { 1, 3 }, { 2, 4 } }, loaded.turned)
    assertMatrix("f32", { 2 }, { 3, 4 }, loaded.row)
    assertMatrix("f32", { 2, 2 }, { { 1, 2 }, { 1, 2 } }, loaded.stretched)
    assertMatrix("f32", { 0 }, {}, loaded.none)
  end)

  it("holds metadata alone, or nothing", function()
    assert.same({ {}, { text = "a\0b" } }, { oa.deserialize(oa.serialize({}, { text = "a\0b" })) })
    assert.same({ {}, {} }, { oa.deserialize(oa.serialize {}) })
    assert.same({ {}, {} }, { oa.deserialize(withHeader '{"__metadata__":null}') })
  end)

  it("loads unaligned tensors, listed in any order", function()
    local header = ("{%s, %s}"):format(entry("b", "F64", "2", 1, 17), entry("a", "U8", "1", 0, 1))
    local loaded = oa.load(support.writeFile(path, withHeader(header, string.pack("<Bdd", 3, 0.5, -2))))
    assertMatrix("f64", { 2 }, { 1, -4 }, loaded.b * 2)
    assertMatrix("u8", { 1 }, { 3 }, loaded.a)
  end)

  it("refuses every truncation, and extra bytes", function()
    local bytes = oa.serialize({ a = oa.ones { 3 }, b = oa.ones({ 2 }, "u8") }, { k = "v" })
    for length = 0, #bytes - 1 do
      local problem = length == 0 and " is empty" or " is truncated"
      assertRefused(bytes:sub(1, length), problem)
      support.writeFile(path, bytes:sub(1, length))
      assertFails(function() oa.load(path) end, "load: " .. path .. problem)
    end
    assertRefused(bytes .. "\0", "is damaged", "take 14 bytes, but it holds 15")
  end)

  it("loads or refuses a header with any one byte changed", function()
    local bytes = oa.serialize({ a = oa.ones { 3, 2 } }, { k = "v" })
    for position = 1, #bytes - 24 do
      for _, byte in ipairs { "\0", "9", "-", '"', "]", "\255" } do
        local ok, result = pcall(oa.deserialize, bytes:sub(1, position - 1) .. byte .. bytes:sub(position + 1))
        assert.is_truthy(ok and select(2, next(result)):size() == 6 or result:find("deserialize: the string ", 1, true))
      end
    end
  end)

  it("refuses offsets that contradict a shape or each other", function()
    local function assertEntriesRefused(entries, ...)
      assertRefused(withHeader("{" .. table.concat(entries, ",") .. "}", ("\0"):rep(8)), ...)
    end
    assertEntriesRefused({ entry("w", "F32", "3", 0, 8) }, '"w" is F32 [3]', "offsets [0, 8)")
    assertEntriesRefused({ entry("w", "F32", "2", 8, 0) }, '"w"', "offsets [8, 0)")
    assertEntriesRefused({ entry("w", "U8", "4611686018427387906,4", 0, 8) }, '"w"', "does not match")
    assertEntriesRefused({ entry("w", "U8", "1099511627776", 0, 1 << 40) }, "is truncated")
    assertRefused(withHeader("{" .. entry("w", "U8", "0,1125899906842624", 0, 0) .. "}", ""), "which is too large")
    assertEntriesRefused({ entry("w", "F32", "1", 4, 8) }, '"w" starts at offset 4, not 0')
    assertEntriesRefused({ entry("a", "F32", "2", 0, 8), entry("b", "F32", "1", 4, 8) }, '"b" starts at offset 4')
    assertEntriesRefused({ entry("w", "F32", "1", 0, 4), entry("w", "F32", "1", 4, 8) }, "duplicate")
    for _, shape in ipairs { "-2", "2.5", '"2"', "[2]", "null" } do
      assertEntriesRefused({ entry("w", "F32", shape, 0, 8) }, '"w" lacks a valid')
    end
    assertEntriesRefused({ '"w":7' }, '"w" lacks a valid')
    assertEntriesRefused({ '"__metadata__":{"step":1}' }, "metadata")
  end)

  it("names what is past a limit", function()
    assertRefused(withHeader("{" .. entry("w", "F8_E4M3", "1", 0, 1) .. "}", "\0"), '"w" as F8_E4M3')
    assertRefused(withHeader("{" .. entry("w", "U8", ("1"):rep(9, ","), 0, 1) .. "}", "\0"), "9 axes", "limit is 8")
    assertRefused(string.pack("<i8", 100000001) .. "{", "100000001 bytes", "limit is 100000000")
    assertRefused(withHeader('{"w":' .. ("["):rep(99) .. ("]"):rep(99) .. "}"), "nested more than")
  end)

  it("says what another kind of file is", function()
    assertRefused("version https://git-lfs.github.com/spec/v1\n", "not a safetensors file", "Git LFS pointer")
    assertRefused("Once upon a time", "not a safetensors file")
  end)

  it("names a path that cannot be read or written", function()
    assertFails(function() oa.load(path) end, "load: cannot read " .. path, "No such file")
    assertFails(function() oa.load(folder) end, folder, "it is a folder")
    assertFails(function() oa.save(folder, {}) end, "save: cannot write " .. folder, "it is a folder")
    assertFails(function() oa.save(folder .. "/absent/x", {}) end, folder .. "/absent/x", "No such file")
    assertFails(function() oa.save(path .. "\0x", {}) end, "zero byte")
    assertFails(function() oa.save("", {}) end, "the path is empty")
    assert.is_true((select(2, support.run("mkfifo " .. path))))
    assertFails(function() oa.load(path) end, "not a regular file")
    assertFails(function() oa.save(path, {}) end, "not a regular file")
  end)

  it("refuses what it cannot save, before it touches the file", function()
    local m = oa.ones { 1 }
    local function assertSaveFails(matrices, metadata, ...)
      assertFails(function() oa.save(path, matrices, metadata) end, "save: ", "safetensors_spec.lua:", ...)
    end
    assertSaveFails(m, nil, "matrices by name")
    assertSaveFails({ m }, nil, "matrices by name")
    assertSaveFails({ w = { 1, 2 } }, nil, '"w" must be a matrix')
    assertSaveFails({ __metadata__ = m }, nil, "reserves")
    assertSaveFails({ ["\255"] = m }, nil, "UTF-8")
    assertSaveFails({ ["a\0b"] = m }, nil, "zero byte")
    assertSaveFails({ w = m }, "notes", "metadata must be strings by name")
    assertSaveFails({ w = m }, { step = 3 }, '"step" must be a string, got 3')
    assertSaveFails({ w = m }, { note = "\255" }, "UTF-8")
    assertFails(function() oa.save({ w = m }, path) end, "the path must be a string")
    assertFails(function() oa.save(folder .. "/x.GGUF", { w = m }) end, "not .gguf")
    assert.same({}, support.listFolder(folder))
  end)

  it("replaces the file behind a link and keeps its permissions", function()
    oa.save(path, {})
    support.run(("cd %s && chmod 606 model.safetensors && ln -s model.safetensors latest"):format(folder))
    oa.save(folder .. "/latest", { w = oa.ones { 1 } })
    assertMatrix("f32", { 1 }, { 1 }, oa.load(path).w)
    assert.equal("606\n", (support.run("stat -c %a " .. path)))
    assert.same({ "latest", "model.safetensors" }, support.listFolder(folder))
  end)

  it("saves under the longest file name", function()
    local name = ("n"):rep(255)
    oa.save(folder .. "/" .. name, {})
    assert.same({ name }, support.listFolder(folder))
  end)

  it("saves or raises, and loads, whichever allocation fails", function()
    local native = require "oa.native"
    local x = oa.matrix { { 1, 2 }, { 3, 4 } }
    local matrices = { x = x, turned = x:permute { 1, 0 } }
    collectgarbage()
    local objects, nth = native.liveObjects(), 0
    repeat
      nth = nth + 1
      support.writeFile(path, "earlier")
      native.failAllocation(nth)
      local saved, message = pcall(oa.save, path, matrices, { k = "v" })
      local loaded = saved and oa.load(path) -- which collects and tries again
      local unused = native.failAllocation(0)
      if saved then
        assertMatrix("f32", { 2, 2 }, { { 1, 3 }, { 2, 4 } }, loaded.turned)
        for _, matrix in pairs(loaded) do matrix:free() end
      else
        assert.matches("save: out of memory", message)
        assert.equal("earlier", support.readFile(path))
      end
      assert.same({ "model.safetensors" }, support.listFolder(folder))
      assert.equal(objects, native.liveObjects())
    until unused > 0
    assert.is_true(nth > 10)
  end)

  describe("when the disk takes only part of a file", function()
    local SIZE = #oa.serialize { a = oa.ones { 3 }, b = oa.ones { 2 } }

    local function saveWithLimit(bytes)
      local code = ("local oa = require 'oa' oa.save(%q, { a = oa.ones { 3 }, b = oa.ones { 2 } })"):format(path)
      local command = "prlimit --core=0 --fsize=%d %s -e %s"
      return support.run(command:format(bytes, support.binary, support.quote(code)))
    end

    it("leaves the earlier file whole, and nothing else, wherever the write fails", function()
      support.writeFile(path, "earlier")
      for limit = 0, SIZE - 1 do
        local output = saveWithLimit(limit)
        assert.matches("save: cannot write " .. path .. ": File too large", output, 1, true)
        assert.equal("earlier", support.readFile(path))
        assert.same({ "model.safetensors" }, support.listFolder(folder))
      end
      assert.equal("", (saveWithLimit(SIZE)))
      assertMatrix("f32", { 2 }, { 1, 1 }, oa.load(path).b)
    end)

    it("leaves the earlier file whole when the process is killed", function()
      local tokens = support.writeFile(folder .. "/ids.npy", "earlier")
      local code = [[
        local parts = %d
        require("oa").data.saveTokens(%q, function()
          parts = parts - 1
          return parts >= 0 and { 1, 2, 3 } or io.popen("kill -KILL $PPID"):close()
        end)
      ]]
      for _, parts in ipairs { 0, 1, 5000 } do
        assert.is_false((select(2, support.runLua(code:format(parts, tokens)))))
        assert.equal("earlier", support.readFile(tokens))
      end
      assert.equal(2, #support.listFolder(folder)) -- each removed the temporary file of the one before
    end)
  end)
end)

describe("JSON", function()
  local files = require "oa.native.files"

  it("is written compactly with sorted keys, and read back exactly", function()
    assert.equal('{"a":[1,2.0,"é\\n"],"b":true,"c":{}}', files.encodeJson { c = {}, b = true, a = { 1, 2.0, "é\n" } })
    local numbers = files.decodeJson(files.encodeJson { math.mininteger, 0.1 + 0.2, 2.0 })
    assert.same({ math.mininteger, 0.1 + 0.2, 2 }, numbers)
    assert.same({ "integer", "float" }, { math.type(numbers[1]), math.type(numbers[3]) })
    assert.same({ a = { [2] = "😀" } }, files.decodeJson '{"a": [null, "\\ud83d\\ude00"], "b": null}')
  end)

  it("nests as deeply as a checkpoint may", function()
    local nested = "leaf"
    for _ = 1, 40 do nested = { inner = nested } end
    assert.same(nested, files.decodeJson(files.encodeJson(nested)))
  end)

  it("refuses what it cannot hold", function()
    local cycle = {}
    cycle.self = cycle
    for _, value in ipairs { 0 / 0, math.huge, print, "\255", { 1, a = 2 }, cycle, oa.ones { 1 } } do
      assertFails(function() files.encodeJson { value } end, "encodeJson: ")
    end
    assertFails(function() files.decodeJson '{"a": 1,}' end, "not valid JSON at byte 9")
  end)
end)

describe("crc32", function()
  local crc32 = require("oa.native.files").crc32

  it("gives the standard check value, whole or in parts", function()
    assert.equal(0xcbf43926, crc32 "123456789")
    assert.equal(0xcbf43926, crc32("6789", crc32("", crc32 "12345")))
  end)

  it("covers a matrix's elements in its own order", function()
    assert.equal(0xcbf43926, crc32(oa.fromBytes("987654321", { 3, 3 }, "u8"):flip()))
    assert.equal(5, crc32(oa.zeros { 0 }, 5))
  end)
end)
