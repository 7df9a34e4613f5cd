-- A language model's state, together with the tokens that it has seen.

local oa = require "oa"
local Snapshot = require "oa.models.snapshot"
local exact = require "oa.nn.exact"
local infer = require "oa.models.infer"
local origins = require "oa.models.origins"
local raise = require("oa.native").raise

---A long prompt is read in pieces, which bounds the memory for its activations.
local PIECE_LENGTH = 256

---@class oa.models.Session
---@field model oa.models.LanguageModel private to the library
---@field capacity number private to the library: the longest sequence
---@field private device string
---@field private sequence integer[] the array that was last read, to which its owner may only append
---@field private seen integer how many of its tokens the state has seen; 0 if the state is of no use
---@field private snapshot oa.models.Snapshot of the model that computed the state
---@field private infer fun(fn: function, ...: any): any
---@field private rereads boolean whether `forward` takes no state, and so must be shown the whole sequence each time
---@field private read fun(ids: oa.Matrix): oa.Matrix advances the state and gives the next logits
---@field private step fun(ids: oa.Matrix): oa.Matrix the same for a single token, recorded
local Session = { __name = "session" }
Session.__index = Session

---@param model oa.models.LanguageModel
---@param positions number
---@return oa.models.Session
function Session.new(model, positions)
  local capacity = math.min(positions, model.maxPositions or math.huge)
  return setmetatable({ model = model, capacity = capacity, seen = 0 }, Session)
end

---@private
function Session:restart()
  local model = self.model
  if type(model.forward) ~= "function" or type(model.newState) ~= "function" then
    raise "generate: a language model must define forward(ids, state) and newState()"
  end
  local forward, parameters = exact.unguard(model.forward)
  self.infer, self.snapshot = infer(model), Snapshot.of(model, true)
  self.device = model:parameters()[1]:device()
  self.rereads = parameters < 3 and exact.isBuiltIn(model.nextLogits)
  if self.rereads then
    self.read = function(ids) return forward(model, ids):subscript { {}, -1 } end
    return
  end
  local state = exact.unguard(model.newState)(model, model.maxPositions and self.capacity)
  if type(state) == "table" then
    origins.exempt[state] = true
  end
  self.read = function(ids) return model:nextLogits(ids, state) end
  self.step = model.capturable and oa.capture(self.read) or self.read
end

---Forgets the state if the model has changed. It is for whenever the model's owner has had a turn.
---@package
function Session:revalidate()
  if self.seen > 0 and not self.snapshot:isCurrent() then
    self.seen = 0
  end
end

---How many tokens at the start of `sequence` need not be read again.
---@private
---@param sequence integer[]
---@return integer
function Session:known(sequence)
  if self.seen >= #sequence then
    return 0
  end
  for index = 1, sequence == self.sequence and 0 or self.seen do
    if sequence[index] ~= self.sequence[index] then
      return 0
    end
  end
  return self.seen
end

---@private
---@param sequence integer[]
---@param first integer
---@param last integer
---@return oa.Matrix
function Session:readPiece(sequence, first, last)
  local ids = oa.matrix({ table.move(sequence, first, last, 1, {}) }, "i32"):to(self.device)
  -- The first piece makes the state's matrices, which a recording must find in place.
  return self.infer(first == last and first > 1 and self.step or self.read, ids)
end

---The logits `[1, vocabulary]` of the token that follows a sequence. Private to the library.
---@package
---@param sequence integer[]
---@return oa.Matrix
function Session:logitsAfter(sequence)
  local known, logits = self:known(sequence), nil
  self.seen = 0 -- An error may leave the state half advanced.
  if known == 0 then
    self:restart()
  end
  local length = self.rereads and #sequence or PIECE_LENGTH
  for first = self.rereads and 1 or known + 1, #sequence, length do
    logits = oa.scope(self.readPiece, self, sequence, first, math.min(first + length - 1, #sequence))
  end
  self.sequence, self.seen = sequence, #sequence
  self.snapshot:acceptWrites()
  return logits --[[@as oa.Matrix]]
end

return Session
