-- A language model of Mamba-3 blocks, whose state does not grow with the text.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn

local EMBEDDING_DEVIATION = 0.02
local LARGEST_DEFAULT_HEAD = 32

---@class oa.models.MambaConfig
---@field vocabulary integer
---@field width? integer
---@field blocks? integer
---@field dropout? number
---@field tied? boolean whether the head shares the token embedding's weight
---@field dState? integer this and the fields below go to `nn.Mamba3`
---@field headDim? integer the largest divisor of `expand·width` up to 32 by default
---@field expand? integer
---@field nGroups? integer
---@field mimoRank? integer
---@field outNorm? boolean

---A language model of Mamba-3 blocks, whose state does not grow with the text.
---@class oa.models.Mamba: oa.models.LanguageModel
local Mamba = models.LanguageModel:extend "Mamba"

Mamba.capturable = true

Mamba.schema = {
  vocabulary = check.required(check.count()),
  width = check.count(128),
  blocks = check.count(4),
  dropout = check.fraction(0),
  tied = check.boolean(true),
  dState = check.count(32),
  headDim = check.count(),
  expand = check.count(2),
  nGroups = check.count(1),
  mimoRank = check.count(1),
  outNorm = check.boolean(false),
}

---@param inner integer
---@return integer
local function defaultHeadDim(inner)
  local headDim = LARGEST_DEFAULT_HEAD
  while inner % headDim ~= 0 do
    headDim = headDim - 1
  end
  return headDim
end

---The projections into the residual stream start smaller, so that its variance does not grow with depth.
---@param model oa.models.Mamba
local function initialize(model)
  model.tokens.weight:scaleInPlace(EMBEDDING_DEVIATION)
  for _, block in ipairs(model.blocks) do
    block.mixer.outProj:divScalarInPlace(math.sqrt(#model.blocks))
  end
end

---@param given oa.models.MambaConfig
function Mamba:init(given)
  local config = self:configure(given)
  config.headDim = config.headDim or defaultHeadDim(config.expand * config.width)
  self.tokens = nn.Embedding(config.vocabulary, config.width)
  self.dropout = nn.Dropout(config.dropout)
  self.blocks = {}
  for index = 1, config.blocks do
    self.blocks[index] = {
      norm = nn.RMSNorm(config.width),
      mixer = nn.Mamba3 {
        dModel = config.width,
        dState = config.dState,
        headDim = config.headDim,
        expand = config.expand,
        nGroups = config.nGroups,
        mimoRank = config.mimoRank,
        outNorm = config.outNorm,
      },
    }
  end
  self.norm = nn.RMSNorm(config.width)
  self.head = nn.Linear(config.width, config.vocabulary, { bias = false })
  if config.tied then
    self.head.weight = self.tokens.weight
  end
  oa.noGrad(initialize, self)
end

---One state per block.
---@param positions? integer the most that it will see, which its size does not depend on
---@return oa.nn.Mamba3State[]
function Mamba:newState(positions)
  check.argument("newState", "positions", positions, check.count(1))
  local states = {}
  for index, block in ipairs(self.blocks) do
    states[index] = block.mixer:newState()
  end
  return states
end

---@param ids oa.Matrix `[B, S]`
---@param states? oa.nn.Mamba3State[]
---@return oa.Matrix logits `[B, S, vocabulary]`
function Mamba:forward(ids, states)
  self:checkInputs(ids, states, #self.blocks)
  local x = self.dropout(self.tokens(ids))
  for index, block in ipairs(self.blocks) do
    local mixed = block.mixer(block.norm(x), states and states[index])
    self:markAdvancing(states) -- Should the rest fail, a repeated call would show this block the ids twice.
    x = x + self.dropout(mixed)
  end
  local logits = self.head(self.norm(x))
  self:markAdvanced(states)
  return logits
end

models.register("mamba", Mamba)

return Mamba
