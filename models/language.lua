-- The interface of language models, and what can be written once on top of it.

local oa = require "oa"
local data = require "oa.data"
local nn = require "oa.nn"
local options = require "oa.options"
local raise = require("oa.native").raise
local tree = require "oa.nn.tree"

---A subclass provides:
---
---- `forward(ids, state?)`: `[B, S]` ids to `[B, S, vocabulary]` logits. Given a state, the ids continue the sequence
---  that the state has seen, and the state is advanced in place;
---- `newState()`: a state that has seen nothing, and whose matrices keep themselves;
---- `architecture` and `config`: its name in `oa.models` and its constructor's argument;
---- `maxPositions`, if a sequence can only be so long.
---@class oa.models.LanguageModel: oa.nn.Module
---@field architecture string
---@field config table<string, any>
---@field maxPositions? integer
---@field newState fun(self: oa.models.LanguageModel): any
local LanguageModel = nn.Module:extend "LanguageModel"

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

---Calls `fn(model, ...)` in evaluation mode and without gradients, and then puts every layer's mode back.
---@param model oa.models.LanguageModel
---@param fn function
---@return any
local function infer(model, fn, ...)
  local modes = { [model] = model.training }
  tree.walk(model, function(_, value)
    if tree.records[value] then
      modes[value] = value.training
    end
  end)
  local ok, result = pcall(oa.noGrad, fn, model:eval(), ...)
  for module, training in pairs(modes) do
    module.training = training
  end
  if not ok then
    error(result, 0)
  end
  return result
end

---@param model oa.models.LanguageModel
---@param inputs oa.Matrix
---@param targets oa.Matrix
---@return number
local function summedLoss(model, inputs, targets)
  return oa.crossEntropy(model(inputs), targets):scalar() * targets:size()
end

---The mean cross-entropy, in nats, of every token but the first, read in consecutive windows.
---@param tokens oa.Matrix `[count]`, on the model's device
---@param batch integer
---@param context integer
---@return number
function LanguageModel:meanLoss(tokens, batch, context)
  local batches = data.windows(tokens, batch, context)
  if #tokens < 2 then
    raise(("meanLoss: it takes at least 2 tokens, got %d"):format(#tokens))
  end
  return infer(self, function()
    local total = 0
    for inputs, targets in batches do
      total = total + oa.scope(summedLoss, self, inputs, targets)
    end
    return total / (#tokens - 1)
  end)
end

---@class oa.models.GenerateOptions
---@field tokens? integer how many to make, 100 by default
---@field temperature? number 0 always takes the likeliest token
---@field topK? integer draw among this many likeliest tokens; 0 is all
---@field topP? number draw among the fewest likeliest tokens that hold this share of the probability
---@field onToken? fun(id: integer): boolean? hears of each token at once, and returns true to stop

local generateSchema = {
  tokens = options.natural(100),
  temperature = options.nonNegative(1),
  topK = options.natural(0),
  topP = options.probability(1),
  onToken = options.callback(),
}

---Shows the model `sequence` from index `first` on, and draws the token that follows.
---@param model oa.models.LanguageModel
---@param state any
---@param sequence integer[]
---@param first integer
---@param settings table<string, any>
---@param device string
---@return integer
local function drawNext(model, state, sequence, first, settings, device)
  local unseen = table.move(sequence, first, #sequence, 1, {})
  local logits = model(oa.matrix({ unseen }, "i32"):to(device), state)
  return oa.sampleLogits(logits:subscript { 0, -1 }, settings.temperature, settings.topK, settings.topP):scalar()
end

---@param model oa.models.LanguageModel
---@param prompt integer[]
---@param settings table<string, any>
---@return integer[]
local function continue(model, prompt, settings)
  local device, limit = model:parameters()[1]:device(), model.maxPositions or math.huge
  local sequence = table.move(prompt, 1, #prompt, 1, {})
  local state = model:newState()
  local oldest = math.max(1, #sequence - limit + 1) -- The index in `sequence` at which the state's memory starts.
  local unseen = oldest
  for _ = 1, settings.tokens do
    if #sequence - oldest >= limit then
      -- The state is full. Sliding by one token would recompute everything at each step; sliding by half seldom does.
      state, oldest = model:newState(), #sequence - math.ceil(limit / 2) + 1
      unseen = oldest
    end
    local id = oa.scope(drawNext, model, state, sequence, unseen, settings, device)
    sequence[#sequence + 1] = id
    unseen = #sequence
    if settings.onToken and settings.onToken(id) == true then
      break
    end
  end
  return table.move(sequence, #prompt + 1, #sequence, 1, {})
end

---Continues a sequence, token by token and for any length.
---@param prompt integer[] at least one id
---@param given? oa.models.GenerateOptions
---@return integer[] ids the new ones
function LanguageModel:generate(prompt, given)
  if #options.argument("generate", "the prompt", prompt, options.array()) == 0 then
    raise "generate: the prompt is empty; it takes at least one token"
  end
  return infer(self, continue, prompt, options.check("generate", given, generateSchema))
end

return LanguageModel
