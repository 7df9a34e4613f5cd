-- A language model of Mamba-3 blocks, whose state does not grow with the text.

local oa = require "oa"
local LanguageModel = require "oa.models.language"
local nn = require "oa.nn"
local options = require "oa.options"
local origins = require "oa.models.origins"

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

local schema = {
  vocabulary = options.required(options.count()),
  width = options.count(128),
  blocks = options.count(4),
  dropout = options.fraction(0),
  tied = options.boolean(true),
  dState = options.count(32),
  headDim = options.count(),
  expand = options.count(2),
  nGroups = options.count(1),
  mimoRank = options.count(1),
  outNorm = options.boolean(false),
}

---@class oa.models.Mamba: oa.models.LanguageModel
local Mamba = LanguageModel:extend "Mamba"

Mamba.architecture, Mamba.capturable = "mamba", true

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
  local config = options.check("models.Mamba", given, schema)
  config.headDim = config.headDim or defaultHeadDim(config.expand * config.width)
  self.config = config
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
  options.argument("newState", "positions", positions, options.count(1))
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
  self:checkIds(ids)
  self:checkState(states, #self.blocks)
  origins.check(self, states)
  local x = self.dropout(self.tokens(ids))
  for index, block in ipairs(self.blocks) do
    local mixed = block.mixer(block.norm(x), states and states[index])
    if states then
      states[1].spoiled = true -- Should the rest fail, a repeated call would show it these ids twice.
    end
    x = x + self.dropout(mixed)
  end
  local logits = self.head(self.norm(x))
  if states then
    states[1].spoiled = nil
    origins.note(self, states, ids:size(1))
  end
  return logits
end

return Mamba
