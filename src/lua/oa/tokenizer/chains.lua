-- Words as linked lists of tokens, with the places of every pair of neighbours, so that a merge visits only its own.

-- A pair is named by the key `left * STRIDE + right`.
local STRIDE = 16777216

---A place is the position of a token's first byte in the words laid end to end.
---@class oa.tokenizer.Chains
---@field counts table<integer, integer> how often each pair occurs
---@field private tokens (integer|false)[] false at a place that was merged into the one before
---@field private before (integer|false)[]
---@field private after (integer|false)[]
---@field private weights integer[] how often each place's word occurs
---@field private starts integer[] the first place of each word
---@field private places table<integer, integer[]> where each pair has been, from left to right
---@field private fresh integer[] the pairs that `takeNewPairs` has not given yet
local Chains = { MOST_TOKENS = STRIDE }
Chains.__index = Chains

---@param left integer
---@param right integer
---@return integer
function Chains.keyOf(left, right)
  return left * STRIDE + right
end

---@param key integer
---@return integer left
---@return integer right
function Chains.pairOf(key)
  return math.floor(key / STRIDE), key % STRIDE
end

---Counts the pair that starts at `place`, if there is one; a `sign` of -1 takes it back.
---@private
---@param place integer|false
---@param sign 1|-1
function Chains:count(place, sign)
  local following = place and self.after[place]
  if not (place and following) then
    return
  end
  local key = self.tokens[place] * STRIDE + self.tokens[following]
  local places = self.places[key]
  if not places then
    places = {}
    self.places[key], self.counts[key], self.fresh[#self.fresh + 1] = places, 0, key
  end
  self.counts[key] = self.counts[key] + sign * self.weights[place]
  if sign > 0 then
    places[#places + 1] = place
  end
end

---@param distinct string[]
---@param sequence integer[] positions in `distinct`
---@return oa.tokenizer.Chains
function Chains.new(distinct, sequence)
  local uses = {}
  for _, index in ipairs(sequence) do
    uses[index] = (uses[index] or 0) + 1
  end
  local tokens, before, after, weights, starts = {}, {}, {}, {}, {}
  for index, word in ipairs(distinct) do
    starts[index] = #tokens + 1
    for offset = 1, #word do
      local place = #tokens + 1
      tokens[place], weights[place] = word:byte(offset), uses[index]
      before[place], after[place] = offset > 1 and place - 1, offset < #word and place + 1
    end
  end
  local chains = { tokens = tokens, before = before, after = after, weights = weights, starts = starts }
  chains.counts, chains.places, chains.fresh = {}, {}, {}
  setmetatable(chains, Chains)
  for place = 1, #tokens do
    chains:count(place, 1)
  end
  return chains
end

---The pairs that have appeared since the last call. From then on, their counts only fall.
---@return integer[] keys
function Chains:takeNewPairs()
  local fresh = self.fresh
  self.fresh = {}
  return fresh
end

---Replaces a pair by a token that is new to the words, from left to right.
---@param key integer
---@param token integer
function Chains:merge(key, token)
  local left, right = Chains.pairOf(key)
  local tokens, before, after = self.tokens, self.before, self.after
  for _, place in ipairs(self.places[key]) do
    local second = after[place]
    if tokens[place] == left and second and tokens[second] == right then
      self:count(before[place], -1)
      self:count(place, -1)
      self:count(second, -1)
      tokens[place], tokens[second], after[place] = token, false, after[second]
      if after[place] then
        before[after[place]] = place
      end
      self:count(before[place], 1)
      self:count(place, 1)
    end
  end
  self.places[key] = nil
end

---@param index integer a position in `distinct`
---@return integer[]
function Chains:tokensOf(index)
  local list = {}
  local place = self.starts[index] ---@type integer|false
  while place do
    list[#list + 1], place = self.tokens[place], self.after[place]
  end
  return list
end

return Chains
