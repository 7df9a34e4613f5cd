-- Cuts any string into the words that byte-pair encoding merges within. Saved tokenizers depend on this very cut.

local words = { LONGEST = 256 }

local SPACE = (" "):byte()
local BLANKS = "^[ \t\r\n]+"

---The pattern for a run of each byte's kind. Bytes beyond ASCII count as letters, which keeps a character together.
local RUNS = {}
for byte = 0, 255 do
  for _, run in ipairs { "^[A-Za-z\128-\255]+", "^[0-9]+", BLANKS, "^[^A-Za-z\128-\2550-9 \t\r\n]+" } do
    RUNS[byte] = string.char(byte):find(run) and run or RUNS[byte]
  end
end

---A run of letters, of digits or of other signs takes one space before it, which a run of blanks therefore leaves over.
---@param text string
---@param start integer
---@return integer
local function endOfRun(text, start)
  local first = text:byte(start) == SPACE and start < #text and start + 1 or start
  local run = RUNS[text:byte(first)]
  local _, stop = text:find(run, first)
  ---@cast stop integer
  return run == BLANKS and stop < #text and text:byte(stop) == SPACE and stop - 1 or stop
end

---@param text string
---@return string[] distinct the words, in the order of their first appearance
---@return integer[] sequence the text, as positions in `distinct`
function words.split(text)
  local distinct, sequence, positions = {}, {}, {}
  local start = 1
  while start <= #text do
    local stop = endOfRun(text, start)
    for first = start, stop, words.LONGEST do
      local word = text:sub(first, math.min(first + words.LONGEST - 1, stop))
      if not positions[word] then
        distinct[#distinct + 1] = word
        positions[word] = #distinct
      end
      sequence[#sequence + 1] = positions[word]
    end
    start = stop + 1
  end
  return distinct, sequence
end

return words
