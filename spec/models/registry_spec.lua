local oa = require "oa"
local pretrained = require "spec.models.pretrained.support"
local support = require "spec.support"
local assertFails, check, models = support.assertFails, oa.check, oa.models

local function newClass()
  local Scale = models.Model:extend "Scale"
  Scale.schema = { factor = check.positive(2) }
  function Scale:init(given) self.weight = oa.nn.parameter(oa.matrix { self:configure(given).factor }) end
  function Scale:forward(x) return x * self.weight end
  return Scale
end

describe("the built-in families", function()
  local function filesRunBy(code)
    return (support.runLua('local models = require("oa").models ' .. code .. [[
      local files = {}
      for name in pairs(package.loaded) do files[#files + 1] = name:match "^oa%.models%.families%.(.*)" end
      table.sort(files)
      io.write(table.concat(files, " "))]]))
  end

  it("run only when they are needed", function()
    assert.equal("", filesRunBy "local _ = models.LanguageModel")
    assert.equal("mlp", filesRunBy "local _ = models.MLP")
    assert.equal("gpt moe", filesRunBy 'models.fromTable { architecture = "moe", config = { vocabulary = 2 } }')
    assert.equal("llama", filesRunBy(("models.fromPretrained %q"):format(pretrained.FIXTURES .. "llama")))
  end)

  it("are found without the package library, and whatever their file is called", function()
    local code = 'local oa = require "oa"; package = nil; print(oa.models.LSTM.architecture, oa.models.Absent)'
    assert.equal("lstm\tnil\n", (support.runLua(code)))
  end)

  it("each have a class name of their own, and an architecture without a hyphen", function()
    assert.equal("", (support.runLua [[
      local models = require("oa").models
      for architecture, class in pairs(models.families()) do
        assert(models[getmetatable(class).__name:match "%S+"] == class and not architecture:find "-", architecture)
      end]]))
  end)
end)

describe("models.register", function()
  it("lets a checkpoint name a class, which is the latest under that name", function()
    local first, second = newClass(), newClass()
    models.register("spec-scale", first)
    local model = first { factor = 3 }
    local bytes = oa.serializeCheckpoint { model = model, modelDescription = model:toTable() }
    models.register("spec-scale", second)
    second.isSecond = true
    local loaded, tokenizer = models.fromCheckpoint { bytes = bytes }
    assert.same({ 6, true }, { loaded(oa.matrix { 2 }):scalar(), loaded.isSecond, tokenizer })
    assert.equal(second, models.families()["spec-scale"])
    assert.is_nil(models.Scale)
  end)

  it("refuses a built-in name, even one whose file has not run", function()
    local code = 'local models = require("oa").models; models.register("gru", models.Model:extend "Mine")'
    assert.matches('"gru" is a built-in architecture', support.runLua(code), 1, true)
  end)

  it("refuses what is no class of its own, and a faulty description of files", function()
    for _, stranger in ipairs { oa.nn.Linear, newClass()(), {}, 5, false } do
      assertFails(function() models.register("spec-bad", stranger) end, "a subclass of oa.models.Model")
    end
    assertFails(function() models.register("spec-bad", models.GPT) end, 'the class is "gpt" already')
    local published = { embedding = "tokens", head = "head", gguf = { type = "bad", config = print } }
    assertFails(function() models.register("spec-bad", newClass(), published) end, "gguf: layers must be a table")
    assertFails(function() models.fromTable { architecture = "spec-bad" } end, '"gpt", "gpt2"', 'got "spec-bad"')
  end)

  it("teaches fromPretrained a new model_type, whose reader may take a field that the others refuse", function()
    local folder = pretrained.copy("llama", { model_type = "spec-window", sliding_window = 4 })
    local config = models.fromPretrained(pretrained.FIXTURES .. "llama").config
    local Windowed, window = models.Llama:extend "Windowed", nil
    local function read(settings)
      window = settings:need("sliding_window", check.count())
      settings:pass(table.concat(require("oa.options").sortedKeys(settings.values), " "))
      return config
    end
    assertFails(function() models.fromPretrained(folder) end, 'model_type = "spec-window" is not supported')
    local format = { type = "spec-window", config = read }
    models.register("spec-window", Windowed, { embedding = "model.embed_tokens", head = "lm_head", folder = format })
    assert.same({ "spec-window", 4 }, { models.fromPretrained(folder).architecture, window })
  end)

  it("loads a tied weight into a family that has its head before its embedding", function()
    local source = support.readFile("models/llama.lua"):gsub('register%("llama"', 'register("my-llama"')
    source = source:gsub("  self.model = {", "  self.lm_head = false\n%0")
    assert.equal("my-llama\tlm_head.weight\ttrue\n", (support.runLua(([[
      local oa = require "oa"
      local folder, ids = %q, oa.arange(4):reshape { 1, 4 }
      local expected = oa.models.fromPretrained(folder)(ids)
      load(%q)()
      local model = oa.models.fromPretrained(folder)
      local first = model:namedParameters()()
      print(model.architecture, first, (model(ids) - expected):abs():max():scalar() == 0)
    ]]):format(pretrained.FIXTURES .. "llama", source))))
  end)
end)

describe("a transformer whose config has no endTokens and no generation", function()
  it("may be given them later", function()
    local model = models.GPT2 { vocabulary = 2, context = 8, width = 2, blocks = 1, heads = 1 }
    model.generation = { tokens = 3 }
    assert.equal(3, #model:generate { 0 })
    model.endTokens = { 0, 1 }
    assert.same({}, model:generate { 0 })
  end)
end)

describe("a language model's checkpoint", function()
  it("must hold its tokenizer", function()
    local model = models.RNN { vocabulary = 2, width = 2 }
    local bytes = oa.serializeCheckpoint { model = model, modelDescription = model:toTable() }
    assertFails(function() models.fromCheckpoint { bytes = bytes } end, "lacks", "tokenizer")
  end)
end)
