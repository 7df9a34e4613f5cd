-- Finds the passage of the manual that defines a name: a table row whose first cell has it as code, or else a
-- paragraph that starts with it or calls it.

local manual = {}

local LONGEST_TITLE = 20 -- of a column; more is a remark on the whole table

---@class oa.binary.Section
---@field page string
---@field title string
---@field [integer] oa.binary.Block

---@class oa.binary.Block
---@field text string a paragraph, a list, a whole table or an example
---@field section oa.binary.Section
---@field position integer in its section

---@class oa.binary.Passage
---@field text string Markdown
---@field introduction string the paragraph that explains the symbols in an op's row; may be empty
---@field page string
---@field title string of its section

---@type oa.binary.Block[]
local blocks = {}
for _, page in ipairs(require "oa.binary.pages") do
  local section = { page = page.path, title = "" }
  local prose = page.text:gsub("\n```.-\n```", ""):gsub("<!%-%-.-%-%->", ""):gsub("%[([^][]*)%]%([%w./#-]+%)", "%1")
  for text in (prose .. "\n\n"):gmatch("%s*(.-)\n\n") do
    local title = text:match("^#+ (.*)")
    if title then
      section = { page = page.path, title = title }
    elseif text ~= "" then
      section[#section + 1] = { text = text, section = section, position = #section + 1 }
      blocks[#blocks + 1] = section[#section]
    end
  end
end

---@param row string
---@return string[]
local function cellsOf(row)
  local cells = {}
  for cell in row:gsub("\\|", "\1"):gmatch("|%s*([^|]-)%s*%f[|]") do
    cells[#cells + 1] = cell:gsub("\1", "|")
  end
  return cells
end

---A row as a list item. The header names the cells only where there are several after the first.
---@param row string
---@param header string
---@return string
local function showRow(row, header)
  local cells, titles, parts = cellsOf(row), cellsOf(header), {}
  for position = 2, #cells do
    local title = #cells > 2 and titles[position] or ""
    title = #title > 0 and #title <= LONGEST_TITLE and title .. ": " or ""
    parts[#parts + 1] = cells[position] ~= "" and title .. cells[position]:gsub("%.$", "") .. "." or nil
  end
  return "- " .. cells[1] .. (#parts > 0 and ": " or "") .. table.concat(parts, " ")
end

---@param block oa.binary.Block
---@return string[] rows with the header first, or none if it is no table
local function rowsOf(block)
  local rows = {}
  for row in block.text:gmatch("[^\n]+") do
    rows[#rows + 1] = row:match("^|") and not row:match("^|%-") and row or nil
  end
  return rows
end

---@param block oa.binary.Block
---@return string
local function showBlock(block)
  local rows, items = rowsOf(block), {}
  for position = 2, #rows do
    items[#items + 1] = showRow(rows[position], rows[1])
  end
  return #items > 0 and table.concat(items, "\n") or block.text
end

-- Where each name is defined, by its spelling, in the order of the pages. A lower rank is a better definition.
local ROW, OPENING, MENTION = 1, 3, 5
---@type table<string, {rank: integer, block: oa.binary.Block, row: integer?}[]>
local definitions = {}

---Notes the names that a text has as code. A call ranks before a bare name.
---@param text string
---@param rank integer
---@param block oa.binary.Block
---@param row? integer
local function define(text, rank, block, row)
  for code in text:gmatch("`([^`]*)`") do
    local called = code:match("^([%w_.:]+) ?[({]")
    local spelling = called or rank ~= MENTION and code
    if spelling then
      definitions[spelling] = definitions[spelling] or {}
      table.insert(definitions[spelling], { rank = called and rank or rank + 1, block = block, row = row })
    end
  end
end

for _, block in ipairs(blocks) do
  local rows = rowsOf(block)
  for position, row in ipairs(rows) do
    local isHeader = position == 1
    define(row:match("^| `[^|]*") or "", isHeader and OPENING or ROW, block, not isHeader and position or nil)
    define(row, MENTION, block, not isHeader and position or nil)
  end
  if #rows == 0 then
    local subject = block.text:match("^`[^\n]*") or ""
    define(subject:gsub("` %l%l%l%l.*", "`"), OPENING, block) -- up to the verb
    define(block.text, MENTION, block)
  end
end

---A row, after those that it refers to.
---@param block oa.binary.Block
---@param row integer
---@return string
local function quoteRow(block, row)
  local rows, lines = rowsOf(block), {}
  repeat
    table.insert(lines, 1, showRow(rows[row], rows[1]))
    row = row - 1
  until row == 1 or not (lines[1]:match(": [Tt]he same") or lines[1]:match(" of that%f[%A]"))
  return table.concat(lines, "\n")
end

---A block, and the tables and lists that follow it at once.
---@param block oa.binary.Block
---@return string
local function quoteBlock(block)
  local parts, following = { showBlock(block) }, block.section[block.position + 1]
  while following and following.text:match("^[|-]") and #rowsOf(block) == 0 do
    parts[#parts + 1] = showBlock(following)
    following = block.section[following.position + 1]
  end
  return table.concat(parts, "\n\n")
end

---@param spellings string[] the ways in which the manual may write the name, the surest first
---@param isOp boolean ops have pages of their own
---@return oa.binary.Passage?
function manual.find(spellings, isOp)
  local best
  for _, spelling in ipairs(spellings) do
    for _, definition in ipairs(definitions[spelling] or {}) do
      local fits = (definition.block.section.page:find("/ops/", 1, true) ~= nil) == isOp
      if fits and (not best or definition.rank < best.rank) then best = definition end
    end
  end
  if not best then return nil end
  local text = best.row and quoteRow(best.block, best.row) or quoteBlock(best.block)
  local section = best.block.section
  local introduction = isOp and best.row and #rowsOf(section[1]) == 0 and section[1].text or ""
  return { text = text, introduction = introduction, page = section.page, title = section.title }
end

return manual
