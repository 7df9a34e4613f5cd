-- Generating from a model that changes, or that is not quite what a built-in one is.
local oa = require "oa"
local support = require "spec.support"
local vulkan = require "spec.gpu.support"
local assertFails, models, nn = support.assertFails, oa.models, oa.nn

local function scramble(parameters)
  for _, parameter in ipairs(parameters) do
    oa.noGrad(oa.assign, parameter, oa.randN(parameter:shape()))
  end
end

local function newModel(name)
  oa.setRngSeed(2)
  local sizes = name == "Llama" and { context = 64, hidden = 16, heads = 2 } or {}
  sizes.vocabulary, sizes.width, sizes.blocks = 64, 16, 2
  local model = models[name](sizes)
  scramble(model:parameters())
  return model
end

local function greedy(more)
  more.tokens, more.temperature = more.tokens or 10, 0
  return more
end

local IDS = oa.matrix({ { 1, 2, 3 } }, "i32"):keep()

-- Each prepares a model, and returns what changes it.
local CHANGES = {
  ["a write in place"] = function(model) return function() scramble(model:parameters()) end end,
  ["an adapter"] = function(model) return function() scramble(nn.LoRA.apply(model)) end end,
  ["an adapter's alpha"] = function(model)
    scramble(nn.LoRA.apply(model))
    return function() (model.head or model.lm_head).alpha = 80 end
  end,
  ["a new parameter"] = function(model)
    local embedding = model.tokens or model.model.embed_tokens
    return function() embedding.weight = nn.parameter(oa.randN { 64, 16 }) end
  end,
  ["a replayed training step"] = function(model)
    local optimizer = oa.optim.AdamW(model:parameters(), { lr = 1 })
    local step = oa.capture(function()
      optimizer:zeroGrad()
      oa.crossEntropy(model(IDS), IDS):backward()
      optimizer:step()
    end)
    for _ = 1, 3 do step() end
    return step
  end,
}

for _, name in ipairs { "GPT", "Llama", "Mamba", "LSTM" } do
  describe("after a change of " .. name, function()
    for what, prepare in pairs(CHANGES) do
      it(("by %s, a session starts anew and a state is refused"):format(what), function()
        local model, prompt = newModel(name), { 1, 2, 3, 4 }
        local change, session, state = prepare(model), model:newSession(), model:newState()
        table.move(model:generate(prompt, greedy { session = session }), 1, 10, 5, prompt)
        oa.noGrad(model, IDS, state)
        change()
        assert.same(model:generate(prompt, greedy {}), model:generate(prompt, greedy { session = session }))
        assertFails(function() oa.noGrad(model, IDS, state) end, "other weights", "newState()")
      end)
    end

    it("a captured decoding step refuses its state too", function()
      for _, what in ipairs { "a write in place", "an adapter" } do
        local model = newModel(name)
        local change, state = CHANGES[what](model), model:newState()
        local step = oa.capture(function(ids) return oa.noGrad(model, ids, state) end)
        for _ = 1, 4 do step(IDS) end
        change()
        assertFails(function() step(IDS) end, "weights")
        assertFails(function() step(IDS) end, "weights")
      end
    end)

    it("a captured step that takes the state as an argument serves a new one", function()
      local model = newModel(name)
      local step = oa.capture(function(ids, state) return oa.noGrad(model, ids, state) end)
      for _ = 1, 2 do
        scramble(model:parameters())
        local state = model:newState()
        for _ = 1, 3 do step(IDS, state) end
        support.assertClose(model(oa.concat({ IDS, IDS, IDS, IDS }, 1))[{ {}, { 9 } }], step(IDS, state), 1e-3)
      end
    end)

    it("by a callback, the rest of the text is the new model's", function()
      local model, heard = newModel(name), 0
      local ids = model:generate({ 1, 2 }, greedy { tokens = 15, onToken = function()
        heard = heard + 1
        if heard == 5 then scramble(nn.LoRA.apply(model)) end
      end })
      assert.same(model:generate({ 1, 2, table.unpack(ids, 1, 5) }, greedy {}), { table.unpack(ids, 6) })
    end)
  end)
end

describe("a state", function()
  it("belongs to one model until it is reset, and outlasts what changes no weight", function()
    local model, other = newModel "GPT", newModel "GPT"
    local state = model:newState()
    oa.noGrad(model, IDS, state)
    model:eval()
    model:stateDict()
    model.note = 1
    oa.crossEntropy(model(IDS), IDS):backward()
    oa.noGrad(model, IDS, state)
    assertFails(function() oa.noGrad(other, IDS, state) end, "another model")
    for _, cache in ipairs(state) do cache:reset() end
    support.assertClose(other(IDS), oa.noGrad(other, IDS, state))
  end)

  it("may be reset for new weights, before a captured step or inside it", function()
    for _, inside in ipairs { false, true } do
      local model = newModel "GPT"
      local state = model:newState()
      local function reset() for _, cache in ipairs(state) do cache:reset() end end
      local step = oa.capture(function(ids)
        if inside then reset() end
        oa.noGrad(model, ids, state)
        return oa.noGrad(model, ids, state)
      end)
      for _ = 1, 4 do
        scramble(model:parameters())
        if not inside then reset() end
        support.assertClose(model(oa.concat({ IDS, IDS }, 1))[{ {}, { 3 } }], step(IDS), 1e-3)
      end
    end
  end)
end)

