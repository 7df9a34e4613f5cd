-- Laying text out for a person to read.

local isColored = require "oa.cli.colored"
local process = require "oa.native.process"

local terminal = {}

local WIDEST = 100
local STYLES = { bold = "\27[1m", red = "\27[31m" }
local PLAIN = "\27[0m"

---The text in a style, if the stream is a terminal that wants colour.
---@param stream "stdout"|"stderr"
---@param style "bold"|"red"
---@param text string
---@return string
function terminal.styled(stream, style, text)
  return isColored(stream) and STYLES[style] .. text .. PLAIN or text
end

---@return integer
local function textWidth() return math.min(process.columns(), WIDEST) end

---Words in columns that read downwards.
---@param words string[]
---@return string
function terminal.columns(words)
  local step = 0
  for _, word in ipairs(words) do
    step = math.max(step, #word + 2)
  end
  local lines = {}
  local height = math.ceil(#words / math.max(1, textWidth() // math.max(1, step)))
  for position, word in ipairs(words) do
    local row = (position - 1) % height + 1
    local padding = position + height <= #words and (" "):rep(step - #word) or ""
    lines[row] = (lines[row] or "") .. word .. padding
  end
  return table.concat(lines, "\n")
end

---Breaks one long line at its spaces.
---@param line string
---@param indent string of the lines after the first
---@return string
function terminal.wrap(line, indent)
  local lines, width = { "" }, textWidth()
  for spaces, word in line:gmatch("( *)([^ ]+)") do
    local longer = lines[#lines] .. spaces .. word
    if (utf8.len(longer) or #longer) < width or lines[#lines] == "" then
      lines[#lines] = longer
    else
      lines[#lines + 1] = indent .. word
    end
  end
  return table.concat(lines, "\n")
end

return terminal
