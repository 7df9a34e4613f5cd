local flags = require "oa.cli.flags"
local native = require "oa.native"
local options = require "oa.options"
local process = require "oa.cli.process"

---What a command-line script needs: flags, one-line errors, a progress bar, Ctrl-C and a file of its own.
---@class oa.cli
local cli = {
  flagName = flags.spell,
  progress = require "oa.cli.progress",
  trapInterrupt = process.trapInterrupt,
  interrupted = process.interrupted,
  printable = native.printable,
}

local BROKEN_PIPE, BROKEN_PIPE_STATUS = 32, 141 -- EPIPE, and how a shell reports SIGPIPE

---They last until the state closes.
local claims = {}

---@return string
local function programName()
  return arg and arg[0] and arg[0]:match "[^/\\]*$" or "oa-lua"
end

---Ends a `cli.run` with a message for the user, formatted as by `string.format`.
---@param message string
---@param ... any
function cli.fail(message, ...)
  error(native.printable(programName() .. ": " .. message:format(...)), 0)
end

---Writes text that the script did not write itself, such as a model's, to standard output at once. A terminal is shown
---its control characters as text; a file or a pipe gets its exact bytes. A failure to write ends the script.
---@param text string
function cli.write(text, ...)
  options.noMore("cli.write", 1, ...)
  options.argument("cli.write", "the text", text, options.string())
  local ok, problem, code = io.stdout:write(process.isTerminal "stdout" and native.printable(text, true) or text)
  if ok then
    ok, problem, code = io.stdout:flush()
  end
  if code == BROKEN_PIPE then -- A reader that has seen enough, as `head` does, is no cause for a message.
    os.exit(BROKEN_PIPE_STATUS, true)
  elseif not ok then
    cli.fail("cannot write to standard output: %s", problem)
  end
end

---Reserves a path for this process until it ends, or fails if another has. The file need not exist.
---@param path string
function cli.claim(path, ...)
  options.noMore("cli.claim", 1, ...)
  if not claims[options.argument("cli.claim", "the path", path, options.string())] then
    local claim, problem = process.claim(path)
    claims[path] = claim or cli.fail("cannot write %s: %s", path, problem)
  end
end

---Copies a file, replacing `to` whole or not at all.
---@param from string
---@param to string
function cli.copyFile(from, to, ...)
  options.noMore("cli.copyFile", 2, ...)
  require("oa.native.files").copy(from, to)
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

---Parses the script's arguments and calls `main` with the value of every flag and the set of those that were given.
---`--help` prints the usage instead. An error is printed without a traceback, and the process exits with status 1.
---@param command oa.cli.Command
---@param main fun(flags: table<string, any>, given: table<string, true>)
function cli.run(command, main, ...)
  options.noMore("cli.run", 2, ...)
  flags.check(command)
  options.argument("cli.run", "main", main, options.callable())
  local ok, problem = xpcall(function() parseAndRun(command, main) end, process.explain)
  if not ok then
    local message = native.printable(flags.respell(command, tostring(problem)), true)
    io.stdout:flush()
    io.stderr:write(process.isTerminal "stderr" and "\r\27[K" or "", message, "\n")
    os.exit(1, true)
  end
end

return cli
