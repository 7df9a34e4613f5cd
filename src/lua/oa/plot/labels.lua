-- Text on a figure: making it safe to show, cutting it to size, and writing numbers.

local native = require "oa.native"

local labels = {}

local MOST_CHARACTERS = 200

---One line of valid UTF-8, in which unsafe characters and stray bytes are spelled out as in a Lua string.
---@param text string
---@return string
function labels.clean(text)
  text = native.printable(text:sub(1, 4 * MOST_CHARACTERS + 4))
  return utf8.len(text) > MOST_CHARACTERS and text:sub(1, utf8.offset(text, MOST_CHARACTERS + 1) - 1) .. "…" or text
end

---The cells that a clean text takes on a terminal.
---@type fun(text: string): integer
labels.cells = native.cells

---The text, or as much of its start as fits in `room` with an ellipsis.
---@param text string
---@param room number
---@param measure fun(text: string): number
---@return string
function labels.fit(text, room, measure)
  if measure(text) <= room then
    return text
  end
  local best, fewest, most = "", 0, utf8.len(text) - 1
  while fewest <= most do
    local kept = math.floor((fewest + most) / 2)
    local cut = text:sub(1, utf8.offset(text, kept + 1) - 1) .. "…"
    if measure(cut) <= room then
      best, fewest = cut, kept + 1
    else
      most = kept - 1
    end
  end
  return best
end

---The size of the longest text among some marks or entries of a legend.
---@param entries {text: string}[]
---@param measure fun(text: string): number
---@return number
function labels.widest(entries, measure)
  local widest = 0
  for _, entry in ipairs(entries) do
    widest = math.max(widest, measure(entry.text))
  end
  return widest
end

---Breaks a legend into rows. If there would be more than `mostRows`, the last one only counts the rest.
---@param entries oa.plot.LegendEntry[]
---@param room number a row's width
---@param padding number what an entry takes besides its text
---@param measure fun(text: string): number
---@param mostRows integer
---@return {width: number, [integer]: oa.plot.LegendEntry}[]
function labels.flow(entries, room, padding, measure, mostRows)
  local rows = {}
  for position, entry in ipairs(entries) do
    local text = labels.fit(entry.text, room - padding, measure)
    local width = measure(text) + padding
    if #rows == 0 or rows[#rows].width + width > room then
      if #rows >= math.max(1, mostRows) then
        text = ("and %d more"):format(#entries - position + 1)
        rows[#rows + 1] = { { text = text }, width = measure(text) + padding }
        break
      end
      rows[#rows + 1] = { width = 0 }
    end
    table.insert(rows[#rows], { text = text, kind = entry.kind, index = entry.index })
    rows[#rows].width = rows[#rows].width + width
  end
  return rows
end

---`string.format` for a number, with a decimal point in every locale and a short exponent.
---@param format string
---@param value number
---@return string
function labels.number(format, value)
  return (format:format(value):gsub(",", "."):gsub("e%+?(%-?)0*(%d)", "e%1%2"))
end

return labels
