-- What a command-line script needs: flags, one-line errors, a progress bar and Ctrl-C.

local flags = require "oa.cli.flags"
local process = require "oa.cli.process"

---@class oa.cli
local cli = {
  flagName = flags.spell,
  progress = require "oa.cli.progress",
  trapInterrupt = process.trapInterrupt,
  interrupted = process.interrupted,
}

---@return string
local function programName()
  return arg and arg[0] and arg[0]:match "[^/\\]*$" or "oa-lua"
end

---Ends a `cli.run` with a message for the user, formatted as by `string.format`.
---@param message string
---@param ... any
function cli.fail(message, ...)
  error(programName() .. ": " .. message:format(...), 0)
end

---@param command oa.cli.Command
---@param main fun(flags: table<string, any>, given: table<string, true>)
local function parseAndRun(command, main)
  local values, given = flags.parse(command, arg or {}, cli.fail)
  if given.help then
    io.stdout:write(flags.help(command, programName()))
  else
    main(values, given)
  end
end

---Adds the binary's spelling hint to an error.
---@param problem any
---@return any
local function explain(problem)
  local available, hints = pcall(require, "oa.binary.hints")
  return available and hints.explain(problem) or problem
end

---Parses the script's arguments and calls `main` with the value of every flag and the set of those that were given.
---`--help` prints the usage instead. An error is printed without a traceback, and the process exits with status 1.
---@param command oa.cli.Command
---@param main fun(flags: table<string, any>, given: table<string, true>)
function cli.run(command, main)
  local ok, problem = xpcall(function() parseAndRun(command, main) end, explain)
  if not ok then
    io.stdout:flush()
    io.stderr:write(process.isTerminal "stderr" and "\r\27[K" or "", tostring(problem), "\n")
    os.exit(1, true)
  end
end

return cli
