-- A whole training run with a gradient penalty, against the one that spec/fixtures/nn/write_wgan.py took from PyTorch.
local oa = require "oa"
local support = require "spec.core.support"
local nn, optim = oa.nn, oa.optim

local expected = require("spec.lua.oa.nn.support").answers("wgan").wgan

local LATENT, PENALTY = 3, 10

---A step of the critic and one of the generator, from PyTorch's initial weights. It returns their two losses.
local function makeStep()
  local twofold, bare = { stride = 2, padding = 1 }, { stride = 2, padding = 1, bias = false }
  local generator = nn.Sequential {
    nn.ConvTranspose2d(LATENT, 6, 2, { bias = false }), nn.BatchNorm2d(6), nn.ReLU(),
    nn.ConvTranspose2d(6, 4, 4, bare), nn.BatchNorm2d(4), nn.ReLU(),
    nn.ConvTranspose2d(4, 1, 4, twofold), nn.Tanh(),
  }
  local critic = nn.Sequential {
    nn.Conv2d(1, 4, 4, twofold), nn.LeakyReLU(0.2),
    nn.Conv2d(4, 6, 4, bare), nn.GroupNorm(2, 6), nn.LeakyReLU(0.2),
    nn.Flatten(), nn.Linear(24, 1, { bias = false }),
  }
  generator:loadStateDict(expected.generator)
  critic:loadStateDict(expected.critic)
  local options = { lr = 5e-3, betas = { 0.5, 0.9 } }
  local forging, judging = optim.Adam(generator:parameters(), options), optim.Adam(critic:parameters(), options)

  return function(real, noise, mixing)
    judging:zeroGrad()
    forging:zeroGrad()
    local fake = generator(noise[0]):detach()
    local mixed = real:lerp(fake, mixing):requiresGrad(true)
    local slope = oa.grad(critic(mixed):sum(), { mixed }, { createGraph = true })[1]
    local penalty = ((slope:flatten(1):norm(1) - 1) ^ 2):mean()
    local criticLoss = critic(fake):mean() - critic(real):mean() + PENALTY * penalty
    criticLoss:backward()
    judging:step()

    local generatorLoss = -critic(generator(noise[1])):mean()
    generatorLoss:backward()
    forging:step()
    return oa.concat { criticLoss, generatorLoss }
  end
end

support.onEveryDevice("a WGAN-GP", function()
  local function assertFollows(step)
    assert.same({ 10, 2 }, expected.losses:shape())
    for index = 0, 9 do
      local function drawn(name) return expected[name][index]:to(oa.device()) end
      local losses = step(drawn "images", drawn "noise", drawn "mixing")
      support.assertClose({ 0, 0 }, losses - drawn "losses", 1e-3)
    end
  end

  it("follows PyTorch's losses for ten steps", function() assertFollows(makeStep()) end)

  it("does so in replays of a captured step", function()
    local step = oa.capture(makeStep())
    assertFollows(step)
    assert.is_true(step:recordings() <= 2)
  end)
end)
