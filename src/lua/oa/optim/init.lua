-- Optimizers, gradient clipping and learning-rate schedules.

local adam = require "oa.optim.adam"
local native = require "oa.native"
local options = require "oa.options"
local schedules = require "oa.optim.schedules"

---@class oa.optim
local optim = {
  SGD = require "oa.optim.sgd",
  Adam = adam.Adam,
  AdamW = adam.AdamW,
  RMSprop = require "oa.optim.rmsprop",
  Muon = require "oa.optim.muon",
  warmupSchedule = schedules.warmup,
  cosineSchedule = schedules.cosine,
  linearSchedule = schedules.linear,
  stepSchedule = schedules.step,
}

local parametersRule = options.array()
local maxRule = options.kind("a number of at least 0", function(x) return type(x) == "number" and x >= 0 end)()

---Scales the gradients in place, so that their joint Euclidean norm is at most `max`. Reads nothing back to the host.
---@param parameters oa.Matrix[]
---@param max number
---@return oa.Matrix norm `[1]`, from before the scaling
function optim.clipGradNorm(parameters, max)
  options.argument("optim.clipGradNorm", "the parameters", parameters, parametersRule)
  return native.clipGradNorm(parameters, options.argument("optim.clipGradNorm", "max", max, maxRule))
end

return optim
