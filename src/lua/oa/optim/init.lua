-- Optimizers, gradient clipping and learning-rate schedules.

local adam = require "oa.optim.adam"
local native = require "oa.native"
local options = require "oa.options"
local schedules = require "oa.optim.schedules"

local isComputed, isMatrix = native.isComputed, native.isMatrix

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
function optim.clipGradNorm(parameters, max, ...)
  options.noMore("optim.clipGradNorm", 2, ...)
  options.argument("optim.clipGradNorm", "the parameters", parameters, parametersRule)
  local distinct, seen = {}, {}
  for position, parameter in ipairs(parameters) do
    if isMatrix(parameter) and isComputed(parameter) then
      native.raise(("optim.clipGradNorm: parameter %d was computed from another matrix and so gets no gradient; pass "
        .. "that one"):format(position))
    elseif not seen[parameter] then
      distinct[#distinct + 1], seen[parameter] = parameter, true
    end
  end
  return native.clipGradNorm(distinct, options.argument("optim.clipGradNorm", "max", max, maxRule))
end

return optim
