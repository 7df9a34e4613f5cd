-- The kinds of option that figures share.

local oa = require "oa"
local axis = require "oa.plot.axis"
local labels = require "oa.plot.labels"
local options = require "oa.options"

local rules = {}

---@param value any
---@return boolean
local function isLabel(value)
  return type(value) == "string" or type(value) == "number"
end

---@param value string|number
---@return string
local function toLabel(value)
  return type(value) == "string" and labels.clean(value) or labels.number("%.14g", value --[[@as number]])
end

rules.label = options.kind("a string", isLabel, toLabel)()

rules.labels = options.kind("an array of strings or numbers, or a matrix", function(values)
  if not options.array().accepts(values) then
    return oa.isMatrix(values)
  end
  for _, value in ipairs(values) do
    if not isLabel(value) then
      return false
    end
  end
  return true
end, function(values)
  local texts = {}
  for index, value in ipairs(oa.isMatrix(values) and values:read {} or values) do
    texts[index] = toLabel(value)
  end
  return texts
end)()

local pair = options.tuple(2, options.number())

rules.range = options.kind("{low, high} with finite low < high", function(range)
  return pair.accepts(range) and axis.isRange(range[1], range[2])
end, function(range) return { range[1] + 0.0, range[2] + 0.0 } end)()

return rules
