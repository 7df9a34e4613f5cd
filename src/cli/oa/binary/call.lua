-- Runs the user's code: interruptibly, and with errors as the user should read them.
local process = require "oa.native.process"

---Adds a spelling hint to an error. The library's `cli.run`, which catches errors itself, looks for this in its host.
---@param problem any
---@return any
function process.explain(problem) return require("oa.binary.hints").explain(problem) end

---Adds a hint and a traceback, without the frames below the user's code, which are the binary's own.
---@param problem any
---@return string
local function describe(problem)
  local message = tostring(problem)
  local hinted, longer = pcall(function()
    require "oa"
    return require("oa.native").printable(process.explain(message), true)
  end)
  local traceback = debug.traceback("", 3):gsub("\n\t%[C%]: in function 'oa%.%l+%.process%.run'.*", "")
  return (hinted and longer or message) .. traceback:gsub("\nstack traceback:$", "")
end

---As pcall, but Ctrl-C raises "interrupted", and an error comes back as text with a traceback.
---@param fn function
---@return boolean ok
---@return any ... the results, or the message
return function(fn, ...)
  return process.run(describe, fn, ...)
end
