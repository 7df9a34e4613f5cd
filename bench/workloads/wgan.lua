-- Trains a convolutional WGAN-GP: a step of the critic, with its gradient penalty, and then one of the generator.
local oa = require "oa"
local nn, optim = oa.nn, oa.optim

local PENALTY = 10

return function(shape, prepare)
  local width, wide, quarter, twofold = shape.width, 2 * shape.width, shape.side // 4, { stride = 2, padding = 1 }
  local generator = nn.Sequential {
    nn.ConvTranspose2d(shape.latent, wide, quarter), nn.BatchNorm2d(wide), nn.ReLU(),
    nn.ConvTranspose2d(wide, width, 4, twofold), nn.BatchNorm2d(width), nn.ReLU(),
    nn.ConvTranspose2d(width, 1, 4, twofold), nn.Tanh(),
  }
  local critic = nn.Sequential {
    nn.Conv2d(1, width, 4, twofold), nn.LeakyReLU(0.2),
    nn.Conv2d(width, wide, 4, twofold), nn.InstanceNorm2d(wide, { affine = true }), nn.LeakyReLU(0.2),
    nn.Flatten(), nn.Linear(wide * quarter * quarter, 1),
  }
  local options = { lr = 1e-4, betas = { 0, 0.9 } }
  local forging, judging = optim.Adam(generator:parameters(), options), optim.Adam(critic:parameters(), options)
  local images = 2 * oa.rand { shape.batch, 1, shape.side, shape.side } - 1

  local train = prepare(function(real)
    local fake = generator(oa.randN { #real, shape.latent, 1, 1 })
    local mixed = real:lerp(fake:detach(), oa.rand { #real, 1, 1, 1 }):requiresGrad(true)
    local slope = oa.grad(critic(mixed):sum(), { mixed }, { createGraph = true })[1]
    local penalty = ((slope:flatten(1):norm(1) - 1) ^ 2):mean()
    local loss = critic(fake:detach()):mean() - critic(real):mean() + PENALTY * penalty
    judging:zeroGrad()
    loss:backward()
    judging:step()

    forging:zeroGrad()
    fake:backward { gradient = oa.grad(-critic(fake):mean(), { fake })[1] } -- The critic's weights need no gradient.
    forging:step()
    return loss
  end)

  local function trainAndRead() return train(images):scalar() end
  return function() return oa.scope(trainAndRead) end
end
