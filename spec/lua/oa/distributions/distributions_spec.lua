local oa = require "oa"
local agreement = require "spec.lua.oa.distributions.agreement"
local support = require "spec.support"
local vulkan = require "spec.gpu.support"

local D, assertClose, assertFails = oa.distributions, support.assertClose, support.assertFails
local INF, DRAWS = math.huge, 20000

local function leaf(values, dtype) return oa.matrix(values, dtype):requiresGrad(true) end
local function isFinite(m) return m:isFinite():reduceMin():scalar() == 1 end

describe("oa.distributions", function()
  before_each(function() oa.setRngSeed(1) end)

  for _, case in ipairs(agreement.CASES) do
    it("agrees with PyTorch for " .. case, function() agreement.check(case, "f64", 1e-12) end)
  end

  it("works in a captured step, whose replays check the parameters too", agreement.checkReplay)

  it("puts the samples' axes before those of the batch", function()
    local x = oa.rand { 2, 3 }
    for _, d in ipairs { D.Categorical(oa.rand { 2, 3, 4 }), D.Bernoulli(x), D.Normal(x, 1), D.TanhNormal(0, x) } do
      assert.same({ 2, 3 }, d:sample():shape())
      assert.same({ 2, 3 }, d.mode:shape())
      assert.same({ 5, 1, 2, 3 }, d:logProb(d:sample { 5, 1 }):shape())
      assert.same({ 0, 2, 3 }, d:sample({ 0 }):shape())
    end
    local single = D.Categorical(oa.matrix { 1, 3 })
    assert.same({ { 1 }, { 5 }, { 1 } },
      { single:sample():shape(), single:sample({ 5 }):shape(), single:entropy():shape() })
    assertClose({ math.log(0.75) }, single:logProb(1))
    assertClose({ math.log(0.25), math.log(0.75) }, single:logProb(oa.matrix { 0, 1 }))
  end)

  it("has no batch axis if its parameters are numbers", function()
    for _, d in ipairs { D.Normal(0, 1), D.TanhNormal(0, 1), D.Bernoulli(0.3), D.Bernoulli { logits = 0 } } do
      assert.same({ { 4 }, { 2, 3 }, { 1 } },
        { d:sample({ 4 }):shape(), d:sample({ 2, 3 }):shape(), d:sample():shape() })
      assert.same({ { 4 }, { 1 } }, { d:logProb(d:sample { 4 }):shape(), d.mode:shape() })
    end
    assert.same({ 4, 1 }, D.Normal(oa.zeros { 1 }, 1):rsample({ 4 }):shape())
    assertClose({ math.log(0.3) }, D.Bernoulli(0.3):logProb(1))
    assertFails(function() D.Categorical(0.3) end, "probs must be a matrix, got 0.3")
  end)

  it("allows any number of backward passes to a leaf", function()
    local wide = oa.ones { 2 }
    for _, make in ipairs { function(x) return D.Normal(x, wide) end, function(x) return D.TanhNormal(wide, x) end,
      D.Bernoulli } do
      local x = leaf { 0.25 }
      local d = make(x)
      local function pass() (d:logProb(0) + d.mode):sum():backward() end
      pass()
      local once = x:grad():copy()
      pass()
      assertClose(2 * once, x:grad())
    end
  end)

  it("draws with the right frequencies and moments", function()
    local classes = D.Categorical({ logits = oa.matrix({ { 1, 0, 3 }, { 0, 9, 1 } }):log() }):sample { DRAWS }
    local frequencies = classes:unsqueeze(-1):eq(oa.arange(3)):cast("f32"):reduceMean(0)
    assertClose({ { 0.25, 0, 0.75 }, { 0, 0.9, 0.1 } }, frequencies, 0.01)
    assert.same({ 0, 0 }, { frequencies:at(0, 1), frequencies:at(1, 0) })
    assertClose({ 0, 0.3, 1 }, D.Bernoulli(oa.matrix { 0, 0.3, 1 }):sample({ DRAWS }):reduceMean(0), 0.01)
    local loc, scale = oa.matrix { 0.5, -1 }, oa.matrix { 0.1, 0.5 }
    for _, x in ipairs { D.Normal(loc, scale):sample { DRAWS }, D.TanhNormal(loc, scale):sample({ DRAWS }):atanh() } do
      assertClose(loc, x:reduceMean(0), 0.01)
      assertClose(scale, ((x - loc) ^ 2):reduceMean(0):sqrt(), 0.01)
    end
  end)

  it("passes gradients through rsample alone", function()
    local loc, scale = leaf { 1, 2 }, leaf { 3, 4 }
    assert.is_false(D.Normal(loc, scale):sample():requiresGrad())
    assert.is_false(D.TanhNormal(loc, scale):sample():requiresGrad())
    local x = D.Normal(loc, scale):rsample()
    x:sum():backward()
    assertClose({ 1, 1 }, loc:grad())
    assertClose((x - loc) / scale, scale:grad())
  end)

  it("shows its methods and fields to completion", function()
    local listed = require("oa.binary.names").of(D.TanhNormal(0, 1))
    assert.equal("entropy given loc logProb mean mode rsample rsampleWithLogProb sample scale",
      table.concat(listed, " "))
  end)

  it("tracks a field that was first read without gradients", function()
    local d = D.Categorical { logits = leaf { 1, 2 } }
    oa.noGrad(function() return d.probs end)
    assert.is_true(d.probs:requiresGrad())
  end)

  it("keeps entropy and its gradient finite under any mask", function()
    for _, low in ipairs { -INF, -3.4e38, -1e9 } do
      local logits = leaf { { 0, low, 0 }, { low, 5, low } }
      local entropy = D.Categorical({ logits = logits }):entropy()
      assertClose({ math.log(2), 0 }, entropy)
      assertClose(oa.zerosLike(logits), oa.grad((entropy * 100):sum(), { logits })[1])
    end
    local logits = leaf { -INF, INF }
    local coins = D.Bernoulli { logits = logits }
    assertClose({ { 0, 0 }, { 0, -INF } }, { coins:entropy(), coins:logProb(0) })
    assert.is_true(isFinite(oa.grad(coins:entropy():sum(), { logits })[1]))
  end)

  describe("where tanh saturates", function()
    it("gives a draw its true density and gradients", function()
      local loc, scale = leaf { 15, -40 }, leaf { 0.5, 0.5 }
      local d = D.TanhNormal(loc, scale)
      local action, logProb = d:rsampleWithLogProb()
      oa.setRngSeed(1)
      local x = D.Normal(loc, scale):sample()
      assert.same({ 1, -1 }, action:toTable())
      assertClose(D.Normal(loc, scale):logProb(x) + 2 * x:abs() - math.log(4), logProb)
      assertClose({ 2, -2 }, oa.grad(logProb:sum(), { loc })[1])
    end)

    it("stays finite for a stored action, in every dtype", function()
      for _, dtype in ipairs { "f64", "f32", "f16", "bf16" } do
        local loc = leaf({ 3, 3 }, dtype)
        local logProb = D.TanhNormal(loc, 1):logProb(oa.matrix({ 1, -1 }, dtype))
        assert.equal(dtype, logProb:dtype())
        assert.is_true(isFinite(logProb) and isFinite(oa.grad(logProb:sum(), { loc })[1]))
      end
    end)

    it("gives logProb from the value alone, captured or not", function()
      local d = D.TanhNormal(leaf { 15, 0.3 }, 1)
      local action = d:rsample()
      local twin = action:detach():copy():requiresGrad(true)
      assertClose(d:logProb(twin), d:logProb(action), 0)
      assertClose(d:logProb(twin), oa.capture(function(a) return d:logProb(a):detach() end)(action:detach()), 0)
      local a = action:at(1)
      local slope = (2 * a - (math.log((1 + a) / (1 - a)) / 2 - 0.3)) / (1 - a * a)
      assertClose({ 0, slope }, oa.grad(d:logProb(action):sum(), { action })[1], 1e-4)
    end)
  end)

  it("refuses bad parameters and values, at the script's line", function()
    local pair, m = oa.matrix { 0.5, 0.5 }, oa.matrix
    for words, call in pairs {
      ["Categorical: give either"] = { D.Categorical, { probs = pair, logits = pair } },
      ["{ probs = } or { logits = }, got neither"] = { D.Bernoulli },
      ['did you mean "logits"'] = { D.Categorical, { logit = pair } },
      ["the number of classes must be"] = { D.Categorical, oa.zeros { 2, 0 } },
      ["each row must be finite: element 1 is -inf"] = { D.Categorical, { logits = m { { 0, 0 }, { -INF, -INF } } } },
      ["probs must be at least 0: element 1 is -1"] = { D.Categorical, m { 2, -1 } },
      ["finite and above 0: element 0 is 0"] = { D.Categorical, m { 0, 0 } },
      ["probs must be in [0, 1]: element 0 is 1.5"] = { D.Bernoulli, m { 1.5 } },
      ["logits must not be NaN"] = { D.Bernoulli, { logits = m { 0 / 0 } } },
      ["distributions.Normal: scale must be above 0: element 0 is 0"] = { D.Normal, pair, 0 },
      ["TanhNormal: loc must not be NaN"] = { D.TanhNormal, 0 / 0, 1 },
      ["scale must be a number or a matrix, got nil"] = { D.Normal, pair },
      ["loc and scale do not broadcast: [2] and [3]"] = { D.Normal, pair, oa.ones { 3 } },
      ["to the last class: element 0 is 2"] = { D.Categorical(pair).logProb, D.Categorical(pair), 2 },
      ["to the last class: element 0 is 0.5"] = { D.Categorical(pair).logProb, D.Categorical(pair), pair },
      ["a value must be 0 or 1"] = { D.Bernoulli(pair).logProb, D.Bernoulli(pair), pair },
      ["must be in [-1, 1]: element 0 is 2"] = { D.TanhNormal(0, 1).logProb, D.TanhNormal(0, 1), 2 },
      ["the shape must be an array of sizes, got 5"] = { D.Normal(0, 1).sample, D.Normal(0, 1), 5 },
    } do
      assertFails(function() call[1](table.unpack(call, 2)) end, words, "distributions_spec.lua:")
    end
    assertFails(function() D.Normal(0, 1).sample() end, "call it with a colon")
    assertFails(function() D.TanhNormal(0, 1):entropy() end, "no closed form")
    assertFails(function() D.Normal(0, 1).mean = pair end, "Normal.mean cannot be assigned")
  end)
end)

vulkan.describe({ describe = describe, pending = pending }, "oa.distributions on Vulkan", function()
  it("agrees with PyTorch, and replays", function()
    -- Those from probs are left out: they hold a 0, whose logit depends on the dtype.
    assert.equal("", (support.runLua [[
      require("oa").setDevice "vulkan"
      local agreement = require "spec.lua.oa.distributions.agreement"
      for _, case in ipairs(agreement.CASES) do
        if not case:find "probs" then agreement.check(case, "f32", 2e-5) end
      end
      agreement.checkReplay()]]))
  end)
end)
