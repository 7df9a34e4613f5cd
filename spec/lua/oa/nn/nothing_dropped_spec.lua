-- No argument, option or field is dropped by a module: each takes effect or is refused.
local oa = require "oa"
local exact = require "oa.nn.exact"
local options = require "oa.options"
local samples = require "spec.lua.oa.nn.samples"
local support = require "spec.core.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn = oa.nn

local assertClose, assertFails = support.assertClose, support.assertFails

local UNKNOWN = { unheardOf = 1 }

---Calls `fn` with the arguments, then nils, and at `position` a table of an unknown option.
local function callWithUnknown(fn, arguments, position)
  local all = { table.unpack(arguments) }
  all[position] = UNKNOWN
  return pcall(fn, table.unpack(all, 1, position))
end

---The names of an instance's settings, and of the arguments and options that its constructor checks.
local function settingsOf(sample)
  local names, check, argument = {}, options.check, options.argument
  function options.check(caller, given, schema)
    for name in pairs(caller == sample.name and schema or {}) do names[name] = true end
    return check(caller, given, schema)
  end
  function options.argument(caller, name, ...)
    if caller == sample.name and not name:find "layer" then
      names[name:match "(%w+) dim$" or name:match "%w+$"] = true
    end
    return argument(caller, name, ...)
  end
  local built, module = pcall(samples.build, sample)
  options.check, options.argument = check, argument
  assert(built, module)
  for name, value in pairs(module) do
    if type(value) ~= "table" and type(value) ~= "userdata" then names[name] = true end
  end
  names.maxPositions, names.endTokens, names.generation = nil, nil, nil -- They steer generation, not the logits.
  return options.sortedKeys(names)
end

---All that two calls in training show: their results, and the state that they leave.
local function behaviour(module, sample)
  oa.setRngSeed(2)
  local first = { module(sample.input(2)) }
  return freeze { first, first[1]:shape(), { module(sample.input(2)) }, module:stateDict() }
end

local OTHERS = { approximate = "tanh", mode = "bilinear", topK = 1, dim = 0, deadThreshold = 9, dropout = 0.375 }

local function otherValue(name, value)
  if type(value) == "boolean" then return not value end
  return OTHERS[name] or (type(value) == "table" or math.type(value) == "integer") and 2 or 0.375
end

describe("every module", function()
  for _, sample in ipairs(samples.all) do
    it(sample.name .. " refuses a surplus argument or option to its constructor and its call", function()
      for position = #sample.arguments + 1, 8 do
        assert.is_false((callWithUnknown(sample.class, sample.arguments, position)), "constructor, " .. position)
      end
      local module, x, memory = samples.build(sample), sample.input(2)
      for position = 2, 8 do
        assert.is_false((callWithUnknown(module, { x, memory }, position)), "call, " .. position)
        assert.is_false((callWithUnknown(module.forward, { module, x, memory }, position + 1)), "forward, " .. position)
      end
      assert.is_true(oa.isMatrix((module(x, memory, nil, nil, nil, nil))))
    end)

    it(sample.name .. " refuses a surplus argument to each of its methods", function()
      local module, class = samples.build(sample), sample.class
      while class do
        for name, method in pairs(class) do
          local original = exact.originals[method] or method
          local info = type(method) == "function" and method ~= nn.Module.forward and debug.getinfo(original, "u")
          if info and not info.isvararg then
            local position = math.max(info.nparams, 1) + 1
            local _, problem = callWithUnknown(method, { module }, position)
            assert.matches("it takes", tostring(problem), 1, true, name)
          end
        end
        class = getmetatable(class).__index
      end
    end)

    it(sample.name .. " honours or refuses an assignment to each of its settings", function()
      local usual = behaviour(samples.build(sample), sample)
      for _, name in ipairs(settingsOf(sample)) do
        local module = samples.build(sample)
        local old = module[name]
        local value = otherValue(name, old)
        local accepted, changed = pcall(function()
          module[name] = value == old and 1 or value
          return behaviour(module, sample)
        end)
        assert.is_false(accepted and pcall(assert.same, usual, changed), name)
      end
    end)

    it(sample.name .. " refuses a plain matrix in the place of a parameter, and a changed config", function()
      local module = samples.build(sample)
      for name, value in pairs(module) do
        if oa.isMatrix(value) and value:requiresGrad() then
          assertFails(function() module[name] = value:detach() end, name .. " is a parameter", "nn.parameter(m)")
        end
      end
      if module.config then
        local name = options.sortedKeys(module.config)[1]
        module.config[name] = 99
        assertFails(function() module(sample.input(2)) end, "changing config." .. name .. " has no effect")
      end
    end)
  end
end)

