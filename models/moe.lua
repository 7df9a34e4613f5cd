-- A GPT whose feed-forward layers are sparse mixtures of experts.

local GPT = require "oa.models.gpt"
local nn = require "oa.nn"
local options = require "oa.options"

---@class oa.models.MoEGPTConfig: oa.models.GPTConfig
---@field experts? integer in each block
---@field hidden? integer each expert's inner width, `width` by default
---@field topK? integer experts per token
---@field balanceRate? number the step of the routing bias

---@class oa.models.MoEGPT: oa.models.GPT
local MoEGPT = GPT:extend "MoEGPT"

MoEGPT.architecture = "moe"

MoEGPT.schema = { experts = options.count(4), topK = options.count(), balanceRate = options.nonNegative() }
for name, rule in pairs(GPT.schema) do
  MoEGPT.schema[name] = rule
end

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

return MoEGPT
