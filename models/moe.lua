-- A GPT whose feed-forward layers are sparse mixtures of experts.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn
local GPT = models.GPT

---@class oa.models.MoEGPTConfig: oa.models.GPTConfig
---@field experts? integer in each block
---@field hidden? integer each expert's inner width, `width` by default
---@field topK? integer experts per token
---@field balanceRate? number the step of the routing bias

---A GPT whose feed-forward layers are sparse mixtures of experts.
---@class oa.models.MoEGPT: oa.models.GPT
local MoEGPT = GPT:extend "MoEGPT"

MoEGPT.schema = check.extend(GPT.schema, {
  experts = check.count(4),
  topK = check.count(),
  balanceRate = check.nonNegative(),
})

---@param given oa.models.MoEGPTConfig
function MoEGPT:init(given)
  GPT.init(self, given)
end

---@protected
---@return oa.nn.MoE
---@return oa.Matrix lastWeight
function MoEGPT:newFeedForward()
  local config = self.config
  local settings = { topK = config.topK, bias = config.bias, balanceRate = config.balanceRate }
  local moe = nn.MoE(config.width, config.hidden or config.width, config.experts, settings)
  return moe, moe.down_weight
end

models.register("moe", MoEGPT)

return MoEGPT