local function modelThatGives(logits)
  local Fixed = models.LanguageModel:extend "Fixed"
  function Fixed:init() self.logits = nn.parameter(oa.matrix { { logits } }) end
  function Fixed.newState() return {} end
  function Fixed:forward() return self.logits:copy() end
  return Fixed()
end

describe("generating", function()
  it("fails on any NaN, and where no token is possible", function()
    for _, settings in ipairs { { temperature = 0 }, { topK = 1 }, { topP = 0.5 }, { repetitionPenalty = 2 } } do
      for _, logits in ipairs { { 0 / 0, 1, 5 }, { 1, 0 / 0, 5 }, { 5, 1, 0 / 0 }, { -1 / 0, -1 / 0, -1 / 0 } } do
        assertFails(function() modelThatGives(logits):generate({ 0 }, settings) end, "NaN")
      end
    end
  end)

  it("gives no text for the rows that pad a head", function()
    local tokenizer, options = oa.tokenizer.character "ab", { tokens = 40, seed = 1 }
    local text, reason, ids = modelThatGives { 1, 1, 1, 1 }:generateText(tokenizer, "a", options)
    assert.equal(table.concat(ids):gsub(".", { ["0"] = "a", ["1"] = "b", ["2"] = "", ["3"] = "" }), text)
    assert.same({ 40, "tokens" }, { #ids, reason })

    local root = require("oa.native.files").decodeJson(support.readFile "spec/fixtures/pretrained/llama/tokenizer.json")
    local few = { type = "BPE", vocab = { a = root.model.vocab.a }, merges = {} }
    local folder = require("spec.models.pretrained.support").amend("llama", {
      tokenizer = { model = few, added_tokens = {} }, tokenizer_config = false,
    })
    local _, published = models.fromPretrained(folder)
    assert.equal("a", published:decode { 319, few.vocab.a })
    assertFails(function() published:decode { 320 } end, "not a token id")
  end)

  it("shows the whole sequence to a forward that takes no state", function()
    local Stateless, inner = models.LanguageModel:extend "Stateless", newModel "GPT"
    function Stateless:init() self.inner, self.maxPositions = inner, 64 end
    function Stateless.newState() return {} end
    function Stateless:forward(ids) return self.inner(ids) end
    assert.same(inner:generate({ 1, 2 }, greedy {}), Stateless():generate({ 1, 2 }, greedy {}))
  end)

  it("and what serves it refuse an argument too many", function()
    local model, tokenizer = newModel "GPT", oa.tokenizer.byte()
    for _, call in ipairs {
      { model.generate, model, { 1 }, {} },
      { model.generateText, model, tokenizer, "1", {} },
      { model.meanLoss, model, oa.arange(4), 1, 2, {} },
      { model.newSession, model, 4 },
      { model.newState, model, 4 },
      { model.nextLogits, model, IDS, model:newState() },
      { model.toTable, model },
      { models.fromTable, model:toTable() },
      { models.fromCheckpoint, "path" },
      { models.fromPretrained, "./path", {} },
      { oa.tokenizer.byte },
      { oa.tokenizer.character, "a" },
      { oa.tokenizer.bpe, "a", {} },
      { oa.tokenizer.fromJson, "{}" },
      { oa.tokenizer.fromGguf, {} },
      { oa.tokenizer.fromTable, {} },
      { tokenizer.encode, tokenizer, "a", {} },
      { tokenizer.encodeMatrix, tokenizer, "a", {} },
      { tokenizer.decode, tokenizer, { 1 } },
      { tokenizer.tokenId, tokenizer, "a" },
      { tokenizer.stream, tokenizer },
      { tokenizer:stream(), 1 },
      { tokenizer.toTable, tokenizer },
      { nn.LoRA.apply, model, {} },
      { nn.LoRA.save, model, "path" },
      { nn.LoRA.load, model, "path" },
    } do
      call[#call + 1] = "surplus"
      assertFails(function() call[1](table.unpack(call, 2)) end, '"surplus"')
    end
    assertFails(function() models.fromTable { architecture = "gpt", vocabulary = 4 } end, '"vocabulary"')
  end)
end)

vulkan.describe(require "busted", "generating on Vulkan", function()
  it("starts a session anew after a move, and fails on one NaN", function()
    assert.equal("", vulkan.runLua("", [[
      local model, prompt = oa.models.GRU { vocabulary = 8, width = 4 }:to "cpu", { 1, 2 }
      local greedy = { tokens = 3, temperature = 0, session = model:newSession() }
      table.move(model:generate(prompt, greedy), 1, 3, 3, prompt)
      local expected = table.concat(model:generate(prompt, { tokens = 3, temperature = 0 }))
      assert(table.concat(model:to "vulkan":generate(prompt, greedy)) == expected)
      oa.noGrad(function() model.head.bias[{ { 5, 6 } }]:fillInPlace(0 / 0) end)
      for _, temperature in ipairs { 0, 1 } do
        local ok, problem = pcall(model.generate, model, prompt, { tokens = 1, temperature = temperature })
        assert(not ok and problem:find "NaN", problem)
      end
    ]]))
  end)
end)
