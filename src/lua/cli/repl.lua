-- The read-eval-print loop.
local call = require "oa.binary.call"

local CHUNK_NAME = "=stdin"

---@param problem string? a syntax error
local function isUnfinished(problem)
  return problem ~= nil and problem:match("<eof>$") ~= nil
end

---Compiles an entry as an expression or else as statements. Each entry is its own chunk, so a `local` that opens it
---would be gone by the next one: it becomes a global instead, and pasted scripts work.
---@param entry string
---@return function? chunk
---@return string? problem
local function compile(entry)
  local expression, expressionProblem = load("return " .. entry, CHUNK_NAME)
  if expression then return expression end
  local chunk, problem = load(entry, CHUNK_NAME)
  if not chunk and isUnfinished(expressionProblem) then return nil, expressionProblem end
  local declaration = chunk and entry:match("^%s*local%s+(.*)")
  if not declaration then return chunk, problem end
  declaration = declaration:gsub("^([%w_,%s]+)<%s*const%s*>", "%1")
  return load(declaration, CHUNK_NAME) or load(declaration .. "\n= nil", CHUNK_NAME) or chunk
end

---Reads lines until they make a whole entry.
---@param prompting boolean
---@return function? chunk
---@return string? problem neither at the end of the input
local function readEntry(prompting)
  local entry, chunk, problem
  repeat
    if prompting then
      io.stdout:write(entry and ">> " or "> ")
      io.stdout:flush()
    end
    local line = io.stdin:read("l")
    if not line then return nil, problem end
    entry = entry and entry .. "\n" .. line or line
    chunk, problem = compile(entry)
  until not isUnfinished(problem)
  return chunk, problem
end

local function printResults(ok, ...)
  if not ok or select("#", ...) == 0 then return ok, ... end
  return call(print, ...)
end

local function defineGlobals()
  local oa = require "oa"
  for name, value in pairs { oa = oa, nn = oa.nn, optim = oa.optim } do
    if rawget(_G, name) == nil then rawset(_G, name, value) end
  end
end

---Runs standard input entry by entry. Without prompts nobody is there to mend an error, so the first ends the run.
---@param prompting boolean
---@return boolean succeeded
return function(prompting)
  defineGlobals()
  while true do
    local wasRead, chunk, problem = call(readEntry, prompting)
    if wasRead and chunk then
      local ok, message = printResults(call(chunk))
      problem = not ok and message
    elseif not problem then -- Ctrl-C drops the entry, and Ctrl-D leaves
      if prompting then io.stdout:write("\n") end
      if wasRead or not prompting then return wasRead end
    end
    if problem then
      io.stdout:flush()
      io.stderr:write(problem, "\n")
      if not prompting then return false end
    end
  end
end
