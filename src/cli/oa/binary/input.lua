-- Cuts the REPL's input into entries. It comes from the line editor on a terminal, and from plain lines elsewhere.

local Session = require "oa.binary.session"
local process = require "oa.native.process"

local PROMPT, CONTINUATION_PROMPT = "> ", ">> "

---@class oa.binary.Input
---@field private read fun(prompt: string): string? one line, or all those that were pasted or recalled together
---@field private remember fun(entry: string)
---@field private waiting string[] lines that are read and not yet part of an entry
local Input = {}
Input.__index = Input

---@return string?
local function historyPath()
  local path = os.getenv("OA_HISTORY") or os.getenv("HOME") and os.getenv("HOME") .. "/.oa_lua_history"
  return path ~= "" and path or nil
end

---@param session oa.binary.Session
---@param prompting boolean
---@return oa.binary.Input
function Input.new(session, prompting)
  local input = { waiting = {}, remember = function() end }
  if process.isTerminal("stdin") and process.isTerminal("stdout") then
    local editor = require("oa.native.editor").open(historyPath())
    local function complete(text) return require "oa.binary.complete"(session, text) end
    function input.read(prompt) return editor:read(prompt, complete) end
    function input.remember(entry) editor:remember(entry) end
  else
    function input.read(prompt)
      if prompting then io.stdout:write(prompt):flush() end
      return io.stdin:read("L")
    end
  end
  return setmetatable(input, Input)
end

---@private
---@param prompt string
---@return string?
function Input:nextLine(prompt)
  if #self.waiting == 0 then
    local text = self.read(prompt)
    if not text then return nil end
    for line in (text:gsub("\n$", "") .. "\n"):gmatch("(.-)\r?\n") do
      self.waiting[#self.waiting + 1] = line
    end
  end
  return table.remove(self.waiting, 1)
end

---Whether the next waiting line of code belongs to the statement above it.
---@private
---@param entry string
---@return boolean
function Input:goesOn(entry)
  for _, line in ipairs(self.waiting) do
    if line:match("%S") and not line:match("^%s*%-%-") then return Session.continues(entry, line) end
  end
  return false
end

---Reads lines until they make a whole entry.
---@return string? code as `Session.parse` gives it
---@return string? problem neither at the end of the input
function Input:nextEntry()
  local entry, code, problem, unfinished
  repeat
    local line = self:nextLine(entry and CONTINUATION_PROMPT or PROMPT)
    if not line then return nil, problem end
    entry = entry and entry .. "\n" .. line or line
    -- Parsing a long pasted table at each of its lines would take quadratic time.
    unfinished = #self.waiting > 0 and line:match(",%s*$") and not line:find("--", 1, true)
    if not unfinished then code, problem, unfinished = Session.parse(entry) end
  until not (unfinished or code and self:goesOn(entry))
  if entry:match("%S") then self.remember(entry) end
  return code, problem
end

---Drops the rest of a paste, which must not run once a part of it has failed.
function Input:discard()
  self.waiting = {}
end

return Input
