-- What an agent sees and what it can do: the options `observations` and `actions`. Private to the library.

local options = require "oa.options"

local spaces = {}

spaces.LARGEST_NORMALIZED = 1e18 -- of an observation, so that the squares of differences fit "f32"

local isArray, isCount, isNumber = options.array().accepts, options.count().accepts, options.number().accepts

---@param list any
---@param accepts fun(value: any): boolean
---@return boolean
local function isArrayOf(list, accepts)
  if not isArray(list) or #list == 0 then return false end
  for _, value in ipairs(list) do
    if not accepts(value) then return false end
  end
  return true
end

---The rule for a size or a shape. It gives the shape either way.
spaces.shape = options.kind("a size or a shape, such as 4 or { 3, 32, 32 }",
  function(value) return isCount(value) or isArrayOf(value, isCount) end,
  function(value) return type(value) == "table" and { table.unpack(value) } or { value } end)

---The rule for the widths of hidden layers, of which there may be none.
spaces.widths = options.kind("an array of widths, such as { 64, 64 }",
  function(value) return isArray(value) and #value == 0 or isArrayOf(value, isCount) end)

---@param value any
---@return boolean
local function isBox(value)
  if not (options.isPlainTable(value) and isArrayOf(value.low, isNumber) and isArrayOf(value.high, isNumber)) then
    return false
  end
  for index, low in ipairs(value.low) do
    if not (value.high[index] and low < value.high[index]) then return false end
  end
  return #value.low == #value.high and next(value, next(value, (next(value)))) == nil
end

---The actions, as an agent keeps them.
---@class oa.rl.Actions
---@field size integer the number of choices, or of the numbers in a continuous action
---@field low? number[] only if continuous
---@field high? number[]

---@param value integer|table
---@return oa.rl.Actions
local function toActions(value)
  if type(value) ~= "table" then return { size = math.tointeger(value) } end
  return { size = #value.low, low = { table.unpack(value.low) }, high = { table.unpack(value.high) } }
end

local CHOICES, BOX = "the number of choices",
  "{ low = {...}, high = {...} }: two arrays of as many finite numbers, with each low below its high"

spaces.choices = options.kind(CHOICES .. " (for continuous actions, use SAC or PPO)", isCount, toActions)
spaces.box = options.kind(BOX .. " (for a number of choices, use PPO or DQN)", isBox, toActions)
spaces.either = options.kind(CHOICES .. ", or " .. BOX, function(x) return isCount(x) or isBox(x) end, toActions)

---@param shape integer[]
---@return integer
function spaces.elements(shape)
  local count = 1
  for _, size in ipairs(shape) do count = count * size end
  return count
end

return spaces
