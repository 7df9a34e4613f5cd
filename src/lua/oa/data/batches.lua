-- Cutting a data set into batches.

local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"

local schema = { shuffle = options.boolean(false), dropLast = options.boolean(false) }

---@param matrices oa.Matrix[]
---@return integer
local function countRows(matrices)
  options.argument("data.batches", "the data", matrices, options.array())
  for index = 1, math.max(1, #matrices) do
    local matrix = options.argument("data.batches", ("data[%d]"):format(index), matrices[index], options.matrix())
    if #matrix ~= #matrices[1] then
      raise(("data.batches: data[1] has %d rows, but data[%d] has %d"):format(#matrices[1], index, #matrix))
    end
  end
  return #matrices[1]
end

---A float has 24 random bits, so that the keys of a large set would tie. Sorting by a second key undoes that.
---@param count integer
---@return oa.Matrix
local function randomOrder(count)
  local keys = oa.rand { 2, count }
  return keys[0]:sort().indices:gather(keys[1]:sort().indices)
end

---@param matrix oa.Matrix
---@param rows oa.Matrix
---@return oa.Matrix
local function pickRows(matrix, rows)
  return matrix:gather(rows:to(matrix:device()))
end

---Iterates once over the rows of some matrices, giving the same `size` rows of each at a time.
---@param matrices oa.Matrix[] with equal first sizes
---@param size integer
---@param given? {shuffle?: boolean, dropLast?: boolean} `dropLast` leaves out a smaller last batch
---@return fun(): oa.Matrix?, ...
return function(matrices, size, given)
  local count = countRows(matrices)
  size = options.argument("data.batches", "the size", size, options.count())
  local settings = options.check("data.batches", given, schema)
  local device = matrices[1]:device()
  local order = oa.scope(state.makeOn, device, settings.shuffle and randomOrder or oa.arange, count):keep()
  local done = 0
  return function()
    local length = math.min(size, count - done)
    if length < (settings.dropLast and size or 1) then
      return nil
    end
    local rows, batch = order:subscript { { done, done + length } }, {}
    done = done + length
    for index, matrix in ipairs(matrices) do
      batch[index] = pickRows(matrix, rows)
    end
    return table.unpack(batch)
  end
end
