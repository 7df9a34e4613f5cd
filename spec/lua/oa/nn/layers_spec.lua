local oa = require "oa"
local support = require "spec.support"
local answers = require("spec.lua.oa.nn.support").answers
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

describe("a layer with PyTorch's weights", function()
  local function attention() return nn.MultiheadAttention(8, 2) end
  local cases = {
    Sequential = {
      function()
        local head = nn.Linear(5, 2, { bias = false })
        return nn.Sequential { nn.Flatten(), nn.Linear(6, 5), nn.ReLU(), nn.Identity(), head }
      end,
    },
    LayerNorm = { nn.LayerNorm, 5 },
    RMSNorm = { nn.RMSNorm, 5 },
    SwiGLU = { nn.SwiGLU, 4, 6 },
    ["self-attention"] = { attention },
    ["cross-attention"] = { attention },
    ["masked attention"] = {
      attention,
      call = function(layer, x)
        local positions = oa.arange(5):cast "f32"
        return layer(x, x, x, { causal = true, mask = -(positions:unsqueeze(1) - positions):abs() })
      end,
    },
    ["grouped rotary attention"] = {
      nn.MultiheadAttention, 16, 4, { kvHeads = 2, rotary = true, rotaryTheta = 100, causal = true, bias = false },
    },
    TransformerBlock = { nn.TransformerBlock, 8, 2, { hidden = 12, causal = true } },
    ["GELU tanh"] = { nn.GELU, { approximate = "tanh" } },
    Softmax = { nn.Softmax, 0 },
  }
  for name in ("ReLU LeakyReLU ELU GELU SiLU Mish Softplus Sigmoid Tanh LogSoftmax"):gmatch "%a+" do
    cases[name] = { nn[name] }
  end

  for name, expected in pairs(answers "layers") do
    it("gives its result and gradients: " .. name, function()
      local case = cases[name]
      local layer = case[1](table.unpack(case, 2))
      layer:loadStateDict(expected.weights or {})
      for _, input in ipairs(expected.inputs) do
        input:requiresGrad(true)
      end
      local result = case.call and case.call(layer, expected.inputs[1]) or layer(table.unpack(expected.inputs))
      assertClose(expected.result, result)
      oa.sum(result * expected.direction):backward()
      for index, input in ipairs(expected.inputs) do
        assertClose(expected.inputGradients[index], input:grad(), 2e-5)
      end
      for key, parameter in layer:namedParameters() do
        assertClose(expected.gradients[key], parameter:grad(), 2e-5)
      end
    end)
  end
end)

describe("a GPT written by hand from nn layers", function()
  local Block = nn.Module:extend "Block"

  function Block:init(width, heads)
    self.norm1 = nn.LayerNorm(width)
    self.attention = nn.MultiheadAttention(width, heads, { causal = true })
    self.norm2 = nn.LayerNorm(width)
    self.mlp = nn.Sequential { nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width) }
  end

  function Block:forward(x)
    x = x + self.attention(self.norm1(x))
    return x + self.mlp(self.norm2(x))
  end

  local GPT = nn.Module:extend "GPT"

  function GPT:init(vocabulary, context, width, heads)
    self.tokens = nn.Embedding(vocabulary, width)
    self.positions = nn.Embedding(context, width)
    self.blocks = { Block(width, heads), Block(width, heads) }
    self.norm = nn.LayerNorm(width)
    self.head = nn.Linear(width, vocabulary, { bias = false })
    self.tokens.weight = self.head.weight
  end

  function GPT:forward(ids)
    local x = self.tokens(ids) + self.positions(oa.arange(ids:size(1)))
    for _, block in ipairs(self.blocks) do
      x = block(x)
    end
    return self.head(self.norm(x))
  end

  it("follows PyTorch's losses for ten AdamW steps", function()
    local expected = answers("gpt").gpt
    local model = GPT(13, 9, 16, 2)
    model:loadStateDict(expected.weights)
    local optimizer = oa.optim.AdamW(model:parameters(), { lr = 1e-2, betas = { 0.9, 0.99 }, weightDecay = 0.1 })
    local losses = {}
    for step, batch in ipairs(expected.batches:unstack()) do
      optimizer:zeroGrad()
      local loss = oa.crossEntropy(model(batch[{ {}, { 0, -1 } }]), batch[{ {}, { 1 } }])
      loss:backward()
      oa.optim.clipGradNorm(model:parameters(), 1)
      optimizer:step()
      losses[step] = loss:scalar()
    end
    assertClose(expected.losses, losses, 1e-4)
  end)
end)

describe("default initialisation", function()
  local function deviation(x) return math.sqrt((x * x):mean():scalar()) end

  it("is PyTorch's", function()
    oa.setRngSeed(1)
    local linear, attention = nn.Linear(100, 2000), nn.MultiheadAttention(100, 4)
    assertClose(0.1, linear.weight:abs():max():scalar(), 1e-3)
    assertClose(0.1 / math.sqrt(3), deviation(linear.weight), 1e-3)
    assertClose(0.1 / math.sqrt(3), deviation(linear.bias), 3e-3)
    assertClose(1, deviation(nn.Embedding(200, 200).weight), 2e-2)
    assertClose(math.sqrt(6 / 400), attention.in_proj_weight:abs():max():scalar(), 1e-3)
    assert.equal(0, deviation(attention.in_proj_bias) + deviation(attention.out_proj.bias))
  end)
end)

describe("nn.Embedding", function()
  it("appends the width to the shape of the ids", function()
    local layer = nn.Embedding(5, 3)
    local rows = layer(oa.matrix({ { { 4 }, { 0 } } }, "i32"))
    assert.same({ 1, 2, 1, 3 }, rows:shape())
    assertClose(layer.weight[4], rows[{ 0, 0, 0 }], 0)
  end)

  it("blames the script's line for an id out of range", function()
    assertFails(function() nn.Embedding(5, 3)(oa.matrix({ 7 }, "i32")) end, "layers_spec.lua:", "7")
  end)
end)

