-- Whatever loads from a path loads from the file's contents too. The formats of `oa.load` have that in their own specs.
local oa = require "oa"
local freeze = require("spec.lua.oa.nn.support").freeze
local support = require "spec.support"

local nn, assertFails = oa.nn, support.assertFails

describe("a file's contents", function()
  local path
  before_each(function() path = support.temporaryFolder() .. "/file" end)

  local function contentsOf(file) return { bytes = support.readFile(file) } end

  local function firstTokens(source) return oa.data.tokens(source):read(0, 3) end

  local pixels = oa.arange(12):cast "u8":reshape { 3, 2, 2 }
  for name, case in pairs {
    text = { oa.data.text, "a\r\nb", "a\nb" },
    CSV = { oa.data.csv, "x,y\n1,2\n", oa.matrix { { 1, 2 } } },
    IDX = { oa.data.idx, "\0\0\8\1\0\0\0\2\7\9", oa.matrix({ 7, 9 }, "u8") },
    PNG = { oa.data.image, oa.data.encodePng(pixels), pixels },
    tokens = { firstTokens, oa.serialize(oa.arange(3)), oa.arange(3) },
  } do
    it("give what the file does, as " .. name, function()
      local read, bytes, expected = table.unpack(case)
      assert.equal(freeze(expected), freeze((read(support.writeFile(path, bytes)))))
      assert.equal(freeze(expected), freeze((read { bytes = bytes })))
    end)
  end

  it("restore a checkpoint, and are what serializeCheckpoint gives", function()
    local entries, fresh = { model = nn.Linear(2, 2), step = 7 }, nn.Linear(2, 2)
    oa.saveCheckpoint(path, entries)
    local saved = { bytes = oa.serializeCheckpoint(entries) }
    assert.same(contentsOf(path), saved)
    local nextDraws = oa.rand { 4 }:toTable()
    assert.same({ step = 7 }, oa.loadCheckpoint(saved))
    assert.same({ step = 7 }, oa.loadCheckpoint(saved, { model = fresh }))
    assert.same(freeze(entries.model:stateDict()), freeze(fresh:stateDict()))
    assert.same(nextDraws, oa.rand { 4 }:toTable())
  end)

  it("restore an adapter", function()
    local model, fresh = nn.Sequential { nn.Linear(2, 2) }, nn.Sequential { nn.Linear(2, 2) }
    local parameters = nn.LoRA.apply(model)
    nn.LoRA.save(model, path)
    assert.same(freeze(parameters), freeze(nn.LoRA.load(fresh, contentsOf(path))))
  end)

  it("give the model and the tokenizer of a GGUF file, and of a checkpoint", function()
    local file, ids = "spec/fixtures/pretrained/llama-q8_0.gguf", oa.matrix({ { 40, 300, 7 } }, "i32")
    local function behaviour(model, tokenizer) return { freeze(model(ids)), tokenizer:encode "the 12 hats" } end
    assert.same(behaviour(oa.models.fromPretrained(file)), behaviour(oa.models.fromPretrained(contentsOf(file))))
    assertFails(function() oa.models.fromPretrained { bytes = oa.serialize {} } end, "the string is not a model")

    local model, tokenizer = oa.models.GPT { vocabulary = 301, width = 4, blocks = 1, heads = 1 }, oa.tokenizer.byte()
    local entries = { model = model, modelDescription = model:toTable(), tokenizer = tokenizer:toTable() }
    local saved = { bytes = oa.serializeCheckpoint(entries) }
    assert.same(behaviour(model:eval(), tokenizer), behaviour(oa.models.fromCheckpoint(saved)))
  end)

  it("are called the string in errors, and are never taken for a path", function()
    local bytes = oa.serializeCheckpoint { model = nn.Linear(1, 1) }
    local function assertRefused(source, objects, ...)
      assertFails(function() oa.loadCheckpoint(source, objects) end, "strings_spec.lua:", ...)
    end
    assertRefused({ bytes = bytes:sub(1, -2) }, nil, "the string is truncated")
    assertRefused({ bytes = oa.serialize {} }, nil, "the string is not a checkpoint")
    assertRefused({ bytes = bytes }, { model = nn.Linear(2, 1) }, 'the string does not fit "model"')
    assertRefused({ bytes = bytes }, { critic = nn.Linear(1, 1) }, 'the string has no object "critic"')
    for _, source in ipairs { bytes, { bytes }, { bytes = 1 }, { bytes = bytes, mmap = true } } do
      assertRefused(source, nil, "loadCheckpoint: the source must be a path or {bytes = contents}")
    end
    assertFails(function() oa.serializeCheckpoint { hook = print } end, "serializeCheckpoint: hook is a function")
  end)
end)
