-- Runs the user's code: interruptibly, and with errors as the user should read them.
local process = require "oa.native.process"

---Drops the frames below the user's code, which are the binary's own.
---@param message string
---@return string
local function trimTraceback(message)
  local trimmed = message:gsub("\n\t%[C%]: in function 'oa%.native%.process%.run'.*", "")
  return (trimmed:gsub("\nstack traceback:$", ""))
end

local function finish(ok, ...)
  if ok then return true, ... end
  return false, trimTraceback(...)
end

---As pcall, but Ctrl-C raises "interrupted", and an error comes back as text with a traceback.
---@param fn function
---@return boolean ok
---@return any ... the results, or the message
return function(fn, ...)
  return finish(process.run(fn, ...))
end
