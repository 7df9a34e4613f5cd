-- A matrix as text: aligned values, elided when large, then its shape, dtype and device.
local native = require "oa.native"

local MOST_ELEMENTS, EDGE, LINE_WIDTH = 1000, 3, 100

---The first and last positions of every long axis, as nested arrays, and which axes were cut.
---@param m oa.Matrix
---@return table values
---@return boolean[] cut
local function visibleValues(m)
  local shown, shape, cut, longAxes = native.detach(m), m:shape(), {}, {}
  for axis, size in ipairs(shape) do
    cut[axis] = m:size() > MOST_ELEMENTS and size > 2 * EDGE
    if cut[axis] then longAxes[#longAxes + 1] = axis end
  end
  table.sort(longAxes, function(a, b) return shape[a] > shape[b] end) -- the longest first, to copy the least
  for _, axis in ipairs(longAxes) do
    local first, last = shown:slice(axis - 1, 0, EDGE), shown:slice(axis - 1, shape[axis] - EDGE, shape[axis])
    shown = native.concat({ first, last }, axis - 1)
  end
  return shown:toTable(), cut
end

---@param values table
---@param flat number[]
---@return number[] flat
local function flatten(values, flat)
  for _, value in ipairs(values) do
    if type(value) == "table" then flatten(value, flat) else flat[#flat + 1] = value end
  end
  return flat
end

---@param numbers number[]
---@return string pattern
local function floatPatternFor(numbers)
  local largest, smallest, whole = 0, math.huge, true
  for _, number in ipairs(numbers) do
    local magnitude = math.abs(number)
    if magnitude > 0 and magnitude < math.huge then
      largest, smallest = math.max(largest, magnitude), math.min(smallest, magnitude)
      whole = whole and magnitude % 1 == 0
    end
  end
  local scientific = largest >= 1e8 or smallest < 1e-4
  return scientific and "%.4e" or whole and "%.0f" or "%.4f"
end

---One format for all the numbers, so that they line up.
---@param numbers number[]
---@param isFloat boolean
---@return fun(number: number): string
local function formatterFor(numbers, isFloat)
  local pattern = isFloat and floatPatternFor(numbers) or "%d"
  local function plain(number) return number ~= number and "nan" or pattern:format(number) end
  local width = 0
  for _, number in ipairs(numbers) do width = math.max(width, #plain(number)) end
  return function(number)
    local text = plain(number)
    return (" "):rep(width - #text) .. text
  end
end

---@param cells string[]
---@param indent string
---@return string
local function wrap(cells, indent)
  local perLine, lines = math.max(1, math.floor((LINE_WIDTH - #indent) / (#cells[1] + 2))), {}
  for first = 1, #cells, perLine do
    lines[#lines + 1] = table.concat(cells, ", ", first, math.min(first + perLine - 1, #cells))
  end
  return table.concat(lines, ",\n" .. indent)
end

---@param values table
---@param axis integer from 1
---@param cut boolean[]
---@param format fun(number: number): string
---@return string
local function render(values, axis, cut, format)
  local parts, indent = {}, (" "):rep(axis)
  for i, value in ipairs(values) do
    parts[i] = axis == #cut and format(value) or render(value, axis + 1, cut, format)
  end
  if cut[axis] then table.insert(parts, EDGE + 1, "...") end
  local separator = "," .. ("\n"):rep(#cut - axis) .. indent
  return "{" .. (axis == #cut and wrap(parts, indent) or table.concat(parts, separator)) .. "}"
end

---@param m oa.Matrix
---@return string
return function(m)
  if not pcall(m.size, m) then return "released matrix" end
  local summary = ("%s [%s] on %s"):format(m:dtype(), table.concat(m:shape(), ", "), m:device())
  if not native.isMatrix(m) then return "quantized weights " .. summary end
  if m:requiresGrad() then summary = summary .. ", needs a gradient" end
  if m:size() == 0 then return "{}\n" .. summary end
  local values, cut = visibleValues(m)
  return render(values, 1, cut, formatterFor(flatten(values, {}), m:dtype():find("f") ~= nil)) .. "\n" .. summary
end
