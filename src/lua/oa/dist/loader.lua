-- Batches of which each rank takes its share.

local oa = require "oa"
local dist = require "oa.dist"
local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"

---This rank's rows of every batch of a data set, from a position that checkpoints save.
---@class oa.dist.Loader
---@field epoch integer the pass that is under way, from 1
---@field package matrices oa.Matrix[]
---@field package rows oa.data.Loader of the row numbers in the joined batches
---@field package shuffle boolean
---@operator call: oa.Matrix?
local Loader = { __name = "loader" }
Loader.__index = Loader

---Rank 0 decides the order, so that the shares fit together however the ranks were seeded.
---@param self oa.dist.Loader
---@param rows? oa.Matrix
---@return oa.Matrix?, ...
local function takeShare(self, rows)
  self.epoch = self.rows.epoch
  if not rows then
    return nil
  end
  local own, batch = dist.shard(self.shuffle and dist.broadcast(rows) or rows), {}
  for index, matrix in ipairs(self.matrices) do
    batch[index] = matrix:gather(own:to(matrix:device()))
  end
  return table.unpack(batch)
end

-- So that `for x, y in loader do` runs to the end of the epoch.
function Loader:__call()
  return takeShare(self, self.rows())
end

---This rank's share of the next batch, from a new epoch if this one has none left.
---@return oa.Matrix?, ...
function Loader:next(...)
  options.noMore("loader:next", 0, ...)
  return takeShare(self, self.rows:next())
end

---The number of batches in an epoch.
---@return integer
function Loader:size(...)
  options.noMore("loader:size", 0, ...)
  return self.rows:size()
end

function Loader:__len()
  return self.rows:size()
end

---The position, which does not depend on the number of ranks.
---@return table<string, any>
function Loader:stateDict(...)
  options.noMore("loader:stateDict", 0, ...)
  return self.rows:stateDict()
end

---Goes on from a saved position.
---@param saved table<string, any>
function Loader:loadStateDict(saved, ...)
  options.noMore("loader:loadStateDict", 1, ...)
  self.rows:loadStateDict(saved)
  self.epoch = self.rows.epoch
end

---@param matrices oa.Matrix[]
---@param size integer
---@param shuffle boolean
---@return oa.dist.Loader
return function(matrices, size, shuffle)
  oa.data.loader(matrices, size, { dropLast = true }) -- checks the arguments
  if size % dist.size() ~= 0 then
    raise(("dist.loader: a batch of %d rows cannot be shared equally among %d ranks"):format(size, dist.size()))
  end
  local numbers = state.makeOn("cpu", oa.arange, #matrices[1]):keep()
  local rows = oa.data.loader({ numbers }, size, { shuffle = shuffle, dropLast = true })
  return setmetatable({ matrices = { table.unpack(matrices) }, rows = rows, shuffle = shuffle, epoch = 1 }, Loader)
end
