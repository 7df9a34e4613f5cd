local oa = require "oa"
local support = require "spec.support"

local assertFails = support.assertFails
local FIXTURES = "spec/fixtures/files/"
local CUBE = oa.arange(24):reshape { 2, 3, 4 }:toTable()

local function assertMatrix(dtype, shape, values, matrix)
  assert.same({ dtype, shape, values }, { matrix:dtype(), matrix:shape(), matrix:toTable() })
end

---Calls `check` with a fixture as loaded from its file, mapped, and from a string.
local function eachWay(name, check)
  check(oa.load(FIXTURES .. name))
  check(oa.load(FIXTURES .. name, { mmap = true }))
  check(oa.deserialize(support.readFile(FIXTURES .. name)))
end

local function npy(header, elements)
  return "\x93NUMPY\1\0" .. string.pack("<s2", header) .. (elements or "")
end

local function described(description, shape)
  return ("{'descr': %s, 'fortran_order': False, 'shape': %s}"):format(description, shape)
end

local function assertRefused(bytes, ...)
  assertFails(function() oa.deserialize(bytes) end, "deserialize: ", "numpy_spec.lua:", "the string", ...)
end

describe(".npy", function()
  it("loads header versions 1 to 3", function()
    for major = 1, 3 do
      eachWay(("version%d.npy"):format(major), function(m, ...)
        assertMatrix("f32", { 2, 3, 4 }, CUBE, m)
        assert.equal(0, select("#", ...))
      end)
    end
  end)

  it("is written byte for byte as NumPy writes it", function()
    local path, expected = support.temporaryFolder() .. "/cube.NPY", support.readFile(FIXTURES .. "version1.npy")
    local cube = oa.matrix(CUBE):permute { 2, 0, 1 }:copy():permute { 1, 2, 0 }
    oa.save(path, cube)
    assert.equal(expected, support.readFile(path))
    assert.equal(expected, oa.serialize(cube))
  end)

  it("returns every dtype that NumPy has, and refuses bf16", function()
    for _, dtype in ipairs { "f32", "f64", "f16", "i32", "i64", "u8" } do
      assertMatrix(dtype, { 2 }, { 1, 200 }, oa.deserialize(oa.serialize(oa.matrix({ 1, 200 }, dtype))))
    end
    assertFails(function() oa.serialize(oa.ones({ 1 }, "bf16")) end, "NumPy has no bf16; cast")
  end)

  it("takes a header as other writers spell it", function()
    local header = '{ "shape":(1L,2L) ,"fortran_order":False,\t"descr":"=u2"}\n'
    assertMatrix("i32", { 1, 2 }, { { 1, 2 } }, oa.deserialize(npy(header, "\1\0\2\0")))
  end)

  it("refuses objects and other elements that no dtype has, by name", function()
    assertFails(function() oa.load(FIXTURES .. "objects.npy") end, "objects.npy holds '|O'", "could run code")
    assertRefused(npy(described("'<U3'", "(0,)")), "strings")
    assertRefused(npy(described("'<c8'", "(0,)")), "complex")
    assertRefused(npy(described("'<u8'", "(0,)")), "'<u8'", "astype")
    assertRefused(npy(described("'float32'", "(0,)")), "'float32'", "not spelled as NumPy saves")
    assertRefused(npy(described("[('x', '<f4')]", "(0,)")), "records")
  end)

  it("refuses every truncation, a second array, and a header that is wrong or past a limit", function()
    local bytes = support.readFile(FIXTURES .. "version2.npy")
    for length = 1, #bytes - 1 do
      assertRefused(bytes:sub(1, length), "is truncated")
    end
    assertRefused(bytes .. bytes, "several arrays")
    assertRefused("\x93NUMPY\4\0\0\0\0\0", "version 4.0")
    assertRefused("\x93NUMPY\2\0\0\0\0\1", "16777216 bytes; the limit is 1048576")
    assertRefused(npy(described("'|u1'", "(1,1,1,1,1,1,1,1,1)"), "\0"), "9 axes; the limit is 8")
    assertRefused(npy(described("'<f4'", "(1099511627776,)")), "is truncated", "[1099511627776]")
    assertRefused(npy(described("'<f4'", "(4611686018427387904, 4)")), "damaged")
    assertRefused(npy(described("'>f4'", "(0, 1125899906842624)")), "[0, 1125899906842624], which is too large")
    for _, shape in ipairs { "(-1,)", "(1.5,)", "[1]", "(1 1)", "(99999999999999999999,)", "(1,), 'more': 1" } do
      assertRefused(npy(described("'|u1'", shape), "\0"), "describes no array")
    end
    assertRefused(npy("{'descr': '|u1', 'shape': (1,)}", "\0"), "describes no array")
  end)

  it("holds one matrix and no metadata", function()
    local folder, m = support.temporaryFolder(), oa.ones { 1 }
    assertFails(function() oa.save(folder .. "/x.npy", { w = m }) end, "holds one matrix")
    assertFails(function() oa.save(folder .. "/x.npy", m, { k = "v" }) end, "no metadata")
    assertFails(function() oa.save(folder .. "/x.safetensors", m) end, "one matrix goes into an .npy file")
    assert.same({}, support.listFolder(folder))
  end)
end)

