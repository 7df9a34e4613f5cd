-- The interface of language models, and what can be written once on top of it.

local oa = require "oa"
local Session = require "oa.models.session"
local data = require "oa.data"
local generation = require "oa.models.generation"
local infer = require "oa.models.infer"
local nn = require "oa.nn"
local options = require "oa.options"
local raise = require("oa.native").raise

---A subclass provides:
---
---- `forward(ids, state?)`: `[B, S]` ids to `[B, S, vocabulary]` logits. Given a state, the ids continue the sequence
---  that the state has seen, and the state is advanced in place;
---- `newState(positions?)`: a state that has seen nothing, and whose matrices keep themselves;
---- `architecture` and `config`: its name in `oa.models` and its constructor's argument;
---- `maxPositions`, if a sequence can only be so long.
---@class oa.models.LanguageModel: oa.nn.Module
---@field architecture string
---@field config table<string, any>
---@field maxPositions? integer
---@field endTokens? integer[] the ids that end a text
---@field generation? oa.models.GenerationDefaults what the model's publisher chose for options that a call omits
---@field capturable? boolean whether `oa.capture` may record a step: all that changes in a state changes in place
---@field slides boolean private to the library: whether generation goes on past `maxPositions`
---@field newState fun(self: oa.models.LanguageModel, positions?: integer): any
local LanguageModel = nn.Module:extend "LanguageModel"

LanguageModel.slides = true

---Plain values for a checkpoint; `models.fromTable` is the inverse, but for the weights.
---@return {architecture: string, config: table}
function LanguageModel:toTable()
  return { architecture = self.architecture, config = self.config }
end

---How errors name the model.
---@protected
---@return string
function LanguageModel:errorName()
  return "models." .. getmetatable(self).__name
end

---@protected
---@param ids any
function LanguageModel:checkIds(ids)
  if not oa.isMatrix(ids) or #ids:shape() ~= 2 then
    raise(("%s: the ids must be [batch, positions], got %s"):format(self:errorName(), options.show(ids)))
  end
end

---For a model whose state is an array. A block that found no part of its own there would forget silently.
---@protected
---@param state any
---@param parts? integer its length, if that is fixed
function LanguageModel:checkState(state, parts)
  if state ~= nil and not (options.array().accepts(state) and #state == (parts or #state)) then
    local message = "%s: the state must come from this model's newState(), got %s"
    raise(message:format(self:errorName(), options.show(state)))
  end
end

---The logits `[B, vocabulary]` of the token that follows the ids. A subclass may save the work for the other positions.
---@param ids oa.Matrix `[B, S]`
---@param state? any
---@return oa.Matrix
function LanguageModel:nextLogits(ids, state)
  return self(ids, state):subscript { {}, -1 }
end

---@param model oa.models.LanguageModel
---@param inputs oa.Matrix
---@param targets oa.Matrix
---@param startToken? integer
---@return number
local function summedLoss(model, inputs, targets, startToken)
  if startToken then
    inputs = inputs:copy()
    inputs:subscript({ {}, 0 }):fillInPlace(startToken)
  end
  return oa.crossEntropy(model(inputs), targets):scalar() * targets:size()
end

local lossSchema = { startToken = options.natural() }

---The mean cross-entropy, in nats, of every token but the first, read in consecutive windows.
---@param tokens oa.Matrix `[count]`, on the model's device
---@param batch integer
---@param context integer
---@param given? {startToken?: integer} an id that takes the place of each window's first input
---@return number
function LanguageModel:meanLoss(tokens, batch, context, given)
  local batches = data.windows(tokens, batch, context)
  local startToken = options.check("meanLoss", given, lossSchema).startToken
  if #tokens < 2 then
    raise(("meanLoss: it takes at least 2 tokens, got %d"):format(#tokens))
  end
  return infer(self)(function()
    local total = 0
    for inputs, targets in batches do
      total = total + oa.scope(summedLoss, self, inputs, targets, startToken)
    end
    return total / (#tokens - 1)
  end)
end

---Remembers the sequence of one `generate` for the next, which then reads only what was added to it.
---@param positions? integer the longest sequence, `maxPositions` by default
---@return oa.models.Session
function LanguageModel:newSession(positions)
  if positions ~= nil then
    positions = options.argument("newSession", "positions", positions, options.count())
  end
  return Session.new(self, positions or math.huge)
end

---Continues a sequence of ids, token by token.
---@param prompt integer[] at least one id
---@param given? oa.models.GenerateOptions
---@return integer[] ids the new ones
function LanguageModel:generate(prompt, given)
  return generation.ids(self, prompt, given)
end

---Continues a text, or its ids, up to a stop string.
---@param tokenizer oa.Tokenizer
---@param prompt string|integer[]
---@param given? oa.models.GenerateTextOptions
---@return string text the new text
---@return oa.models.StopReason reason
---@return integer[] ids the new ones, with those of a stop string
function LanguageModel:generateText(tokenizer, prompt, given)
  return generation.text(self, tokenizer, prompt, given)
end

return LanguageModel
