-- Checks what a game gives to an agent. A check changes nothing, and its error names the value and where it is.
-- Private to the library.
--
-- The usual input leaves little garbage, since whatever makes garbage must now and then wait for Lua's collector.

local oa = require "oa"
local native = require "oa.native"
local options = require "oa.options"
local sources = require "oa.sources"
local spaces = require "oa.rl.spaces"
local state = require "oa.state"

local show, showShape = options.show, options.showShape

local inputs = {}

local LARGEST = 3.4028234663852886e38 -- in "f32"
local FLAGS = { [false] = 0, [true] = 1, [0] = 0, [1] = 1 }

---@param caller string
---@param format string
---@param ... any
function inputs.refuse(caller, format, ...) native.raise(("%s: " .. format):format(caller, ...)) end

local refuse = inputs.refuse

---@param value any
---@return string
local function showValue(value) return value ~= value and "NaN" or show(value) end

---Where an element is, in the way that a script would index it.
---@param m oa.Matrix
---@param flat integer its row-major position
---@return string
local function placeIn(m, flat)
  local shape, place = m:shape(), {}
  for axis = #shape, 1, -1 do
    place[axis], flat = flat % shape[axis], math.floor(flat / shape[axis])
  end
  return showShape(place)
end

---Raises if the mask of faults, which has the shape of `values`, is true anywhere.
---@param caller string
---@param name string
---@param values oa.Matrix
---@param faults oa.Matrix
---@param rule string
function inputs.refuseWhere(caller, name, values, faults, rule)
  if faults:any():scalar() == 0 then return end
  local first = faults:cast "i32":argmax()
  local value = values:reshape { -1 }:at(first)
  refuse(caller, "%s at %s of %s, counted from 0; %s", showValue(value), placeIn(values, first), name, rule)
end

---@param caller string
---@param name string
---@param value any a matrix, or Lua arrays
---@param device string
---@return oa.Matrix floats on that device, without a gradient; it may be the caller's own
function inputs.matrix(caller, name, value, device)
  if type(value) == "table" then
    local ok, made = sources.try(state.makeOn, "cpu", oa.matrix, value)
    value = ok and made or refuse(caller, "%s: %s", name, (tostring(made):gsub("^.-matrix: ", "")))
  elseif not oa.isMatrix(value) then
    refuse(caller, "%s must be an array of numbers or a matrix, got %s", name, show(value))
  end
  if value:requiresGrad() then value = value:detach() end
  if value:dtype() ~= "f32" then value = value:cast "f32" end
  return value:device() == device and value or value:to(device)
end

---@param settings oa.rl.Settings
---@return number largest magnitude in an observation
---@return string rule which says so
local function rangeOf(settings)
  if settings.normalize then return spaces.LARGEST_NORMALIZED, "with normalize it must be a number within ±1e18" end
  return LARGEST, "it must be a number within ±3.4e38"
end

---Whether it is the flat Lua array of one observation, which needs no matrix.
---@param caller string
---@param name string
---@param value any
---@param settings oa.rl.Settings
---@return boolean
function inputs.isFlatObservation(caller, name, value, settings)
  if type(value) ~= "table" or type(value[1]) == "table" then return false end
  local size, largest, rule = spaces.elements(settings.observations), rangeOf(settings)
  if #value ~= size then refuse(caller, "%s must have %d numbers, got %d", name, size, #value) end
  for index = 1, size do
    local x = value[index]
    if type(x) ~= "number" or not (x >= -largest and x <= largest) then
      refuse(caller, "element %d of %s is %s; %s", index, name, showValue(x), rule)
    end
  end
  return true
end

