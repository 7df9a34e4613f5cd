-- An autoencoder for images whose latent is a grid of code ids.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn

---Pixels per code along each side: the encoder halves the image twice.
local PATCH = 4
local HALVING = { stride = 2, padding = 1 }

---@class oa.models.VQVAEConfig
---@field channels? integer of the images
---@field hidden? integer channels of the widest convolutions
---@field codes? integer in the codebook
---@field width? integer of a code
---@field commitment? number the weight of the loss that draws the encoder to its codes

---An autoencoder for images whose latent is a grid of code ids, one for each 4 by 4 pixels.
---@class oa.models.VQVAE: oa.models.Model
local VQVAE = models.Model:extend "VQVAE"

VQVAE.schema = {
  channels = check.count(1),
  hidden = check.count(32),
  codes = check.count(128),
  width = check.count(16),
  commitment = check.nonNegative(0.25),
}

---@param given? oa.models.VQVAEConfig
function VQVAE:init(given)
  local config = self:configure(given)
  local hidden, outer = config.hidden, math.ceil(config.hidden / 2)
  self.encoder = nn.Sequential {
    nn.Conv2d(config.channels, outer, 4, HALVING),
    nn.ReLU(),
    nn.Conv2d(outer, hidden, 4, HALVING),
    nn.ReLU(),
    nn.Conv2d(hidden, config.width, 3, { padding = 1 }),
  }
  self.quantizer = nn.VectorQuantizer(config.codes, config.width, { commitment = config.commitment })
  self.decoder = nn.Sequential {
    nn.Conv2d(config.width, hidden, 3, { padding = 1 }),
    nn.ReLU(),
    nn.ConvTranspose2d(hidden, outer, 4, HALVING),
    nn.ReLU(),
    nn.ConvTranspose2d(outer, config.channels, 4, HALVING),
  }
end

---@param model oa.models.VQVAE
---@param images oa.Matrix
---@return oa.Matrix vectors `[B, H/4, W/4, width]`
local function toVectors(model, images)
  local shape = oa.isMatrix(images) and images:shape() or {}
  if #shape ~= 4 or shape[2] ~= model.config.channels or shape[3] % PATCH ~= 0 or shape[4] % PATCH ~= 0 then
    local message = "the images must be [batch, %d, height, width] with sides that %d divides, got %s"
    model:fail(message, model.config.channels, PATCH, check.show(images))
  end
  return model.encoder(images):permute { 0, 2, 3, 1 }
end

---@param model oa.models.VQVAE
---@param vectors oa.Matrix
---@return oa.Matrix images
local function toImages(model, vectors)
  return model.decoder(vectors:permute { 0, 3, 1, 2 })
end

---@param images oa.Matrix `[B, channels, H, W]`
---@return oa.Matrix reconstructions of the same shape
---@return oa.Matrix ids `[B, H/4, W/4]`
---@return oa.Matrix loss the quantizer's
function VQVAE:forward(images)
  local quantized, ids, loss = self.quantizer(toVectors(self, images))
  return toImages(self, quantized), ids, loss
end

---What training minimises, and the part of it that is the reconstructions' mean squared error.
---@param images oa.Matrix
---@return oa.Matrix total
---@return oa.Matrix reconstruction
function VQVAE:loss(images)
  local reconstructions, _, quantizerLoss = self(images)
  local reconstructionLoss = oa.mseLoss(reconstructions, images)
  return reconstructionLoss + quantizerLoss, reconstructionLoss
end

---The code of each patch.
---@param images oa.Matrix `[B, channels, H, W]`
---@return oa.Matrix ids `[B, H/4, W/4]`
function VQVAE:encode(images)
  return self.quantizer:encode(toVectors(self, images))
end

---The images that a grid of codes stands for.
---@param ids oa.Matrix `[B, rows, columns]`
---@return oa.Matrix images `[B, channels, 4·rows, 4·columns]`
function VQVAE:decode(ids)
  if not oa.isMatrix(ids) or #ids:shape() ~= 3 then
    self:fail("the ids must be [batch, rows, columns], got %s", check.show(ids))
  end
  return toImages(self, self.quantizer:decode(ids))
end

models.register("vqvae", VQVAE)

return VQVAE
