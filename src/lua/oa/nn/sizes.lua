-- Rules for options that hold several sizes. Private to the library.

local options = require "oa.options"

local sizes = {}

---A rule for one value or `{down, across}`, which gives the pair either way.
---@param element oa.options.Rule
---@return oa.options.Rule
function sizes.pair(element)
  local both = options.tuple(2, element)
  local function accepts(value)
    return element.accepts(value) or both.accepts(value)
  end
  local function convert(value)
    local pair = type(value) == "table" and value or { value, value }
    return { element.convert(pair[1]), element.convert(pair[2]) }
  end
  return options.kind(element.expected .. ", or an array of two", accepts, convert)(element.default)
end

---The counterpart of `sizes.pair` for a sequence, which has one axis.
---@param element oa.options.Rule
---@return oa.options.Rule
function sizes.single(element)
  return element
end

return sizes
