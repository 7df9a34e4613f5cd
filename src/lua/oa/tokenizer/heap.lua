-- A binary heap of integer keys. The highest score leaves first, and among equals the lowest key.

---@class oa.tokenizer.Heap
---@field private keys integer[]
---@field private scores integer[]
local Heap = {}
Heap.__index = Heap

---@return oa.tokenizer.Heap
function Heap.new()
  return setmetatable({ keys = {}, scores = {} }, Heap)
end

---@param key integer
---@param score integer
---@param otherKey integer
---@param otherScore integer
---@return boolean
local function precedes(key, score, otherKey, otherScore)
  return score > otherScore or score == otherScore and key < otherKey
end

---@param key integer
---@param score integer
function Heap:push(key, score)
  local keys, scores = self.keys, self.scores
  local slot = #keys + 1
  while slot > 1 do
    local parent = math.floor(slot / 2)
    if not precedes(key, score, keys[parent], scores[parent]) then
      break
    end
    keys[slot], scores[slot], slot = keys[parent], scores[parent], parent
  end
  keys[slot], scores[slot] = key, score
end

---@return integer? key nil if the heap is empty
---@return integer score
function Heap:pop()
  local keys, scores = self.keys, self.scores
  local topKey, topScore = keys[1], scores[1]
  local key, score = table.remove(keys), table.remove(scores)
  local count, slot = #keys, 1
  while 2 * slot <= count do
    local child = 2 * slot
    if child < count and precedes(keys[child + 1], scores[child + 1], keys[child], scores[child]) then
      child = child + 1
    end
    if not precedes(keys[child], scores[child], key, score) then
      break
    end
    keys[slot], scores[slot], slot = keys[child], scores[child], child
  end
  if count > 0 then
    keys[slot], scores[slot] = key, score
  end
  return topKey, topScore
end

return Heap
