-- A sparse mixture of experts.

local oa = require "oa"
local Linear = require("oa.nn.linear").Linear
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local recompute = require "oa.recompute"
local uniformParameter = require "oa.nn.uniform"

local asAtFirst, raise = recompute.asAtFirst, native.raise

---Sends each token to its `topK` best of several gated feed-forward layers and mixes their results, `[..., width]` to
---the same. No token is dropped. In training, each call moves `routing_bias` so as to even out the experts' loads.
---@class oa.nn.MoE: oa.nn.Module
---@field up_weight oa.Matrix `[experts, 2·hidden, width]`: the gate's rows, then those that it multiplies
---@field up_bias? oa.Matrix `[experts, 2·hidden]`
---@field down_weight oa.Matrix `[experts, width, hidden]`
---@field down_bias? oa.Matrix `[experts, width]`
---@field routing_bias oa.Matrix `[experts]`; it steers the choice, not the mixture
local MoE = base.Module:extend "MoE"

---@class oa.nn.MoEOptions
---@field topK? integer experts per token; 2 by default, or 1 if there is only one
---@field bias? boolean whether the experts have biases; the router has none
---@field balanceRate? number the step of the routing bias; 0 leaves it alone

local schema = options.declare("nn.MoE", {
  topK = options.count(),
  bias = options.boolean(false),
  balanceRate = options.nonNegative(1e-3),
})
fields.declare(MoE, {
  topK = schema.topK,
  balanceRate = schema.balanceRate,
  up_bias = fields.parameter,
  down_bias = fields.parameter,
}, "width hidden experts bias")

---The weight and the bias of one `nn.Linear` per expert, stacked.
---@param experts integer
---@param inputs integer
---@param outputs integer
---@param withBias boolean
---@return oa.Matrix weight
---@return oa.Matrix? bias
local function stackedLinear(experts, inputs, outputs, withBias)
  local weight = uniformParameter({ experts, outputs, inputs }, inputs)
  return weight, withBias and uniformParameter({ experts, outputs }, inputs) or nil
end

---@param width integer
---@param hidden integer each expert's inner width
---@param experts integer
---@param given? oa.nn.MoEOptions
function MoE:init(width, hidden, experts, given)
  self.width = options.argument("nn.MoE", "width", width, options.count())
  self.hidden = options.argument("nn.MoE", "hidden", hidden, options.count())
  self.experts = options.argument("nn.MoE", "experts", experts, options.count())
  local settings = options.check("nn.MoE", given, schema)
  self.topK, self.balanceRate = settings.topK or math.min(2, self.experts), settings.balanceRate
  if self.topK > self.experts then
    raise(("nn.MoE: topK is %d, but there are only %d experts"):format(self.topK, self.experts))
  end
  self.up_weight, self.up_bias = stackedLinear(self.experts, self.width, 2 * self.hidden, settings.bias)
  self.down_weight, self.down_bias = stackedLinear(self.experts, self.hidden, self.width, settings.bias)
  self.routing_bias = base.buffer(oa.zeros { self.experts })
  self.router = Linear(self.width, self.experts, { bias = false })
end

---@param moe oa.nn.MoE
---@param x oa.Matrix
---@return oa.Matrix tokens `[T, width]`
local function asTokens(moe, x)
  if not oa.isMatrix(x) or x:size(-1) ~= moe.width then
    raise(("nn.MoE: the input must be [..., %d], got %s"):format(moe.width, options.show(x)))
  end
  return x:reshape { -1, moe.width }
end

---The experts that the tokens would go to, best first, and their weights in the mixture. Changes nothing.
---@param x oa.Matrix `[..., width]`, T tokens in all
---@return oa.Matrix chosen `[T, topK]`
---@return oa.Matrix gate `[T, topK]`
function MoE:route(x)
  local logits = self.router(asTokens(self, x))
  local chosen = oa.topK(logits:detach() + asAtFirst(self.routing_bias), self.topK).indices
  if self.topK == 1 then
    -- A share among the chosen would be the constant 1, from which the router could not learn.
    return chosen, oa.gatherLastDim(oa.softmax(logits), chosen)
  end
  -- This is `moeRouteWeights` of the whole softmax, in which the chosen probabilities could underflow.
  return chosen, oa.softmax(oa.gatherLastDim(logits, chosen))
end

---@param x oa.Matrix
---@return oa.Matrix
function MoE:forward(x)
  local tokens, balances = asTokens(self, x), self.training and self.balanceRate > 0
  if balances and native.isRecomputing() and not recompute.isRepeating() then
    raise("nn.MoE: each call in training moves the routing bias, so a custom op's backward cannot repeat one; "
      .. "use oa.recompute, or set balanceRate = 0")
  end
  local chosen, gate = self:route(tokens)
  local plan = oa.moeExpertPlan(chosen, self.experts)
  local packed = native.gatherByPlan(tokens, plan.packedToken, plan.inverse)
  local inner = oa.siluMul(oa.groupedLinearM(packed, self.up_weight, self.up_bias, plan.offsets), self.hidden)
  local results = oa.groupedLinearM(inner, self.down_weight, self.down_bias, plan.offsets)
  if balances and not native.isRecomputing() then
    oa.moeRoutingBiasUpdate(oa.topKMask(chosen, self.experts), self.routing_bias, self.topK, self.balanceRate)
  end
  return native.combineByPlan(results, gate, plan.inverse, plan.packedSlot):reshape(x:shape())
end

return { MoE = MoE }
