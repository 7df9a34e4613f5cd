---Probability distributions, for policies and latent variables. Each is a batch of independent ones.
---@class oa.distributions
local distributions = {
  Categorical = require "oa.distributions.categorical",
  Bernoulli = require "oa.distributions.bernoulli",
  Normal = require("oa.distributions.normal").new,
  TanhNormal = require "oa.distributions.tanhnormal",
}

return distributions
