-- Optimizers and clipping at the ends of the range of f32.
local oa = require "oa"
local support = require "spec.core.capture.support"
local nn, optim = oa.nn, oa.optim

local function withGradient(parameter, gradient)
  parameter:zeroGrad()
  oa.sum(parameter * gradient):backward()
  return parameter
end

local function assertRatio(expected, actual) support.assertClose(1, actual / expected, 1e-5) end

support.onEveryDevice("at extreme values", function()
  it("clipGradNorm neither overflows nor underflows", function()
    local cases = { { 1e19, 2 }, { 1e30, 1e-3 }, { 3e38, 2 }, { 1e-25, 1e-30 }, { 1e-25, 1e-7 }, { 1e25, 1e30 } }
    for _, case in ipairs(cases) do
      local size, max, parameters = case[1], case[2], {}
      for index, count in ipairs { 100, 9900 } do
        parameters[index] = withGradient(nn.parameter(oa.zeros { count }), oa.full({ count }, size))
      end
      local norm = optim.clipGradNorm({ parameters[1], parameters[2], parameters[1] }, max):scalar()
      if size < 1e36 then assertRatio(100 * size, norm) else assert.equal(math.huge, norm) end
      local expected = math.min(size, max / 100)
      support.assertClose({ 1, 1 }, { parameters[1]:grad():at(0) / expected, parameters[2]:grad():at(9899) / expected },
        1e-3)
    end
  end)

  for name, moved in pairs { Adam = 0.1, AdamW = 0.101, RMSprop = 1, Muon = false } do
    it(name .. " takes the same step for a gradient of any size", function()
      for _, size in ipairs { 1, 2e19, -1e25, 3e38 } do
        local p = nn.parameter(oa.ones { 1, 1 })
        local optimizer = optim[name]({ p }, { lr = 0.1, weightDecay = not moved and 0 or nil })
        withGradient(p, oa.full({ 1, 1 }, size))
        optimizer:step()
        local step = (1 - p:scalar()) * (size < 0 and -1 or 1) + (size < 0 and name == "AdamW" and 0.002 or 0)
        support.assertClose(moved or 0.0696, step, moved and 1e-5 or 1e-4)
        for _, slot in pairs(optimizer:stateDict().groups[1].state[1]) do
          assert.is_true(math.abs(slot:scalar()) < math.huge)
        end
      end
    end)
  end

  it("a second moment that fits is exact", function()
    local p = withGradient(nn.parameter(oa.ones { 1 }), oa.matrix { 1e20 })
    local optimizer = optim.Adam { p }
    optimizer:step()
    assertRatio(1e37, optimizer:stateDict().groups[1].state[1].secondMoment:scalar())
  end)

  for name, settings in pairs {
    SGD = { momentum = 0.7 }, AdamW = { betas = { 0.7, 0.7 }, eps = 0 },
    Muon = { momentum = 0.7, nsSteps = 1, eps = 0 },
    RMSprop = { alpha = 0.7, momentum = 0.7, centered = true, eps = 0 },
  } do
    it(name .. "'s state decays to 0, and does not stick at a subnormal number", function()
      local p = nn.parameter(oa.ones { 1, 9 })
      local optimizer = optim[name]({ p }, settings)
      local saved = optimizer:stateDict()
      for slot in pairs(saved.groups[1].state[1]) do
        saved.groups[1].state[1][slot] = slot == "step" and oa.ones { 1 } or oa.full({ 1, 9 }, 1e-37)
      end
      optimizer:loadStateDict(saved)
      withGradient(p, oa.zeros { 1, 9 })
      for _ = 1, 8 do optimizer:step() end
      for slot, values in pairs(optimizer:stateDict().groups[1].state[1]) do
        assert.equal(slot == "step" and 9 or 0, values:abs():max():scalar())
      end
      support.assertClose(oa.ones { 1, 9 }, p, 0.01)
    end)
  end
end)
