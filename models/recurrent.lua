-- Language models of an embedding, a stack of recurrent layers and a linear head. They differ only in the cell.

local oa = require "oa"
local check, models, nn = oa.check, oa.models, oa.nn

---@class oa.models.RecurrentConfig
---@field vocabulary integer
---@field width? integer of the embedding
---@field hidden? integer of the state, `2·width` by default
---@field blocks? integer recurrent layers
---@field dropout? number

---@class oa.models.Recurrent: oa.models.LanguageModel
---@field protected Layers fun(...): oa.nn.Recurrent
local Recurrent = models.LanguageModel:extend "Recurrent"

Recurrent.capturable = true

Recurrent.schema = {
  vocabulary = check.required(check.count()),
  width = check.count(128),
  hidden = check.count(),
  blocks = check.count(1),
  dropout = check.fraction(0),
}

---@param given oa.models.RecurrentConfig
function Recurrent:init(given)
  local config = self:configure(given)
  config.hidden = config.hidden or (2 * config.width)
  self.tokens = nn.Embedding(config.vocabulary, config.width)
  self.dropout = nn.Dropout(config.dropout)
  self.layers = self.Layers(config.width, config.hidden, { layers = config.blocks, dropout = config.dropout })
  self.head = nn.Linear(config.hidden, config.vocabulary)
end

---Holds `h`, and then an LSTM's `c`, once it has seen a token.
---@param positions? integer the most that it will see, which its size does not depend on
---@return oa.Matrix[]
function Recurrent:newState(positions)
  check.argument("newState", "positions", positions, check.count(1))
  return {}
end

---@private
---@param state oa.Matrix[]
---@param final oa.Matrix[]
function Recurrent:advance(state, final)
  if final[1]:requiresGrad() then
    self:fail "a state passes no gradient; call the model inside oa.noGrad"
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
  self:checkInputs(ids, state)
  local output, final = self.layers(self.dropout(self.tokens(ids)), state and (state[2] and state or state[1]))
  local logits = self.head(self.dropout(output))
  if state then -- Last, so that a call that fails can be repeated.
    self:advance(state, oa.isMatrix(final) and { final } or final)
    self:markAdvanced(state)
  end
  return logits
end

---A language model of plain tanh cells.
---@class oa.models.RNN: oa.models.Recurrent
local RNN = Recurrent:extend "RNN"
RNN.Layers = nn.RNN

---A language model of gated recurrent units.
---@class oa.models.GRU: oa.models.Recurrent
local GRU = Recurrent:extend "GRU"
GRU.Layers = nn.GRU

---A language model of long short-term memory cells.
---@class oa.models.LSTM: oa.models.Recurrent
local LSTM = Recurrent:extend "LSTM"
LSTM.Layers = nn.LSTM

models.register("rnn", RNN)
models.register("gru", GRU)
models.register("lstm", LSTM)

return { RNN = RNN, GRU = GRU, LSTM = LSTM }
