-- A language model of an embedding, a stack of recurrent layers and a linear head. Its subclasses choose the cell.

local oa = require "oa"
local LanguageModel = require "oa.models.language"
local nn = require "oa.nn"
local options = require "oa.options"
local origins = require "oa.models.origins"
local raise = require("oa.native").raise

---@class oa.models.RecurrentConfig
---@field vocabulary integer
---@field width? integer of the embedding
---@field hidden? integer of the state, `2·width` by default
---@field blocks? integer recurrent layers
---@field dropout? number

local schema = {
  vocabulary = options.required(options.count()),
  width = options.count(128),
  hidden = options.count(),
  blocks = options.count(1),
  dropout = options.fraction(0),
}

---@class oa.models.Recurrent: oa.models.LanguageModel
---@field protected Layers fun(...): oa.nn.Recurrent
local Recurrent = LanguageModel:extend "Recurrent"

Recurrent.capturable = true

---@param given oa.models.RecurrentConfig
function Recurrent:init(given)
  local config = options.check(self:errorName(), given, schema)
  config.hidden = config.hidden or (2 * config.width)
  self.config = config
  self.tokens = nn.Embedding(config.vocabulary, config.width)
  self.dropout = nn.Dropout(config.dropout)
  self.layers = self.Layers(config.width, config.hidden, { layers = config.blocks, dropout = config.dropout })
  self.head = nn.Linear(config.hidden, config.vocabulary)
end

---Holds `h`, and then an LSTM's `c`, once it has seen a token.
---@param positions? integer the most that it will see, which its size does not depend on
---@return oa.Matrix[]
function Recurrent:newState(positions)
  options.argument("newState", "positions", positions, options.count(1))
  return {}
end

---@private
---@param state oa.Matrix[]
---@param final oa.Matrix[]
function Recurrent:advance(state, final)
  if final[1]:requiresGrad() then
    raise(self:errorName() .. ": a state passes no gradient; call the model inside oa.noGrad")
  end
  for index, part in ipairs(final) do
    if state[index] then
      state[index]:assign(part)
    else
      state[index] = part:keep()
    end
  end
end

---@param ids oa.Matrix `[B, S]`
---@param state? oa.Matrix[]
---@return oa.Matrix logits `[B, S, vocabulary]`
function Recurrent:forward(ids, state)
  self:checkIds(ids)
  self:checkState(state)
  origins.check(self, state)
  local output, final = self.layers(self.dropout(self.tokens(ids)), state and (state[2] and state or state[1]))
  local logits = self.head(self.dropout(output))
  if state then -- Last, so that a call that fails can be repeated.
    self:advance(state, oa.isMatrix(final) and { final } or final)
    origins.note(self, state, ids:size(1))
  end
  return logits
end

return Recurrent