describe("a call of a module", function()
  it("names the surplus argument, and how to drop a surplus result", function()
    local gru, x = nn.GRU(2, 3), oa.ones { 2, 4, 2 }
    assertFails(function() gru(x, nil, nil, { 4, 2 }) end, "nn.GRU: it takes 3 arguments, but argument 4 is")
    assertFails(function() nn.Linear(3, 1)(gru(x)) end, "nn.Linear: it takes one argument", "in parentheses")
    assertFails(function() nn.parameter(x, false) end, "nn.parameter: it takes one argument, but argument 2 is false")
    assertFails(function() nn.KVCache(4):reset(2) end, "reset: it takes no argument")
    assertFails(function() nn.MultiheadAttention(2, 1)(x, { causal = true }, x) end, "argument 3")
    assertFails(function() nn.MultiheadAttention(2, 1, { rotaryTheta = 500 }) end, "add rotary = true")
  end)

  it("is checked for a class of the user's too, unless it takes any number", function()
    local Scale, x = nn.Module:extend "Scale", oa.ones { 1 }
    function Scale:init(factor) self.factor = factor end
    function Scale:forward(input) return input * self.factor end
    assertFails(function() Scale(2, 3) end, "Scale: it takes one argument, but argument 2 is 3")
    assertFails(function() Scale(2)(x, { mask = x }) end, "Scale: it takes one argument")
    local patched = Scale(2)
    function patched.forward(_, ...) return select("#", ...) end
    assert.equal(3, patched(1, 2, 3))
  end)
end)

