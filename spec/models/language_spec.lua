local oa = require "oa"
local support = require "spec.support"
local assertClose, assertFails = support.assertClose, support.assertFails

local VOCABULARY, CONTEXT = 7, 8

local function smallModel(architecture, config)
  config.vocabulary, config.width, config.blocks = VOCABULARY, 16, 2
  oa.setRngSeed(1)
  return oa.models.fromTable { architecture = architecture, config = config }
end

local function smallGpt()
  return smallModel("gpt", { context = CONTEXT })
end

-- Teaches a model that each token is followed by the next, in a ring.
local function teachCounting(model)
  local tokens, optimizer = oa.arange(100) % VOCABULARY, oa.optim.AdamW(model:parameters(), { lr = 2e-2 })
  for _ = 1, 60 do
    local inputs, targets = oa.data.randomWindows(tokens, 8, CONTEXT)
    optimizer:zeroGrad()
    oa.crossEntropy(model(inputs), targets):backward()
    optimizer:step()
  end
  return tokens
end

for name, case in pairs {
  GPT = { "gpt", { context = CONTEXT } },
  ["rotary, grouped GPT"] = {
    "gpt",
    { context = CONTEXT, rotary = true, kvHeads = 2, bias = true, tied = false, dropout = 0.1 },
  },
  MoEGPT = { "moe", { context = CONTEXT } },
  Mamba = { "mamba", { dropout = 0.1 } },
  RNN = { "rnn", {} },
  GRU = { "gru", { dropout = 0.1 } },
  LSTM = { "lstm", { hidden = 21 } },
} do
  describe("the language model " .. name, function()
    local model, tokens
    setup(function()
      model = smallModel(table.unpack(case))
      tokens = teachCounting(model)
    end)

    it("learns", function()
      assert.is_true(model:meanLoss(tokens, 4, CONTEXT) < 0.1)
    end)

    it("decodes token by token, and in larger pieces, as it does whole", function()
      finally(function() model:train() end)
      local ids = oa.matrix({ { 3, 1, 4, 1, 5, 2, 6, 5 }, { 2, 0, 1, 6, 2, 6, 1, 6 } }, "i32")
      for _, stops in ipairs { { 1, 2, 3, 4, 5, 6, 7, 8 }, { 3, 4, 5, 8 } } do
        local state, pieces = model:eval():newState(), {}
        for index, stop in ipairs(stops) do
          pieces[index] = oa.noGrad(oa.scope, model, ids[{ {}, { stops[index - 1] or 0, stop } }], state)
        end
        assertClose(model(ids), oa.concat(pieces, 1))
      end
    end)

    it("refuses ids without a batch, and a state where a gradient is expected", function()
      assertFails(function() model(tokens) end, "language_spec.lua:", "[batch, positions]", "[100]")
      assertFails(function() model(oa.zeros({ 1, 2 }, "i32"), model:newState()) end, "oa.noGrad")
      assertFails(function() oa.noGrad(model, oa.zeros({ 1, 2 }, "i32"), 5) end, "newState()", "got 5")
    end)

    it("is right or refuses when a call with a state is repeated after a failure", function()
      local native, ids = require "oa.native", oa.matrix({ { 3, 1 } }, "i32")
      local function advanced(state) return oa.noGrad(oa.scope, model, ids, state) end
      local function usedState()
        local state = model:eval():newState()
        advanced(state)
        return state
      end
      collectgarbage "stop" -- or a failed allocation would be tried again
      finally(function()
        collectgarbage "restart"
        model:train()
      end)
      local expected, state = advanced(usedState()), usedState()
      assertFails(function() oa.noGrad(model, ids + VOCABULARY, state) end, "outside")
      assertClose(expected, advanced(state), 0)
      for nth = 1, math.huge, 7 do
        state = usedState()
        native.failAllocation(nth)
        pcall(advanced, state)
        if native.failAllocation(0) > 0 then break end
        local ok, result = pcall(advanced, state)
        if ok then
          assertClose(expected, result, 0)
        else
          assert.matches("an earlier call failed", result)
        end
      end
    end)

    it("generates past its context, from a prompt longer than that too", function()
      for _, promptLength in ipairs { 1, CONTEXT, 20 } do
        local generated = model:generate(tokens[{ { 0, promptLength } }]:toTable(), { tokens = 30, temperature = 0 })
        assert.same(tokens[{ { promptLength, promptLength + 30 } }]:toTable(), generated)
      end
      assert.is_true(model.training)
    end)

    it("replays its step for one token, and draws what it draws eagerly", function()
      local capture, step = oa.capture, nil
      finally(function() oa.capture, model.capturable = capture, nil end)
      function oa.capture(fn)
        step = capture(fn)
        return step
      end
      local options = { tokens = CONTEXT - 1, temperature = 5, seed = 1 }
      local replayed = model:generate({ 1, 2 }, options)
      assert.is_true(step:recordings() >= 1 and step:recordings() <= 3)
      model.capturable = false
      assert.same(model:generate({ 1, 2 }, options), replayed)
    end)

    it("comes back from a checkpoint with its tokenizer", function()
      local path = support.temporaryFolder() .. "/model.safetensors"
      local tokenizer = oa.tokenizer.character("abcdefg"):toTable()
      oa.saveCheckpoint(path, { model = model, modelDescription = model:toTable(), tokenizer = tokenizer })
      local loaded, letters = oa.models.fromCheckpoint(path)
      assert.is_false(loaded.training)
      assert.equal("efgab", letters:decode(loaded:generate(letters:encode "cd", { tokens = 5, topK = 1 })))
    end)
  end)