---One observation, or one in each row.
---@param caller string
---@param name string
---@param value any
---@param settings oa.rl.Settings
---@param rows? integer how many there must be
---@return oa.Matrix observations `[rows, shape...]`
---@return boolean hasRows whether they came with that first axis
function inputs.observations(caller, name, value, settings, rows)
  local shape, m = settings.observations, inputs.matrix(caller, name, value, settings.device)
  local hasRows = options.hasShape(m, { rows or #m, table.unpack(shape) })
  if not hasRows then
    local isOne = options.hasShape(m, shape) or options.hasShape(m, { spaces.elements(shape) })
    if not (isOne and (rows or 1) == 1) then
      local wanted = rows == 1 and shape or { rows or "N", table.unpack(shape) }
      refuse(caller, "%s must have the shape %s, got %s", name, showShape(wanted), showShape(m:shape()))
    end
  end
  local largest, rule = rangeOf(settings)
  local isInRange = m:norm():scalar() <= largest -- No element exceeds the norm, and a NaN fails.
  if not isInRange then inputs.refuseWhere(caller, name, m, m:abs():le(largest):bitwiseNot(), rule) end
  return hasRows and m or m:reshape { 1, table.unpack(shape) }, hasRows
end

---@param caller string
---@param value any one row for all, or one for each
---@param settings oa.rl.Settings
---@param rows integer
---@return oa.Matrix masks `"bool"` `[rows, choices]`
function inputs.masks(caller, value, settings, rows)
  if settings.actions.low then refuse(caller, "continuous actions take no mask") end
  local choices, m = settings.actions.size, inputs.matrix(caller, "the mask", value, settings.device)
  if not (options.hasShape(m, { choices }) or options.hasShape(m, { rows, choices })) then
    local wanted = rows == 1 and { choices } or { rows, choices }
    refuse(caller, "the mask must have the shape %s, got %s", showShape(wanted), showShape(m:shape()))
  end
  inputs.refuseWhere(caller, "the mask", m, m:ne(0):bitwiseAnd(m:ne(1)), "it must be true or false for each action")
  local masks = m:cast "bool":expand { rows, choices }:contiguous()
  local stuck = masks:any(-1):bitwiseNot()
  if stuck:any():scalar() == 1 then
    refuse(caller, "the mask allows no action%s", rows > 1 and " in row " .. stuck:cast "i32":argmax() or "")
  end
  return masks
end

---Fills `list` with one value for each creature.
---@param name string
---@param value any a Lua array or a matrix of them, or the only one
---@param list any[]
---@param count integer
---@return string place a format for the place of a value, or empty
---@return integer origin what the first is called there
local function spread(name, value, list, count)
  if type(value) == "table" and #value == count then
    table.move(value, 1, count, 1, list)
    return "element %d of ", 1
  elseif type(value) ~= "table" and type(value) ~= "userdata" and count == 1 then
    list[1] = value
    return "", 0
  elseif oa.isMatrix(value) and value:size() == count and #value == count then
    value:read(list)
    return "row %d of ", 0
  end
  local got = type(value) == "table" and ("a table whose length is %d"):format(#value) or show(value)
  refuse("observe", "%s must have %d value%s, got %s", name, count, count == 1 and "" or "s", got)
  return "", 0
end

---@param value any
---@param list number[] gets one for each creature
---@param count integer
function inputs.rewards(value, list, count)
  local place, origin = spread("the reward", value, list, count)
  for index = 1, count do
    local x = list[index]
    if type(x) ~= "number" or not (x >= -LARGEST and x <= LARGEST) then
      local where = place:format(index - 1 + origin)
      refuse("observe", "%sthe reward is %s; it must be a number within ±3.4e38", where, showValue(x))
    end
  end
end

---@param name string
---@param value any nil and a boolean stand for all creatures
---@param list integer[] gets 0 or 1 for each
---@param count integer
function inputs.flags(name, value, list, count)
  if not value or value == true then
    for index = 1, count do list[index] = value and 1 or 0 end
    return
  end
  local place, origin = spread(name, value, list, count)
  for index = 1, count do
    if not FLAGS[list[index]] then
      local where = place:format(index - 1 + origin)
      refuse("observe", "%s%s is %s; it must be true or false", where, name, showValue(list[index]))
    end
    list[index] = FLAGS[list[index]]
  end
end

return inputs
