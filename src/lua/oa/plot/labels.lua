-- Text on a figure: making it safe to show, cutting it to size, and writing numbers.

local labels = {}

local MOST_CHARACTERS = 200

-- Control characters, marks that reorder or break a line, and what XML forbids.
local UNSAFE = { { 0, 0x1F }, { 0x7F, 0x9F }, { 0x2028, 0x202E }, { 0x2066, 0x2069 }, { 0xFFFE, 0xFFFF } }
-- The main blocks that take two cells of a terminal: East Asian scripts and emoji.
local WIDE = { { 0x2E80, 0xA4CF }, { 0xAC00, 0xD7A3 }, { 0xFF01, 0xFF60 }, { 0x1F300, 0x1FAFF }, { 0x20000, 0x3FFFD } }
local COMBINING = { { 0x300, 0x36F }, { 0x200B, 0x200F }, { 0xFE00, 0xFE0F } }

---@param code integer
---@param ranges integer[][]
---@return boolean
local function isAmong(code, ranges)
  for _, range in ipairs(ranges) do
    if code >= range[1] and code <= range[2] then
      return true
    end
  end
  return false
end

---One line of valid UTF-8, in which unsafe characters and stray bytes are spelled out as in a Lua string.
---@param text string
---@return string
function labels.clean(text)
  local parts, position = {}, 1
  while position <= #text and #parts < MOST_CHARACTERS do
    local code = utf8.len(text, position, position) and utf8.codepoint(text, position)
    local part = code and utf8.char(code) or ("\\x%02X"):format(text:byte(position))
    position = position + (code and #part or 1)
    if code and isAmong(code, UNSAFE) then
      part = part == "\n" and "\\n" or part == "\t" and "\\t" or ("\\u{%X}"):format(code)
    end
    parts[#parts + 1] = part
  end
  return table.concat(parts) .. (position <= #text and "…" or "")
end

---The cells that a clean text takes on a terminal.
---@param text string
---@return integer
function labels.cells(text)
  local cells = 0
  for _, code in utf8.codes(text) do
    cells = cells + (isAmong(code, WIDE) and 2 or isAmong(code, COMBINING) and 0 or 1)
  end
  return cells
end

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