end

describe("a state with a part for each block", function()
  for _, architecture in ipairs { "gpt", "moe", "mamba" } do
    it("is refused by " .. architecture .. " if a part is missing", function()
      local model, ids = smallModel(architecture, {}), oa.zeros({ 1, 1 }, "i32")
      for _, state in ipairs { {}, { model:newState()[1] } } do
        assertFails(function() oa.noGrad(model, ids, state) end, "language_spec.lua:", "this model's newState()")
      end
    end)
  end
end)

describe("generate", function()
  it("draws by temperature, top-k and top-p, repeatably under a seed", function()
    local model = smallGpt()
    local function draw(options)
      oa.setRngSeed(3)
      return model:generate({ 0 }, options)
    end
    local greedy = draw { temperature = 0 }
    assert.same(draw(), draw())
    assert.not_same(greedy, draw())
    assert.same(greedy, draw { topK = 1 })
    assert.same(greedy, draw { topP = 0.01 })
  end)

  it("reports each token and stops on request", function()
    local heard = {}
    local function listen(id)
      heard[#heard + 1] = id
      return #heard == 3
    end
    assert.same(heard, smallGpt():generate({ 0 }, { onToken = listen }))
    assert.equal(3, #heard)
  end)

  it("refuses an empty prompt and a foreign id, and keeps the mode", function()
    local model = smallGpt()
    assertFails(function() model:generate {} end, "prompt is empty")
    assertFails(function() model:generate { 99 } end, "language_spec.lua:", "99")
    assertFails(function() model:generate({ 0 }, { top_k = 2 }) end, 'did you mean "topK"')
    assert.is_true(model.training)
  end)
end)

describe("meanLoss", function()
  it("weighs a short last window by its tokens", function()
    local model, tokens = smallGpt(), oa.matrix({ 3, 1, 4, 1, 5, 2, 6 }, "i32")
    local function loss(start, stop)
      local logits = model(tokens[{ { start, stop } }]:unsqueeze(0))
      return oa.crossEntropy(logits, tokens[{ { start + 1, stop + 1 } }]):scalar()
    end
    assertClose((4 * loss(0, 4) + 2 * loss(4, 6)) / 6, model:meanLoss(tokens, 2, 4))
  end)
end)

describe("models.GPT", function()
  it("has nanoGPT's size and initial deviations by default", function()
    oa.setRngSeed(1)
    local model = oa.models.GPT { vocabulary = 65 }
    local function deviation(x) return math.sqrt((x * x):mean():scalar()) end
    assert.equal(804096, model:parameterCount())
    assertClose(0.02, deviation(model.tokens.weight), 1e-3)
    assertClose(0.02, deviation(model.blocks[4].self_attn.in_proj_weight), 1e-3)
    assertClose(0.02 / math.sqrt(8), deviation(model.blocks[4].self_attn.out_proj.weight), 3e-4)
    assertClose(0.02 / math.sqrt(8), deviation(model.blocks[4].linear2.weight), 3e-4)
  end)

  it("refuses too many positions, and a config without a vocabulary", function()
    assertFails(function() smallGpt()(oa.zeros({ 1, 9 }, "i32")) end, "9 positions", "context of 8")
    assertFails(function() oa.models.GPT {} end, "vocabulary must be")
  end)
end)

describe("a model whose logits are NaN", function()
  it("refuses to generate, however it draws", function()
    local model = smallGpt()
    oa.noGrad(oa.fillInPlace, model.norm.weight, 0 / 0)
    for _, settings in ipairs { {}, { temperature = 0 }, { topK = 2 }, { topP = 0.5 } } do
      assertFails(function() model:generate({ 1 }, settings) end, "language_spec.lua:", "generate", "NaN")
    end
  end)
end)
