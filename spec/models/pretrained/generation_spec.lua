local oa = require "oa"
local FIXTURES = require("spec.models.pretrained.support").FIXTURES
local support = require "spec.support"
local assertFails = support.assertFails

local PROMPT, CONTEXT = { 40, 300, 7 }, 320

local function greedy(more)
  local options = { tokens = 12, temperature = 0, stopTokens = {} }
  for name, value in pairs(more or {}) do
    options[name] = value
  end
  return options
end

local function someIds(count)
  return (oa.arange(count) * 37 % 317 + 3):toTable()
end

for _, source in ipairs { "gpt2", "llama" } do
  describe("generating with " .. source, function()
    local model = oa.models.fromPretrained(FIXTURES .. source)

    it("draws what whole passes predict, after a prompt that is read in pieces", function()
      for _, length in ipairs { 1, 257, 300 } do
        local ids = someIds(length)
        local generated = model:generate(ids, greedy())
        table.move(generated, 1, #generated - 1, length + 1, ids)
        local logits = oa.noGrad(model, oa.matrix({ ids }, "i32"))[{ 0, { length - 1 } }]
        assert.same(oa.sampleLogits(logits, 0):toTable(), generated)
      end
    end)

    it("stops at the end of the context, and refuses a prompt beyond it", function()
      assert.equal(3, #model:generate(someIds(CONTEXT - 2), greedy()))
      assertFails(function() model:generate(someIds(CONTEXT + 1)) end, "generation_spec.lua:", "321 tokens", "of 320")
      assertFails(function() model(oa.zeros({ 1, CONTEXT + 1 }, "i32")) end, "321 positions", "context of 320")
      local state, ids = model:newState(), oa.zeros({ 1, 200 }, "i32")
      oa.noGrad(model, ids, state)
      assertFails(function() oa.noGrad(model, ids, state) end, "generation_spec.lua:", "320")
    end)
  end)
end

describe("generate", function()
  local model = oa.models.fromPretrained(FIXTURES .. "llama")

  it("repeats under a seed, and leaves the global generator alone", function()
    local function draw(seed) return model:generate(PROMPT, greedy { temperature = 1, seed = seed }) end
    oa.setRngSeed(1)
    local expected = oa.rand { 1 }:scalar()
    oa.setRngSeed(1)
    assert.same(draw(0), draw(0))
    assert.not_same(draw(0), draw(1))
    assert.equal(expected, oa.rand { 1 }:scalar())
  end)

  it("ends before one of the model's end tokens", function()
    local whole = model:generate(PROMPT, greedy { temperature = 2, seed = 1 })
    finally(function() model.endTokens = { 2 } end)
    model.endTokens = { whole[3] }
    assert.same({ whole[1], whole[2] }, model:generate(PROMPT, { temperature = 2, seed = 1 }))
  end)

  it("yields between tokens, with the model in its owner's mode, also when two share a session", function()
    local session, prompts, heard = model:newSession(), { PROMPT, { 9, 8 } }, { {}, {} }
    local function start(prompt)
      local options = greedy { onToken = coroutine.yield, session = session }
      return coroutine.wrap(function() model:generate(prompt, options) end)
    end
    local nextIds = { start(prompts[1]), start(prompts[2]) }
    finally(function() model:eval() end)
    model:train()
    for index = 1, 12 do
      heard[1][index], heard[2][index] = nextIds[1](), nextIds[2]()
      assert.is_true(model.training)
    end
    assert.same({ model:generate(prompts[1], greedy()), model:generate(prompts[2], greedy()) }, heard)
  end)

  it("reads only what is new to a session, and starts anew for another prompt or after an error", function()
    local session, longest = model:newSession(), 0
    local prompt = someIds(20)
    table.move(model:generate(prompt, greedy { session = session }), 1, 12, 21, prompt)
    prompt[#prompt + 1] = 5
    local expected = model:generate(prompt, greedy())
    finally(function() model.nextLogits = nil end)
    function model.nextLogits(_, ids, state)
      longest = math.max(longest, ids:size(1))
      return oa.models.Llama.nextLogits(model, ids, state)
    end
    assert.same(expected, model:generate(prompt, greedy { session = session }))
    assert.equal(2, longest)
    assertFails(function() model:generate({ 9999 }, { session = session }) end, "9999")
    assert.same(model:generate(someIds(60), greedy()), model:generate(someIds(60), greedy { session = session }))
    assertFails(function() oa.models.GPT { vocabulary = 4 }:generate({ 0 }, { session = session }) end, "another model")
  end)
end)

describe("generateText", function()
  local tokenizer = oa.tokenizer.byte()

  -- A model that says `text`, byte by byte, after a prompt of one byte.
  local function reciting(text)
    local model = oa.models.LanguageModel:extend "Reciter"()
    model.bytes = oa.nn.parameter(oa.eye(256):gather(tokenizer:encodeMatrix(text)))
    function model.newState() return { oa.zeros({ 1 }, "i32"):keep() } end
    function model.forward(self, _, state)
      local logits = self.bytes:gather(state[1])
      state[1]:addInPlace(1)
      return logits:unsqueeze(0)
    end
    return model
  end

  local function recite(text, options)
    local pieces = {}
    options.tokens, options.temperature = #text, 0
    function options.onText(piece)
      assert.is_truthy(utf8.len(piece))
      pieces[#pieces + 1] = piece
      return piece == "!"
    end
    local whole, reason = reciting(text):generateText(tokenizer, "?", options)
    assert.equal(whole, table.concat(pieces))
    return { whole, reason }
  end

  it("streams whole characters up to the first stop string, and never a part of one", function()
    assert.same({ "né 日本 aa", "stop" }, recite("né 日本 aaab and on", { stop = { "on", "ab" } }))
    assert.same({ "日本 ", "stop" }, recite("日本 日曜", { stop = { "日曜" } }))
    assert.same({ "", "stop" }, recite("%.a", { stop = { "%." } }))
  end)

  it("gives what only began like a stop string, and says why it ended", function()
    assert.same({ "an EN", "tokens" }, recite("an EN", { stop = { "END" } }))
    assert.same({ "an EN", "end" }, recite("an EN.D", { stop = { "END" }, stopTokens = { ("."):byte() } }))
    assert.same({ "no!", "callback" }, recite("no! more", {}))
    local model, words = oa.models.fromPretrained(FIXTURES .. "llama")
    assert.equal("context", (select(2, model:generateText(words, PROMPT, greedy { session = model:newSession(5) }))))
  end)

  it("refuses a bad stop string or tokenizer", function()
    assertFails(function() reciting "a":generateText(tokenizer, "?", { stop = { "" } }) end, "non-empty")
    assertFails(function() reciting "a":generateText("?") end, "must be a tokenizer")
  end)
end)
