-- Losses with their options, and distributions. ../rows.lua says what a row holds.
local oa = require "oa"

local SCORES, LABELS = { 256, 1000 }, { 256, kind = "index", below = 1000 }
local TARGETS, WEIGHTS = { 256, 1000, kind = "unit", constant = true }, { 1000, kind = "positive", constant = true }
local ACTIONS, SCALES = { 256, 8 }, { 256, 8, kind = "positive" }

---@type bench.Row[]
return {
  {
    name = "crossEntropyWeighted",
    inputs = { SCORES, LABELS, WEIGHTS },
    lua = function(x, labels, weight) return oa.crossEntropy(x, labels, { weight = weight }) end,
    python = "F.cross_entropy",
  },
  {
    name = "crossEntropyWeightedSmooth",
    inputs = { SCORES, LABELS, WEIGHTS },
    lua = function(x, labels, weight) return oa.crossEntropy(x, labels, { weight = weight, labelSmoothing = 0.1 }) end,
    python = "lambda x, labels, weight: F.cross_entropy(x, labels, weight, label_smoothing=0.1)",
  },
  { name = "crossEntropySoft", inputs = { SCORES, TARGETS }, lua = oa.crossEntropy, python = "F.cross_entropy" },
  {
    name = "mseLossUnreduced",
    inputs = { SCORES, TARGETS },
    lua = function(x, t) return oa.mseLoss(x, t, "none") end,
    python = "lambda x, t: F.mse_loss(x, t, reduction='none')",
  },
  { name = "mseLoss", inputs = { SCORES, TARGETS }, lua = oa.mseLoss, python = "F.mse_loss" },
  { name = "l1Loss", inputs = { SCORES, TARGETS }, lua = oa.l1Loss, python = "F.l1_loss" },
  {
    name = "bceWithLogits",
    inputs = { SCORES, TARGETS },
    lua = oa.bceWithLogits,
    python = "F.binary_cross_entropy_with_logits",
  },
  { name = "huberLoss", inputs = { SCORES, TARGETS }, lua = oa.huberLoss, python = "F.huber_loss" },
  {
    name = "bceWithPosWeight",
    inputs = { SCORES, TARGETS, WEIGHTS },
    lua = function(x, t, weight) return oa.bceWithLogits(x, t, { posWeight = weight }) end,
    python = "lambda x, t, weight: F.binary_cross_entropy_with_logits(x, t, pos_weight=weight)",
  },
  {
    name = "klDiv",
    inputs = { SCORES, TARGETS },
    lua = function(x, t) return oa.klDiv(x, t, "batchMean") end,
    python = "lambda x, t: F.kl_div(x, t, reduction='batchmean')",
  },
  {
    name = "Categorical",
    inputs = { ACTIONS, { 256, kind = "index", below = 8 } },
    lua = function(logits, actions)
      local policy = oa.distributions.Categorical { logits = logits }
      return policy:logProb(actions) + policy:entropy()
    end,
    python = "lambda logits, actions: (d := torch.distributions.Categorical(logits=logits)).log_prob(actions)"
      .. " + d.entropy()",
  },
  {
    name = "Normal",
    inputs = { ACTIONS, SCALES, ACTIONS },
    lua = function(loc, scale, actions) return oa.distributions.Normal(loc, scale):logProb(actions) end,
    python = "lambda loc, scale, actions: torch.distributions.Normal(loc, scale).log_prob(actions)",
  },
}