describe(".npz", function()
  it("loads compressed arrays of every type, byte order and layout", function()
    local floats = { -1.5, 65504, 1 }
    local types = {
      f2 = { "f16", floats },
      f4 = { "f32", floats },
      f8 = { "f64", floats },
      i1 = { "i32", { -128, 127, 1 } },
      i2 = { "i32", { -32768, 32767, 1 } },
      i4 = { "i32", { -(1 << 31), (1 << 31) - 1, 1 } },
      i8 = { "i64", { math.mininteger, math.maxinteger, 1 } },
      u1 = { "u8", { 0, 255, 1 } },
      u2 = { "i32", { 0, 65535, 1 } },
      u4 = { "i64", { 0, (1 << 32) - 1, 1 } },
    }
    eachWay("compressed.npz", function(arrays, metadata)
      for code, case in pairs(types) do
        assertMatrix(case[1], { 3 }, case[2], arrays["<" .. code])
        assertMatrix(case[1], { 3 }, case[2], arrays[">" .. code])
      end
      assertMatrix("f32", { 2, 3, 4 }, CUBE, arrays.columnMajor)
      assertMatrix("i32", { 2, 3, 4 }, CUBE, arrays.bigColumnMajor)
      assertMatrix("f64", { 1 }, { 7 }, arrays.scalar)
      assertMatrix("f32", { 2, 0, 3 }, { {}, {} }, arrays.empty)
      assertMatrix("bool", { 2 }, { 1, 0 }, arrays.bool)
      assertMatrix("f32", { 1 }, { 1 }, arrays["größe/权重"])
      assert.same({}, metadata)
    end)
  end)

  it("loads plain and ZIP64 archives", function()
    assert.is_truthy(support.readFile(FIXTURES .. "zip64.npz"):find("PK\6\6", 1, true))
    for _, name in ipairs { "plain.npz", "zip64.npz" } do
      eachWay(name, function(arrays)
        assertMatrix("f32", { 2, 3, 4 }, CUBE, arrays.arr_0)
        assertMatrix("i64", { 2 }, { 3, 1 }, arrays.labels)
      end)
    end
  end)

  it("is written and read back", function()
    local path = support.temporaryFolder() .. "/arrays.npz"
    oa.save(path, { cube = oa.matrix(CUBE), ["é"] = oa.matrix({ 7 }, "u8") })
    assert.equal("PK\3\4", support.readFile(path):sub(1, 4))
    assertFails(function() oa.save(path, { w = oa.ones({ 1 }, "bf16") }) end, "bf16")
    assertFails(function() oa.save(path, { ["\255"] = oa.ones { 1 } }) end, "UTF-8")
    assertFails(function() oa.save(path, {}) end, "at least one")
    local longest = ("x"):rep(65531)
    assertFails(function() oa.save(path, { [longest .. "x"] = oa.ones { 1 } }) end, "limit of 65531 bytes")
    oa.save(path .. ".npz", { [longest] = oa.ones { 1 } })
    assert.equal(longest, (next((oa.load(path .. ".npz")))))
    local arrays = oa.load(path)
    assertMatrix("f32", { 2, 3, 4 }, CUBE, arrays.cube)
    assertMatrix("u8", { 1 }, { 7 }, arrays["é"])
  end)

  it("holds any mix of sizes and views, and gives equal bytes in every time zone", function()
    local folder = support.temporaryFolder()
    local code = [[
      local wide = oa.arange(6000):reshape { 2, 3000 }
      oa.save(%q, { empty = oa.zeros { 0 }, wide = wide, ["a\tview\n"] = wide:transpose(0, 1) })]]
    for _, zone in ipairs { "EAST-13", "WEST+11" } do
      local script = support.writeFile(folder .. "/save.lua", code:format(folder .. "/" .. zone .. ".npz"))
      assert.equal("", (support.run(("TZ=%s %s -l oa %s"):format(zone, support.binary, script))))
    end
    assert.is_true(support.readFile(folder .. "/EAST-13.npz") == support.readFile(folder .. "/WEST+11.npz"))
    local arrays, wide = oa.load(folder .. "/EAST-13.npz"), oa.arange(6000):reshape { 2, 3000 }
    assertMatrix("f32", { 0 }, {}, arrays.empty)
    assert.same(wide:toTable(), arrays.wide:toTable())
    assert.same(wide:transpose(0, 1):toTable(), arrays["a\tview\n"]:toTable())
  end)

  it("refuses a name that could not be read back, and keeps the earlier file", function()
    local path = support.temporaryFolder() .. "/arrays.npz"
    oa.save(path, { w = oa.matrix({ 7 }, "u8") })
    assertFails(function() oa.save(path, { ["a\1"] = oa.ones { 1 } }) end, "control character")
    assertMatrix("u8", { 1 }, { 7 }, oa.load(path).w)
  end)

  it("refuses objects, other archives, changed elements and every truncation", function()
    assertFails(function() oa.load(FIXTURES .. "objects.npz") end, '"names.npy" in ' .. FIXTURES, "could run code")
    local bytes = support.readFile(FIXTURES .. "plain.npz")
    assertRefused(bytes:gsub("labels%.npy", "m/data.pkl"), "no .npz file", "torch.save")
    assertRefused(bytes:gsub(string.pack("<f", 23), string.pack("<f", 24)), '"arr_0.npy"', "CRC")
    for length = 1, #bytes - 1 do
      assertRefused(bytes:sub(1, length), "truncated")
    end
  end)
end)

