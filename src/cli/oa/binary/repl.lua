-- The read-eval-print loop.
local oa = require "oa"
local Input = require "oa.binary.input"
local Session = require "oa.binary.session"
local call = require "oa.binary.call"
local inspect = require "oa.binary.inspect"
local process = require "oa.native.process"
local terminal = require "oa.binary.terminal"
local typed = require "oa.binary.typed"

local LIBRARY_GLOBALS = { nn = true, optim = true }

---Defines `oa` and `help`, and `nn` and `optim`, unless a script has taken those names.
local function defineGlobals()
  local help = setmetatable({}, {
    __call = function(_, ...) print(require "oa.binary.help"(...)) end,
    __tostring = function() return require "oa.binary.help"() end,
  })
  local function define(name, value)
    if rawget(_G, name) == nil then rawset(_G, name, value) end
    return rawget(_G, name)
  end
  define("oa", oa)
  define("help", help)
  if getmetatable(_G) then
    for name in pairs(LIBRARY_GLOBALS) do define(name, oa[name]) end
  else -- loading them would be a third of the time to a first result
    local function loadOnUse(_, name) return LIBRARY_GLOBALS[name] and define(name, oa[name]) end
    setmetatable(_G, { __index = loadOnUse, lazyNames = LIBRARY_GLOBALS })
  end
end

---Leaves out a traceback that shows no function of the user's but the entry itself.
---@param message string
---@return string
local function shorten(message)
  local headline, traceback = message:match("^(.*)\nstack traceback:(.*)$")
  if not headline then return message end
  local _, userFrames = traceback:gsub("\n\t[^[(.]", "")
  return userFrames > 1 and message or headline
end

---@param text string
local function complain(text)
  io.stdout:flush()
  io.stderr:write(terminal.styled("stderr", "red", text), "\n")
end

local function show(...)
  if select("#", ...) > 0 then print(inspect(...)) end
end

local function showResults(ok, ...)
  if not ok then return ok, ... end
  return call(show, ...)
end

---A misspelt name that is only printed, or given to `help`, causes no error that could carry a hint.
---@param session oa.binary.Session
---@param code string
local function checkSpelling(session, code)
  local path = code:match("^return%s+help%s*%(%s*([%w_.]+)%s*%)%s*$") or code:match("^return%s+([%w_.]+)%s*$")
  local hint = path and require("oa.binary.hints").forPath(path, function(name) return session:lookUp(name) end)
  if hint then complain(hint) end
end

---@param session oa.binary.Session
---@param code string
---@return string? problem
local function evaluate(session, code)
  typed[Session.chunkName] = code .. "\n" .. (typed[Session.chunkName] or ""):sub(1, 10000)
  local entry, problem = session:compile(code)
  if not entry then return problem end
  local ok, message = showResults(call(entry))
  if not ok then return shorten(message) end
  call(checkSpelling, session, code)
  return nil
end

---Runs standard input entry by entry. Without prompts nobody is there to mend an error, so the first ends the run.
---@param prompting boolean
---@return boolean succeeded
return function(prompting)
  defineGlobals()
  if process.isTerminal("stdin") then print("Type help for help.") end
  local session = Session.new()
  local input = Input.new(session, prompting)
  while true do
    local wasRead, code, problem = call(input.nextEntry, input)
    if wasRead and code then
      problem = evaluate(session, code)
    elseif not wasRead and not code:match("^interrupted") then -- reading again would fail again
      complain(code)
      return false
    elseif not problem then -- Ctrl-C drops the entry, and Ctrl-D leaves
      if prompting then io.stdout:write("\n") end
      if wasRead or not prompting then return wasRead end
      input:discard()
    end
    if problem then
      complain(problem)
      if not prompting then return false end
      input:discard()
    end
  end
end