describe("nn.Flatten", function()
  it("merges the chosen dims", function()
    local x = oa.zeros { 2, 3, 4, 5 }
    assert.same({ 2, 60 }, nn.Flatten()(x):shape())
    assert.same({ 24, 5 }, nn.Flatten(0, -2)(x):shape())
    assertFails(function() nn.Flatten()(oa.zeros { 2 }) end, "nn.Flatten", "[2]")
  end)
end)

describe("nn.Dropout", function()
  it("drops in training only", function()
    local layer, x = nn.Dropout(0.25), oa.ones { 4000 }
    oa.setRngSeed(1)
    assertClose(0.25, layer(x):equal(0):mean():scalar(), 0.03)
    assertClose(4 / 3, layer(x):max():scalar())
    assertClose(x, layer:eval()(x), 0)
  end)
end)

describe("nn.MultiheadAttention", function()
  it("decodes through a cache as it does whole", function()
    local layer = nn.MultiheadAttention(16, 4, { causal = true, rotary = true, kvHeads = 1 })
    local x, cache = oa.randN { 2, 6, 16 }, nn.KVCache(6)
    local function decode(start, stop)
      return oa.noGrad(oa.scope, layer, x[{ {}, { start, stop } }], { cache = cache })
    end
    assertClose(layer(x), oa.concat({ decode(0, 3), decode(3, 4), decode(4, 6) }, 1))
    assert.equal(6, cache:length())
    assertFails(function() decode(0, 1) end, "nn.KVCache", "capacity of 6")
    cache:reset()
    assertClose(layer(x), decode(0, 6))
  end)

  it("finds a cache as it was after a call that failed", function()
    local cache, x = nn.KVCache(4), oa.randN { 1, 2, 2, 4 }
    local first, second = x[{ {}, {}, { 0, 1 } }], x[{ {}, {}, { 1, 2 } }]
    local oneHead = second[{ {}, { 0, 1 } }]
    assertFails(function() cache:attend(first, first[0], first[0]) end, "nn.KVCache", "[B, Hkv, S, D]")
    cache:attend(first, first, first)
    assertFails(function() cache:attend(second, second, second, { casual = true }) end, "casual")
    assertFails(function() cache:attend(second, oneHead, oneHead) end, "2 heads of 4", "[1, 1, 1, 4]")
    assertFails(function() cache:attend(x, x, second) end, "values must be like the keys")
    assert.equal(1, cache:length())
    assertClose(oa.attention(second, x, x), cache:attend(second, second, second))
  end)

  it("projects a separate memory as it does its own input", function()
    local layer, x = nn.MultiheadAttention(16, 4, { kvHeads = 2 }), oa.randN { 2, 3, 16 }
    assertClose(layer(x), layer(x, x:copy()))
  end)

  it("refuses what does not fit", function()
    local layer, x = nn.MultiheadAttention(8, 2), oa.zeros { 1, 2, 8 }
    assertFails(function() nn.MultiheadAttention(10, 4) end, "width 10", "4 heads")
    assertFails(function() nn.MultiheadAttention(8, 4, { kvHeads = 3 }) end, "4 heads", "3 kvHeads")
    assertFails(function() nn.MultiheadAttention(6, 2, { rotary = true }) end, "even head width")
    assertFails(function() layer(oa.zeros { 2, 8 }) end, "[batch, positions, 8]", "[2, 8]")
    assertFails(function() layer(x, { casual = true }) end, 'did you mean "causal"')
    assertFails(function() layer(x, { cache = nn.KVCache(4) }) end, "oa.noGrad")
    assertFails(function() layer(x, x:copy(), { cache = nn.KVCache(4) }) end, "self-attention only")
  end)
end)

describe("nn.TransformerBlock", function()
  it("takes another feed-forward layer and norm", function()
    local block = nn.TransformerBlock(8, 2, { feedForward = nn.SwiGLU(8, 6), norm = "rms" })
    local x = oa.randN { 1, 3, 8 }
    local middle = x + block.self_attn(oa.rmsNorm(x, oa.ones { 8 }, 1e-5))
    assertClose(middle + block.feed_forward(oa.rmsNorm(middle, oa.ones { 8 }, 1e-5)), block(x))
    assert.is_nil(block:stateDict()["linear1.weight"])
    assertFails(function() nn.TransformerBlock(8, 2, { feedForward = nn.Identity(), hidden = 4 }) end, "feedForward")
  end)
end)

describe("a layer's constructor", function()
  it("names the faulty argument, its value and the script's line", function()
    assertFails(function() nn.Linear(2, 0) end, "layers_spec.lua:", "nn.Linear: outputs", "got 0")
    assertFails(function() nn.Linear(2.5, 1) end, "inputs must be an integer", "2.5")
    assertFails(function() nn.Linear(2, 2, false) end, "options must be a table")
    assertFails(function() nn.Linear(2, 2, { bais = false }) end, 'unknown option "bais"', 'did you mean "bias"')
    assertFails(function() nn.LayerNorm(2, { eps = "small" }) end, "eps", '"small"')
    assertFails(function() nn.Dropout(1) end, "[0, 1)")
    assertFails(function() nn.GELU { approximate = "fast" } end, '"none", "tanh"')
    assertFails(function() nn.Sequential { nn.ReLU } end, "layer 1 must be a module instance", "ReLU class")
    assertFails(function() nn.Sequential { nn.ReLU(), nil, nn.ReLU() } end, "plain array")
  end)
end)
