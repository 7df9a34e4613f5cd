local oa = require "oa"
local support = require "spec.support"
local answers = require("spec.lua.oa.nn.support").answers
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

local function padding(positions, ...) return oa.arange(positions):ge(oa.matrix({ ... }, "i32"):unsqueeze(1)) end

local function span(x, start, stop) return x[{ {}, { start, stop } }] end

describe("on a padded batch, with PyTorch's weights,", function()
  local function normsLast() return { hidden = 6, activation = nn.ReLU(), normFirst = false } end
  local later = oa.arange(5):gt(oa.arange(3):unsqueeze(1))
  local toDecoder = { keyPadding = padding(3, 3, 1), memoryMask = later, memoryPadding = padding(5, 2, 5) }
  local toEncoder = { keyPadding = padding(5, 2, 5) }
  local cases = {
    decoder = { nn.TransformerDecoderBlock(4, 2, { hidden = 6 }), toDecoder },
    ["decoder, norms last"] = { nn.TransformerDecoderBlock(4, 2, normsLast()), toDecoder },
    ["encoder, norms last"] = { nn.TransformerBlock(4, 2, normsLast()), toEncoder },
    ["attention to other widths"] = { nn.MultiheadAttention(4, 2, { keyWidth = 3, valueWidth = 6 }), toEncoder },
  }

  for name, expected in pairs(answers "transformer") do
    it("a layer gives its result and gradients: " .. name, function()
      local layer, arguments = cases[name][1], {}
      layer:loadStateDict(expected.weights)
      for index, input in ipairs(expected.inputs) do arguments[index] = input:requiresGrad(true) end
      table.insert(arguments, cases[name][2])
      local result = layer(table.unpack(arguments))
      assertClose(expected.result, result)
      oa.sum(result * expected.direction):backward()
      for index, input in ipairs(expected.inputs) do assertClose(expected.inputGradients[index], input:grad(), 2e-5) end
      for key, parameter in layer:namedParameters() do assertClose(expected.gradients[key], parameter:grad(), 2e-5) end
    end)
  end
end)

describe("a decoder block", function()
  it("decodes through a cache as it does whole, with a window and padding, eager and captured", function()
    local block = nn.TransformerDecoderBlock(8, 2, { window = 3, rotary = true, kvHeads = 1 })
    local x, memory, cache = oa.randN { 2, 8, 8 }, oa.randN { 2, 5, 8 }, nn.KVCache(8)
    local prefix, memoryPadding = padding(8, 0, 2):eq(0), padding(5, 2, 5)
    local whole = block(x, memory, { keyPadding = prefix, memoryPadding = memoryPadding })
    local call = { cache = cache, keyPadding = prefix, memoryPadding = memoryPadding }
    local function decode(tokens) return oa.noGrad(block, tokens, memory, call) end
    for _, step in ipairs { decode, oa.capture(decode) } do
      cache:reset()
      assertClose(span(whole, 0, 3), decode(span(x, 0, 3)))
      for at = 3, 7 do assertClose(span(whole, at, at + 1), step(span(x, at, at + 1))) end
    end
  end)

  it("refuses a missing memory, and padding that does not fit", function()
    local block, x = nn.TransformerDecoderBlock(4, 2), oa.zeros { 2, 3, 4 }
    assertFails(function() block(x, { causal = true }) end, "nn.TransformerDecoderBlock", "the memory must be a matrix")
    assertFails(function() block(x, x, { memorypadding = x }) end, 'did you mean "memoryPadding"')
    assertFails(function() block(x, x, { memoryPadding = padding(5, 2, 5) }) end,
      "memoryPadding must", "[2, 3]", "[2, 5]")
  end)
end)

describe("an attention layer", function()
  it("sees only its window", function()
    local layer, x = nn.MultiheadAttention(4, 2, { window = 2 }), oa.randN { 1, 5, 4 }
    local far = (oa.arange(5) - oa.arange(5):unsqueeze(1)):abs():ge(2)
    local windowed = layer(x)
    layer.window = 5
    assertClose(layer(x, { mask = far }), windowed)
  end)

  it("drops weights in training only, in both layers of a decoder block", function()
    local block, x = nn.TransformerDecoderBlock(4, 2, { attentionDropout = 0.5 }), oa.randN { 2, 5, 4 }
    for _, layer in ipairs { block.self_attn, block.multihead_attn } do
      local dropped, evaluated = layer(x), layer:eval()(x)
      layer:train().dropout = 0
      assertClose(layer(x), evaluated, 0)
      assert.is_true((dropped - evaluated):abs():max():scalar() > 1e-3)
    end
  end)
end)

describe("a cache", function()
  it("holds values of another width than its keys", function()
    local cache, q, v = nn.KVCache(4), oa.randN { 1, 2, 3, 4 }, oa.randN { 1, 2, 3, 6 }
    assertClose(oa.attention(q, q, v), cache:attend(q, q, v))
    assertFails(function() cache:attend(q, q, q) end, "values of width 6", "[1, 2, 3, 4]")
  end)
end)