describe("a mapped file", function()
  local numbers = oa.arange(40000):cast "f32":reshape { 200, 200 }

  local function mappings(path)
    return select(2, support.readFile("/proc/self/maps"):gsub(path:gsub("%p", "%%%0"), ""))
  end

  it("takes no memory of its own, is never written to, and goes with its last view", function()
    local path = support.temporaryFolder() .. "/weights.safetensors"
    oa.save(path, { big = numbers, small = oa.ones { 2 } })
    local bytes, live = support.readFile(path), oa.memory().live
    local big = oa.load(path, { mmap = true }).big
    assert.is_true(oa.memory().live - live < 1000)
    assert.equal(1, mappings(path))
    assert.equal(oa.copyToHost(numbers), oa.copyToHost(big))
    big:fillInPlace(3)
    assert.equal(bytes, support.readFile(path))
    local row = big[199]
    big:free()
    assert.equal(3, row:at(199))
    row:free()
    assert.equal(0, mappings(path))
  end)

  it("outlives a save over it", function()
    local path = support.temporaryFolder() .. "/weights.npy"
    oa.save(path, numbers)
    local mapped = oa.load(path, { mmap = true })
    oa.save(path, mapped * 2)
    assert.same({ 39999, 79998 }, { mapped:at(199, 199), oa.load(path):at(199, 199) })
  end)

  it("gives unaligned and column-major elements rightly", function()
    local path, elements = support.temporaryFolder() .. "/odd.npy", oa.copyToHost(numbers)
    for padding = 0, 3 do
      local header = "{'descr': '<f4', 'fortran_order': True, 'shape': (200, 200)}" .. (" "):rep(padding)
      local mapped = oa.load(support.writeFile(path .. padding, npy(header, elements)), { mmap = true })
      assert.equal(elements, oa.copyToHost(mapped:permute { 1, 0 }))
    end
    assertFails(function() oa.load(path, { map = true }) end, "map", "mmap")
  end)
end)
