-- Cutting a data set into batches, epoch after epoch.

local oa = require "oa"
local native = require "oa.native"
local options = require "oa.options"
local state = require "oa.state"

local raise = native.raise

local loader = {}

local schema = options.declare("data.loader data.batches", {
  shuffle = options.boolean(false),
  dropLast = options.boolean(false),
})

---@param caller string
---@param matrices oa.Matrix[]
---@return integer
local function countRows(caller, matrices)
  options.argument(caller, "the data", matrices, options.array())
  for index = 1, math.max(1, #matrices) do
    local matrix = options.argument(caller, ("data[%d]"):format(index), matrices[index], options.matrix())
    if #matrix ~= #matrices[1] then
      raise(("%s: data[1] has %d rows, but data[%d] has %d"):format(caller, #matrices[1], index, #matrix))
    end
  end
  return #matrices[1]
end

---A float has 24 random bits, so that the keys of a large set would tie. Sorting by a second key undoes that.
---@param count integer
---@return oa.Matrix
local function randomOrder(count)
  local keys = oa.rand { 2, count }
  return keys[0]:argsort():gather(keys[1]:argsort())
end

---Batches of a data set, from a position that checkpoints save.
---@class oa.data.Loader
---@field epoch integer the pass that is under way, from 1
---@field package matrices oa.Matrix[]
---@field package rows integer
---@field package batch integer
---@field package settings table<string, any>
---@field package done integer rows given in this epoch
---@field package order? oa.Matrix this epoch's, once it has begun
---@operator call: oa.Matrix?
local Loader = { __name = "loader" }
Loader.__index = Loader

-- An option that was assigned as a field would be accepted, and never read.
function Loader:__newindex(name, value)
  if schema[name] or name == "size" or name == "batchSize" then
    raise(("loader.%s cannot be assigned; make a new loader with oa.data.loader"):format(name))
  end
  rawset(self, name, value)
end

---@param caller string
---@param matrices oa.Matrix[]
---@param size integer
---@param given? table
---@return oa.data.Loader
local function create(caller, matrices, size, given)
  return setmetatable({
    rows = countRows(caller, matrices),
    batch = options.argument(caller, "the size", size, options.count()),
    settings = options.check(caller, given, schema),
    matrices = { table.unpack(matrices) },
    epoch = 1,
    done = 0,
  }, Loader)
end

---@param self oa.data.Loader
local function beginEpoch(self)
  local makeOrder = self.settings.shuffle and randomOrder or oa.arange
  self.order = oa.scope(state.makeOn, self.matrices[1]:device(), makeOrder, self.rows):keep()
end

---@param self oa.data.Loader
local function endEpoch(self)
  self.epoch, self.done, self.order = self.epoch + 1, 0, nil
end

---The rows of the next batch; 0 after the epoch's last.
---@param self oa.data.Loader
---@return integer
local function nextLength(self)
  native.forbidRepeat() -- The position is a Lua number, so a replay would give this same batch again.
  local length = math.min(self.batch, self.rows - self.done)
  return self.settings.dropLast and length < self.batch and 0 or length
end

---@param self oa.data.Loader with a batch left in this epoch
---@return oa.Matrix ...
local function takeBatch(self)
  if not self.order then
    beginEpoch(self)
  end
  local length = nextLength(self)
  local rows, batch = self.order:subscript { { self.done, self.done + length } }, {}
  for index, matrix in ipairs(self.matrices) do
    batch[index] = matrix:gather(rows:to(matrix:device()))
  end
  self.done = self.done + length
  return table.unpack(batch)
end

-- So that `for x, y in loader do` runs to the end of the epoch.
function Loader:__call()
  if nextLength(self) > 0 then
    return takeBatch(self)
  end
  endEpoch(self)
  return nil
end

---The next batch, from a new epoch if this one has none left.
---@return oa.Matrix ...
function Loader:next(...)
  options.noMore("loader:next", 0, ...)
  if nextLength(self) == 0 then
    endEpoch(self)
  end
  return takeBatch(self)
end

---The number of batches in an epoch.
---@return integer
function Loader:size(...)
  options.noMore("loader:size", 0, ...)
  return (self.settings.dropLast and math.floor or math.ceil)(self.rows / self.batch)
end

function Loader:__len()
  return self:size()
end

---The position, and this epoch's order if it is shuffled.
---@return table<string, any>
function Loader:stateDict(...)
  options.noMore("stateDict", 0, ...)
  local shuffle = self.settings.shuffle
  local order = shuffle and self.order or nil
  return { rows = self.rows, shuffle = shuffle, epoch = self.epoch, done = self.done, order = order }
end

---Goes on from a saved position. The batch size may have changed, but not the data's rows or `shuffle`.
---@param saved table<string, any>
function Loader:loadStateDict(saved, ...)
  options.noMore("loadStateDict", 1, ...)
  options.argument("loadStateDict", "the state", saved, options.table())
  local epoch = options.argument("loadStateDict", "the epoch", saved.epoch, options.count())
  local done = options.argument("loadStateDict", "done", saved.done, options.natural())
  for name, own in pairs { rows = self.rows, shuffle = self.settings.shuffle } do
    if saved[name] ~= own then
      raise(("loadStateDict: the loader has %s = %s, not %s"):format(name, tostring(own), options.show(saved[name])))
    end
  end
  local needsOrder = saved.order ~= nil or saved.shuffle and done > 0
  if done > self.rows or needsOrder and not options.hasShape(saved.order, { self.rows }) then
    raise(("loadStateDict: the position or the order does not fit %d rows"):format(self.rows))
  end
  self.order = saved.order and saved.order:to(self.matrices[1]:device()):copy():keep()
  self.epoch, self.done = epoch, done
  native.forbidRepeat()
end

---Gives the same `size` rows of each matrix at a time, epoch after epoch, and resumes from a checkpoint.
---@param matrices oa.Matrix[] with equal first sizes
---@param size integer
---@param given? {shuffle?: boolean, dropLast?: boolean} `dropLast` leaves out a smaller last batch
---@return oa.data.Loader
function loader.new(matrices, size, given, ...)
  options.noMore("data.loader", 3, ...)
  local self = create("data.loader", matrices, size, given)
  if self:size() == 0 then
    raise(("data.loader: %d rows make no batch of %d"):format(self.rows, self.batch))
  end
  return self
end

---Iterates once over the rows of some matrices, giving the same `size` rows of each at a time.
---@param matrices oa.Matrix[] with equal first sizes
---@param size integer
---@param given? {shuffle?: boolean, dropLast?: boolean} `dropLast` leaves out a smaller last batch
---@return fun(): oa.Matrix?, ...
function loader.batches(matrices, size, given, ...)
  options.noMore("data.batches", 3, ...)
  local self = create("data.batches", matrices, size, given)
  beginEpoch(self)
  return function()
    if nextLength(self) > 0 then
      return takeBatch(self)
    end
    return nil
  end
end

return loader
