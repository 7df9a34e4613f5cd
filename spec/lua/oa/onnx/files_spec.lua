-- What a file may hold, and how a bad one is refused.
local oa = require "oa"
local graphs = require "spec.lua.oa.onnx.support"
local support = require "spec.support"

local assertClose, assertFails = support.assertClose, support.assertFails

local function refuses(given, ...) return assertFails(function() graphs.load(given) end, "onnx.load:", ...) end
local function refusesBytes(bytes, ...)
  assertFails(function() oa.onnx.load { bytes = bytes } end, "onnx.load:", ...)
end
local function holding(tensor) return { "y = Identity w", weights = { w = tensor } } end

local function varint(number)
  return number < 128 and string.char(number) or string.char(number % 128 + 128) .. varint(number // 128)
end

local function field(number, bytes) return varint(8 * number + 2) .. varint(#bytes) .. bytes end

describe("an ONNX file", function()
  it("may hold its elements in the typed fields", function()
    for _, case in ipairs {
      { "f32", 1, "float_data", { 1.5, -2 }, { 1.5, -2 } },
      { "f64", 11, "double_data", { 1.5, -2 }, { 1.5, -2 } },
      { "i64", 7, "int64_data", { 1 << 40, -2 }, { 1 << 40, -2 } },
      { "i32", 6, "int32_data", { 7, -2 }, { 7, -2 } },
      { "u8", 2, "int32_data", { 200, 3 }, { 200, 3 } },
      { "bool", 9, "int32_data", { 1, 0 }, { 1, 0 } },
      { "f16", 10, "int32_data", { 0x3E00, 0xC000 }, { 1.5, -2 } },
      { "bf16", 16, "int32_data", { 0x3FC0, 0xC000 }, { 1.5, -2 } },
    } do
      local y = graphs.load(holding { dims = { 2 }, data_type = case[2], [case[3]] = case[4] })()
      assert.same({ case[1], case[5] }, { y:dtype(), y:toTable() })
    end
  end)

  it("may list its nodes in any order, and its weights among the inputs", function()
    local model = graphs.load { "y = Neg t", "t = Add x w", inputs = "w x", weights = { w = oa.ones { 2 } } }
    assertClose({ -2, -3 }, model(oa.matrix { 1, 2 }))
  end)

  it("is refused with all that it needs in one message", function()
    local branch = graphs.graph { "z = Loop", outputs = "z" }
    local message = refuses {
      "a = com.example.Fancy x", "b = NonMaxSuppression x", { "c = Relu x", leak = 0.5 },
      { "d = Pad x x", mode = "mirror" },
      { "e = Cast x", to = 3 }, { "f = Flatten x", axis = "last" }, "g h = Abs x", "i = Neg x x",
      { "y = If x", then_branch = branch, else_branch = branch }, { "r = RandomNormalLike x", seed = 1.0 },
      inputs = "x:8", weights = { w = { dims = { 1 }, data_type = 17, raw_data = "\0" } },
    }
    assert.equal("the op types Abs with 2 outputs, Loop, Neg with 2 inputs, NonMaxSuppression, com.example.Fancy; "
      .. "the attributes axis = last of Flatten, leak of Relu, mode = mirror of Pad, seed of RandomNormalLike; "
      .. "the dtypes float8e4m3fn, int8, string", message:match "lacks: (.*)")
    refuses({ "y = Relu x", inputs = "x", opset = 99 }, "opset 99")
  end)

  it("is refused if its graph is not whole", function()
    refuses({ "y = Add x t", "t = Relu y", inputs = "x" }, "cycle")
    refuses({ "y = Relu y" }, "cycle")
    refuses({ "y = Relu ghost" }, "nothing makes the value 'ghost'")
    refuses({ "y = Relu x", "y = Neg x", inputs = "x" }, "two values called 'y'")
    refuses({ "y = Add x", inputs = "x" }, "the Add 'y' lacks its y")
    refuses({ "y = Concat x", inputs = "x" }, "lacks its axis")
    refuses(holding { dims = { 1 << 20, 1 << 20 }, data_type = 1, raw_data = "1234" }, "'w' has 4 bytes")
    refuses(holding { dims = { -1 }, data_type = 1 }, "[-1]")
    refuses(holding { dims = { 1, 1, 1, 1, 1, 1, 1, 1, 1 }, data_type = 1, raw_data = "1234" }, "9 axes")
    local weights = { w = oa.ones { 1, 3, 1 }, r = oa.ones { 1, 3, 1 } }
    refuses({ "y = LSTM x w r", inputs = "x", weights = weights }, "the LSTM 'y'", "[1, 3, 1]")
  end)

  it("is refused if it is something else, too deep, or of too many parts", function()
    refusesBytes("", "not an ONNX model")
    refusesBytes("version https://git-lfs.github.com/spec/v1\n", "not an ONNX model")
    refusesBytes(oa.serialize { x = oa.ones { 4 } }, "not an ONNX model")
    local nested = ""
    for _ = 1, 2000 do nested = field(1, field(5, field(6, nested))) end -- a node's attribute's graph
    refusesBytes(field(7, nested), "nested more than")
    refusesBytes(field(7, field(1, "")):rep(100000), "too many parts")
    assertFails(function() oa.onnx.load "no/such.onnx" end, "onnx.load: cannot read no/such.onnx")
  end)

  it("gives an error that names the loader, or a model, wherever it is cut or changed", function()
    local bytes = graphs.bytes {
      { "t = Gemm x w b", transB = 1 }, "s = Shape t", { "u = Softmax t", axis = 1 }, "y = Reshape u s",
      inputs = "x:f32[n,2]", weights = { w = oa.ones { 2, 2 }, b = oa.ones { 2 } },
    }
    for position = 1, #bytes do
      local after = bytes:sub(position + 1)
      for _, rest in ipairs { "", "\0" .. after, "\127" .. after, "\255" .. after } do
        local ok, outcome = pcall(oa.onnx.load, { bytes = bytes:sub(1, position - 1) .. rest })
        assert(ok or outcome:find "onnx.load: ", outcome)
      end
    end
  end)

  it("shows its names as text", function()
    assert.is_nil(tostring(graphs.load { "y = Relu \27[2J", inputs = "\27[2J" }):find "\27")
    assert.is_nil(refuses({ "y = \27[2J x", inputs = "x" }):find "\27")
  end)

  describe("with its weights in another file", function()
    local folder

    local function save(entries)
      local external = {}
      for key, value in pairs(entries) do table.insert(external, { key = key, value = value }) end
      local tensor = { dims = { 2 }, data_type = 1, data_location = 1, external_data = external }
      return support.writeFile(folder .. "/model/m.onnx", graphs.bytes(holding(tensor)))
    end

    local function refusesEntries(entries, ...) assertFails(function() oa.onnx.load(save(entries)) end, ...) end

    before_each(function()
      folder = support.temporaryFolder()
      support.run(("cd %s && mkdir -p model/sub && ln -s ../secret model/link"):format(support.quote(folder)))
      support.writeFile(folder .. "/model/sub/w.bin", ("<fff"):pack(1, 2, 3))
      support.writeFile(folder .. "/secret", ("<fff"):pack(7, 8, 9))
    end)

    it("reads them at their offset", function()
      assertClose({ 2, 3 }, oa.onnx.load(save { location = "sub/w.bin", offset = "4", length = "8" })())
      assertClose({ 1, 2 }, oa.onnx.load(save { location = "sub/w.bin" })())
    end)

    it("reads nothing outside its folder", function()
      for _, location in ipairs { "../secret", "link", folder .. "/secret", "sub/../../secret" } do
        refusesEntries({ location = location }, "outside its folder")
      end
      refusesBytes(support.readFile(save { location = "sub/w.bin" }), "must be loaded from its path")
    end)

    it("names a file that is missing or short", function()
      refusesEntries({ location = "gone.bin" }, "gone.bin, which is missing")
      refusesEntries({ location = "sub/w.bin", offset = "8" }, "w.bin is truncated")
      refusesEntries({ location = "sub/w.bin", offset = "x" }, "w.bin is truncated")
      refusesEntries({ location = "sub/w.bin", length = "12" }, "has 12 bytes")
    end)
  end)
end)
