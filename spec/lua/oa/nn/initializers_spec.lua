local oa = require "oa"
local support = require "spec.core.support"
local init, assertClose, assertFails = oa.nn.init, support.assertClose, support.assertFails

local function parameter(shape, dtype) return oa.nn.parameter(oa.ones(shape, dtype)) end

support.onEveryDevice("nn.init", function(device)
  it("scales the generator's draws by PyTorch's fans and gains", function()
    local shape, fanIn, fanOut = { 5, 3, 2, 2 }, 12, 20
    local xavier = math.sqrt(6 / (fanIn + fanOut))
    local function normal(mean, std) return function() return oa.randN(shape) * std + mean end end
    local function uniform(low, high) return function() return oa.rand(shape) * (high - low) + low end end
    for _, case in ipairs {
      { normal(0, 1), "normal" },
      { normal(2, 0.5), "normal", 2, 0.5 },
      { normal(2, 0.5), "normal", 2, { std = 0.5 } },
      { uniform(0, 1), "uniform" },
      { uniform(-1, 3), "uniform", { low = -1, high = 3 } },
      { uniform(-xavier, xavier), "xavierUniform" },
      { uniform(-xavier * 5 / 3, xavier * 5 / 3), "xavierUniform", "tanh" },
      { normal(0, math.sqrt(2 / fanIn)), "kaimingNormal" },
      { normal(0, math.sqrt(2 / 1.25 / fanIn)), "kaimingNormal", { a = 0.5 } },
      { normal(0, 0.75 / math.sqrt(fanOut)), "kaimingNormal", { mode = "fanOut", nonlinearity = "selu" } },
      { normal(0, 2 * math.sqrt(2 / (fanIn + fanOut))), "xavierNormal", 2 },
      { uniform(-math.sqrt(6 / fanIn), math.sqrt(6 / fanIn)), "kaimingUniform" },
      { uniform(-math.sqrt(1 / fanIn), math.sqrt(1 / fanIn)), "kaimingUniform", math.sqrt(5) },
      { normal(0, 0), "zeros" },
      { normal(1, 0), "ones" },
      { normal(-2.5, 0), "constant", -2.5 },
    } do
      local weight = oa.nn.parameter(oa.full(shape, 7))
      oa.setRngSeed(1)
      assert.is_true(rawequal(weight, init[case[2]](weight, table.unpack(case, 3))) and weight:requiresGrad())
      oa.setRngSeed(1)
      assertClose(case[1](), weight, 1e-5)
    end
  end)

  it("gives orthogonal rows or columns, whichever are fewer", function()
    for _, shape in ipairs { { 1, 1 }, { 37, 37 }, { 5, 2, 3, 3 }, { 11, 3 } } do
      local weight = init.orthogonal(parameter(shape), 2):detach():reshape { shape[1], -1 }
      assert.equal(device, weight:device())
      weight = weight:size(0) > weight:size(1) and weight:permute { 1, 0 } or weight
      assertClose(oa.eye(weight:size(0)) * 4, oa.matMulNt(weight, weight), 1e-5)
    end
  end)

  it("fills a part of a parameter, halves and an empty one", function()
    local weight = parameter({ 4, 2 }, "bf16")
    init.orthogonal(weight[{ { 0, 2 } }])
    assertClose({ 1, 1, 2, 2 }, (weight:cast "f32" ^ 2):reduceSum(1), 0.01)
    for name, fill in pairs(init) do
      assert.same({ 0, 3 }, fill(parameter { 0, 3 }, name == "constant" and 1 or nil):shape())
    end
  end)
end)

describe("nn.init", function()
  it("draws the Q of a decomposition whose R has a positive diagonal, to the last digits of f64", function()
    oa.setRngSeed(1)
    local q = init.orthogonal(oa.zeros({ 64, 64 }, "f64"))
    oa.setRngSeed(1)
    local r = oa.matMulNt(q, oa.randN({ 64, 64 }, "f64"))
    assertClose(oa.eye(64):cast "f64", oa.matMulNt(q, q), 1e-14)
    for row = 1, 63 do
      assert.is_true(r:at(row, row) > 0 and r[{ row, { 0, row } }]:abs():max():scalar() < 1e-11)
    end
  end)

  it("refuses a copy of a parameter, whether or not that is tracked", function()
    local w = parameter { 4, 4 }
    assertFails(function() init.zeros(w * 1) end, "nn.init.zeros: the weight is a copy")
    for _, copyOf in ipairs {
      function(m) return m:slice(0, 2, 4) end,
      function(m) return m:split({ 2, 2 })[2] end,
      function(m) return m:transpose()[{ { 0, 2 } }] end,
      function(m) return m[{ {}, { 0, 2 } }]:reshape { 2, 4 } end,
      function(m) return m:diag():unsqueeze(0) end,
    } do
      for name, fill in pairs(init) do
        local function call(m) fill(copyOf(m), name == "constant" and 1 or nil) end
        assertFails(function() call(w) end, "nn.init." .. name, "bias[{ { 2, 4 } }]")
        assertFails(function() oa.noGrad(call, w) end, "is a copy")
        assertFails(function() call(w:detach()) end, "is a copy")
      end
    end
  end)

  it("fills a view of any leaf or buffer, even one that was made from a copy", function()
    local function copy() return oa.ones({ 2, 2 }):transpose() end
    for _, m in ipairs { oa.nn.parameter(copy()), oa.nn.buffer(copy()), copy():requiresGrad(true), copy():copy() } do
      init.zeros(m:permute({ 1, 0 })[0])
      oa.noGrad(function() init.constant(m:flatten()[{ { 3, 4 } }], 5) end)
      assertClose({ { 0, 1 }, { 0, 5 } }, m, 0)
    end
  end)

  it("names a wrong argument", function()
    local weight = parameter { 2, 2 }
    assertFails(function() init.normal(oa.nn.Linear(1, 1)) end, "initializers_spec.lua:", "must be a matrix of floats")
    assertFails(function() init.normal(weight, 0, -1) end, "nn.init.normal: std must be a number of at least 0")
    assertFails(function() init.normal(weight, 0, 1, 2) end, "it takes 3 arguments, but argument 4 is 2")
    assertFails(function() init.normal(weight, 0, { mean = 1 }) end, "mean is given both")
    assertFails(function() init.uniform(weight, 2) end, "low is 2, which is above high, 1")
    assertFails(function() init.orthogonal(parameter { 3 }) end, "at least two axes", "[3]")
    assertFails(function() init.xavierUniform(weight, { gian = 2 }) end, 'did you mean "gain"')
    assertFails(function() init.kaimingNormal(weight, 0.1, "fanIn", "tanh") end, 'a is the slope of "leakyRelu"')
    assertClose(oa.ones { 2, 2 }, weight, 0)
  end)
end)
