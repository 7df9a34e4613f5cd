local oa = require "oa"
local support = require "spec.support"
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

---The layer's definition, one token and one expert at a time.
local function tokenByToken(moe, x)
  local rows = {}
  for t = 0, #x - 1 do
    local probabilities = oa.softmax(moe.router(x[t]))
    local scores, ranking = (moe.router(x[t]) + moe.routing_bias):toTable(), {}
    for e = 1, #scores do ranking[e] = e - 1 end
    table.sort(ranking, function(a, b) return scores[a + 1] > scores[b + 1] end)
    local mixture, total = 0, 0
    for k = 1, moe.topK do
      local e = ranking[k]
      local up = oa.linear(x[t], moe.up_weight[e], moe.up_bias and moe.up_bias[e])
      local inner = oa.silu(up[{ { 0, moe.hidden } }]) * up[{ { moe.hidden } }]
      mixture = mixture + probabilities[e] * oa.linear(inner, moe.down_weight[e], moe.down_bias and moe.down_bias[e])
      total = total + probabilities[e]
    end
    rows[t + 1] = moe.topK > 1 and mixture / total or mixture
  end
  return oa.stack(rows)
end

local function valueAndGradients(forward, moe, x, seed)
  moe:zeroGrad()
  x:zeroGrad()
  local y = forward(moe, x)
  oa.sum(y * seed):backward()
  local results = { y:toTable(), x:grad():toTable() }
  for _, parameter in ipairs(moe:parameters()) do table.insert(results, parameter:grad():toTable()) end
  return results
end

local function loads(moe, x)
  return oa.moeExpertPlan((moe:route(x)), moe.experts).counts:toTable()
end

describe("nn.MoE", function()
  before_each(function() oa.setRngSeed(5) end)

  for _, settings in ipairs { { topK = 1 }, { topK = 2, bias = true }, { topK = 5 } } do
    it(("equals the token-by-token form in value and gradients with topK %d"):format(settings.topK), function()
      local moe = nn.MoE(6, 7, 5, settings):eval()
      moe.routing_bias:write { 0.3, -0.2, -100, 0, 0.1 }
      local x, seed = oa.randN({ 13, 6 }):requiresGrad(true), oa.randN { 13, 6 }
      assertClose(valueAndGradients(tokenByToken, moe, x, seed), valueAndGradients(moe.forward, moe, x, seed))
      assert.is_true(moe.router.weight:grad():abs():max():scalar() > 1e-3)
    end)
  end

  it("keeps the shape of its input", function()
    local moe, x = nn.MoE(4, 3, 3):eval(), oa.randN { 2, 5, 4 }
    assertClose(moe(x:reshape { 10, 4 }):reshape { 2, 5, 4 }, moe(x))
    assertClose(moe(x)[1][2], moe(x[1][2]))
    assert.same({ 0, 4 }, moe(oa.zeros { 0, 4 }):shape())
  end)

  it("weighs experts that the bias chose although their probabilities underflow", function()
    local moe = nn.MoE(1, 1, 3)
    oa.noGrad(moe.router.weight.write, moe.router.weight, { 200, 0, 0 })
    moe.routing_bias:write { -300, 0, 0 }
    local chosen, gate = moe:route(oa.ones { 1, 1 })
    assertClose({ { { 1, 2 } }, { { 0.5, 0.5 } } }, { chosen, gate })
  end)

  it("evens out the loads in training, and only then", function()
    local moe, x = nn.MoE(8, 4, 4, { topK = 1, balanceRate = 0.01 }), oa.randN { 200, 8 } + 2
    assert.is_true(math.max(table.unpack(loads(moe, x))) > 100)
    moe:eval()(x)
    assert.same({ 0, 0, 0, 0 }, moe.routing_bias:toTable())
    moe:train()
    for _ = 1, 300 do moe(x) end
    assert.is_true(math.max(table.unpack(loads(moe, x))) < 60)
  end)

  it("takes gradients through two training calls", function()
    local moe, x = nn.MoE(4, 3, 4), oa.randN { 9, 4 }
    oa.sum(moe(moe(x))):backward()
    assert.same({ 4, 6, 4 }, moe.up_weight:grad():shape())
  end)

  it("saves the routing bias, which is no parameter", function()
    local moe, copy, x = nn.MoE(4, 3, 4, { balanceRate = 0.5 }), nn.MoE(4, 3, 4), oa.randN { 9, 4 }
    moe(x)
    local keys = require("oa.options").sortedKeys(moe:stateDict())
    assert.same({ "down_weight", "router.weight", "routing_bias", "up_weight" }, keys)
    assert.equal(3, #moe:parameters())
    copy:loadStateDict(moe:stateDict())
    assert.equal(0.5, copy.routing_bias:abs():max():scalar())
    assert.same(moe:eval()(x):toTable(), copy:eval()(x):toTable())
  end)

  it("refuses bad sizes", function()
    assertFails(function() nn.MoE(4, 3, 2, { topK = 3 }) end, "nn.MoE", "topK is 3", "only 2 experts")
    assertFails(function() nn.MoE(4, 3) end, "nn.MoE", "experts")
    assertFails(function() nn.MoE(4, 3, 2)(oa.zeros { 4, 2 }) end, "nn.MoE", "[..., 4]", "[4, 2]")
  end)
end)

describe("models.MoEGPT", function()
  it("gives each block experts of the configured sizes, initialised as GPT's layers are", function()
    local model = oa.models.MoEGPT { vocabulary = 5, width = 32, blocks = 2, hidden = 24, experts = 3, bias = true }
    local moe = model.blocks[2].feed_forward
    local function deviation(weight) return math.sqrt(oa.mean(weight ^ 2):scalar()) end
    assert.same({ 3, 32, 24 }, moe.down_weight:shape())
    assertClose({ 0.02, 0.01 }, { deviation(moe.up_weight), deviation(moe.down_weight) }, 1e-3)
    assert.equal(0, deviation(moe.up_bias))
    assertFails(function() oa.models.MoEGPT { vocabulary = 5, expert = 2 } end, "models.MoEGPT", '"experts"')
  end)
end)
