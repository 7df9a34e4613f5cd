-- Nothing that is given to oa.optim is dropped.
local oa = require "oa"
local support = require "spec.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn, optim, assertFails = oa.nn, oa.optim, support.assertFails

local function parameter() return nn.parameter(oa.matrix { { 1, -2, 3 }, { 0.5, 4, -1 } }) end

-- For every function, all its arguments.
local CALLS = {
  clipGradNorm = { { parameter() }, 1 }, warmupSchedule = { 1, 2 }, cosineSchedule = { 1, 9, {} },
  linearSchedule = { 1, 9, {} }, stepSchedule = { 1, 2, {} }, oneCycleSchedule = { 1, 9, {} },
  plateauSchedule = { optim.SGD { parameter() }, {} }, EMA = { nn.Linear(1, 1), {} },
}
-- For every option, a value other than its default.
local OTHER = {
  lr = 0.3, momentum = 0.5, dampening = 0.5, weightDecay = 0.5, betas = { 0.5, 0.6 }, eps = 50, alpha = 0.5,
  centered = true, nsSteps = 2, nsCoefficients = { 1, 1, 1 }, adjustLr = "matchRmsAdamW",
}

local function descend(optimizer, p)
  for _ = 1, 3 do
    optimizer:zeroGrad()
    oa.sum(oa.sin(p * 50)):backward()
    optimizer:step()
  end
  return freeze { p }
end

for name, fn in pairs(optim) do
  describe("optim." .. name, function()
    local arguments = CALLS[name] or { { parameter() }, {} }

    it("refuses a further argument, and an unknown option", function()
      local more = { table.unpack(arguments) }
      more[#more + 1] = 1
      assertFails(function() fn(table.unpack(more)) end, name, "argument " .. #more)
      if type(arguments[#arguments]) == "table" then
        more[#more - 1], more[#more] = { unheardOf = 1 }, nil
        assertFails(function() fn(table.unpack(more)) end, name, "unheardOf")
      end
      local made = fn(table.unpack(arguments))
      if type(made) == "function" then assertFails(function() made(1, 1) end, name, "argument 2") end
    end)
    if CALLS[name] then return end

    local defaults = fn({ parameter() }, name == "SGD" and { momentum = 0.9 } or nil):stateDict().groups[1].settings

    it("heeds every option, in the constructor, in a group and in a loaded state", function()
      local base = parameter()
      local usual = descend(fn({ base }, defaults), base)
      for option, default in pairs(defaults) do
        local p, q, r, settings = parameter(), parameter(), parameter(), {}
        for key, value in pairs(defaults) do settings[key] = value end
        settings[option] = OTHER[option] or not default
        local loaded = fn { r }
        loaded:loadStateDict(fn({ parameter() }, settings):stateDict())
        local results = descend(fn({ p }, settings), p)
        assert.not_same(usual, results, option)
        assert.same(results, descend(fn({ { params = { q }, [option] = settings[option] } }, defaults), q))
        assert.same(results, descend(loaded, r))
      end
    end)

    it("takes an assigned lr, and refuses every other field", function()
      local p = parameter()
      local optimizer = fn { p }
      optimizer.lr = 0
      assert.same(freeze { parameter() }, descend(optimizer, p))
      assert.equal(0, optimizer.lr)
      defaults.learningRate = 1
      for field, value in pairs(defaults) do
        for _, holder in ipairs(field ~= "lr" and { optimizer, optimizer.groups[1] } or {}) do
          assertFails(function() holder[field] = value end, "only lr", field)
        end
      end
      defaults.learningRate = nil
    end)

    it("refuses further arguments of its methods, and unknown keys in groups and states", function()
      local optimizer = fn({ parameter() }, defaults)
      for method, given in pairs {
        step = { print, 1 }, zeroGrad = { false }, setLr = { 1, 1 }, stateDict = { 1 },
        loadStateDict = { optimizer:stateDict(), {} },
      } do
        assertFails(function() optimizer[method](optimizer, table.unpack(given)) end, method, "argument " .. #given)
      end
      assertFails(function() fn { { params = { parameter() }, extra = 1 } } end, "extra")
      for depth = 1, 5 do
        local saved = optimizer:stateDict()
        local group = saved.groups[1]
        rawset(select(depth, saved, group, group.settings, group.state, group.state[1]), "extra", {})
        assertFails(function() optimizer:loadStateDict(saved) end, "loadStateDict", "extra")
      end
    end)
  end)
end

describe("an optimizer", function()
  it("calls a closure first, with gradients on, and returns its results", function()
    local p = nn.parameter(oa.matrix { 3 })
    local optimizer = optim.SGD({ p }, { lr = 0.25 })
    local loss, extra = oa.noGrad(optimizer.step, optimizer, function()
      local square = p * p
      square:backward()
      return square, "more"
    end)
    assert.same({ 9, "more", 1.5 }, { loss:scalar(), extra, p:scalar() })
    assertFails(function() optimizer:step(0.1) end, "closure", "0.1")
  end)

  it("refuses what would have no effect", function()
    local p, q = parameter(), parameter()
    assertFails(function() optim.SGD({ p }, { dampening = 0.5 }) end, "dampening needs a momentum")
    assertFails(function() optim.clipGradNorm({ p * 2 }, 1) end, "parameter 1", "computed")
    local optimizer = optim.SGD { { params = { p } }, { params = { q }, lr = 1 } }
    assertFails(function() return optimizer.lr end, "different rates")
    optimizer.method = setmetatable({ kernel = 1 }, { __index = optimizer.method })
    assertFails(function() optimizer:step() end, "does not suit")
    optimizer.groups[2].params[2] = p
    assertFails(function() optimizer:step() end, "listed twice")
    optimizer.groups[2] = { params = { q } }
    assertFails(function() optimizer:step() end, "groups[2]", "constructor")
  end)
end)
