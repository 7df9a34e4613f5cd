-- Merges within a word, by a published list. Such a list may make one token in two ways, so that a merge can enable an
-- earlier one; pairs are therefore merged one at a time, not all of a kind at once as chains.lua does.

local Chains = require "oa.tokenizer.chains"
local Heap = require "oa.tokenizer.heap"

local STRIDE = Chains.MOST_TOKENS

---@class oa.tokenizer.RankedMerges
---@field private ranks table<integer, integer> by the key of a pair
---@field private results integer[] the token that each merge makes
local RankedMerges = {}
RankedMerges.__index = RankedMerges

---@return oa.tokenizer.RankedMerges
function RankedMerges.new()
  return setmetatable({ ranks = {}, results = {} }, RankedMerges)
end

---Adds the merge that ranks last so far.
---@param left integer
---@param right integer
---@param result integer
function RankedMerges:add(left, right, result)
  local rank = #self.results + 1
  self.ranks[left * STRIDE + right], self.results[rank] = rank, result
end

---Merges the pair that ranks first, the leftmost of equals, for as long as there is one.
---@param tokens (integer|false)[] is overwritten
---@return string ids packed as "i32"
function RankedMerges:apply(tokens)
  local ranks, heap, before, after = self.ranks, Heap.new(), {}, {}
  local function rankAt(place)
    local left, right = tokens[place], tokens[after[place]]
    return left and right and ranks[left * STRIDE + right]
  end
  local function offer(place)
    local rank = rankAt(place)
    if rank then
      heap:push(place, -rank)
    end
  end
  for place = 1, #tokens do
    before[place], after[place] = place - 1, place + 1
    offer(place)
  end

  for place, score in Heap.pop, heap do
    if rankAt(place) == -score then
      local second = after[place]
      tokens[place], tokens[second] = self.results[-score], false
      after[place], before[after[second]] = after[second], place
      offer(before[place])
      offer(place)
    end
  end

  local packed, place = {}, 1
  while tokens[place] do
    packed[#packed + 1], place = string.pack("<i4", tokens[place]), after[place]
  end
  return table.concat(packed)
end

return RankedMerges