support.onEveryDevice("an assigned field", function()
  it("gives the layer that the constructor would have made", function()
    local conv, strided, x = nn.Conv2d(1, 2, 3), nn.Conv2d(1, 2, 3, { stride = 2 }), oa.randN { 1, 1, 7, 7 }
    strided:loadStateDict(conv:stateDict())
    conv.stride = 2
    assertClose(strided(x), conv(x), 0)
    assertFails(function() conv.stride = 0 end, "nn.Conv2d: stride must be an integer of at least 1")
    assertFails(function() conv.stride = { 1, 1, depth = 2 } end, "or an array of two")
    assertFails(function() conv.strides = 3 end, 'did you mean "stride"')
    assertFails(function() conv.kernel_size = 5 end, "kernel_size = 5 would have no effect")
    conv.note = "the first layer"
    assert.equal("the first layer", conv.note)
  end)

  it("reaches a captured step", function()
    local model, x = nn.Sequential { nn.Dropout(0.5), nn.Linear(1, 1, { bias = false }) }, oa.ones { 64, 1 }
    local step = oa.capture(function(input) return oa.noGrad(model, input):max() end)
    for _, case in ipairs { { 0.5, 1, 2 }, { 0.75, 1, 4 }, { 0.75, 2, 8 } } do
      model[1].p = case[1]
      if model[2].weight:scalar() ~= case[2] then model[2].weight = nn.parameter(oa.full({ 1, 1 }, case[2])) end
      for _ = 1, 2 do assertClose({ case[3] }, step(x), 0) end
    end
  end)

  it("switches every level, if it is training", function()
    local model, x = nn.Sequential { nn.Sequential { nn.Dropout(0.5) } }, oa.ones { 64 }
    model.training = false
    assertClose(x, model(x), 0)
  end)

  it("stays a buffer, or becomes a parameter where one is missing", function()
    local norm, linear = nn.BatchNorm2d(1), nn.Linear(1, 1, { bias = false })
    oa.scope(function() norm.running_mean = oa.matrix { 5 } end)
    assertClose({ 5 }, norm:stateDict().running_mean)
    assertFails(function() norm.running_mean = norm.weight * 2 end, "running_mean: a buffer passes no gradient")
    assertFails(function() linear.bias = oa.ones { 1 } end, "bias must be a result of nn.parameter")
    linear.bias = nn.parameter(oa.ones { 1 })
    assert.equal(2, #linear:parameters())
  end)
end)

describe("a module", function()
  it("refuses to leave out a matrix that gathers a gradient", function()
    local model = nn.Module()
    model.last = support.leaf { 1 } * 2
    assert.same({}, model:parameters())
    model.gains = { support.leaf { 1 } }
    assertFails(function() model:parameters() end, "gains.0 needs a gradient but is no parameter")
    model.gains = nn.buffer(oa.ones { 1 }):requiresGrad(true)
    assertFails(function() model:stateDict() end, "gains needs a gradient but is no parameter")
    assertFails(function() nn.buffer(support.leaf { 1 }) end, "nn.buffer: a buffer passes no gradient")
  end)

  it("refuses PyTorch's options in either spelling, and a number in the place of a layer", function()
    local embedding, block, x = nn.Embedding(3, 2), nn.TransformerBlock(4, 1), oa.randN { 1, 2, 4 }
    for _, name in ipairs { "paddingIdx", "padding_idx", "maxNorm", "max_norm", "batchFirst" } do
      assertFails(function() embedding[name] = 0 end, name, "would have no effect")
    end
    assertFails(function() block.dropout = 0.5 end, "dropout is a layer")
    assertFails(function() block.activation = "relu" end, "activation is a layer")
    block.activation = nn.ReLU()
    local same = nn.TransformerBlock(4, 1, { activation = nn.ReLU() })
    same:loadStateDict(block:stateDict())
    assertClose(same(x), block(x), 0)
  end)

  it("refuses to drop a buffer that a plain matrix has replaced in a plain table", function()
    local Meter = nn.Module:extend "Meter"
    function Meter:init()
      self.stats = {}
      self.stats.mean = nn.buffer(oa.ones { 1 })
    end
    local meter = Meter()
    meter.stats.mean = meter.stats.mean * 2
    assertFails(function() meter:stateDict() end, "stats.mean was a buffer", "nn.buffer(m)")
    meter.stats.mean = nn.buffer(meter.stats.mean)
    assertClose({ 2 }, meter:stateDict()["stats.mean"], 0)
  end)

  it("runs a Sequential's layers as they are at each call", function()
    local Affine, x = nn.Linear:extend "Affine", oa.randN { 8, 2 }
    local model = nn.Sequential { nn.Linear(2, 2, { bias = false }), nn.ReLU(), Affine(2, 2), nn.ReLU() }
    local function halve(_, input) return input / 2 end
    local function check()
      local expected = x
      for _, layer in ipairs(model) do expected = layer(expected) end
      assertClose(expected, model(x), 1e-6)
    end
    for _, change in ipairs {
      function() end,
      function() model[1].bias = nn.parameter(oa.ones { 2 }) end,
      function() model[1].weight = nil; model[1].weight = oa.randN { 2, 2 } end,
      function() model[1] = nn.Linear(2, 2) end,
      function() model[2].forward = halve end,
      function() Affine.forward = halve end,
      function() table.insert(model, 2, nn.Sigmoid()) end,
      function() table.remove(model) end,
    } do
      change()
      check()
    end
    local forward = nn.Linear.forward
    nn.Linear.forward = halve
    local followed, problem = pcall(check)
    nn.Linear.forward = forward
    assert(followed, problem)
    model[2] = nil
    assertFails(function() model(x) end, "layer 2 is nil", "table.remove")
  end)

  it("refuses a layer under a key that no path can spell", function()
    local model = nn.Module()
    model.byScale = { [0.5] = nn.Linear(1, 1) }
    assertFails(function() model:parameters() end, "the key 0.5 can be no part of a path")
  end)

  it("lets a child's own train keep a layer in evaluation", function()
    local Backbone = nn.Module:extend "Backbone"
    function Backbone:init() self.norm, self.dropout = nn.BatchNorm2d(1), nn.Dropout() end
    function Backbone:train(mode)
      self.training = mode
      self.norm:eval()
    end
    local model = nn.Sequential { Backbone() }
    model[1].owner = model
    model:eval():train()
    assert.same({ true, false, true }, { model.training, model[1].norm.training, model[1].dropout.training })
  end)

  it("refuses a layer that a Sequential would not run", function()
    local model = nn.Sequential { nn.ReLU() }
    for _, key in ipairs { 0, -1, 3, "head" } do
      assertFails(function() model[key] = nn.Tanh() end, "would never run")
    end
    model[2] = nn.Tanh()
    assertClose({ 0.7615942 }, model(oa.ones { 1 }), 1e-6)
  end)

  it("refuses a cache or a state that another layer, or other weights, have filled", function()
    local x, cache, config = oa.ones { 1, 2, 4 }, nn.KVCache(8), { dModel = 4, dState = 4, headDim = 4 }
    local first, second, state = nn.MultiheadAttention(4, 2), nn.Mamba3(config), nn.Mamba3.newState()
    oa.noGrad(function()
      first(x, { cache = cache })
      second(x, state)
      assertFails(function() nn.MultiheadAttention(4, 2)(x, { cache = cache }) end, "another layer")
      first.in_proj_weight:scaleInPlace(2)
      assertFails(function() first(x, { cache = cache }) end, "weights have changed")
      cache:reset()
      assertClose(first(x), first(x, { cache = cache }), 1e-6)
      assertFails(function() nn.Mamba3(config)(x, state) end, "another block")
    end)
  end)
end)

describe("a suggestion", function()
  it("is another spelling of the name, and never another name", function()
    for typed, meant in pairs { top_k = "topK", num_layers = "layers", casual = "causal", dilaton = "dilation" } do
      assert.equal(meant, options.meant(typed, { "other", meant }))
    end
    for typed, other in pairs { topP = "topK", zlabel = "xlabel", dtMin = "dtMax", beta1 = "beta2", speed = "seed" } do
      assert.is_nil(options.meant(typed, { other }))
    end
  end)
end)
