-- How a training example stops early: on Ctrl-C, on a signal, or when its output is closed.

local cli = require("oa").cli

local stop = {}

---Whether to save and stop, once `cli.trapInterrupt` has been called. A second Ctrl-C in haste then spares the save.
---@return boolean
function stop.isRequested()
  local isRequested = cli.interrupted()
  if isRequested then
    cli.trapInterrupt()
  end
  return isRequested
end

---Whether a validation of this length may precede the last save. Whoever sends a signal may kill soon after.
---@param seconds number
---@return boolean
function stop.hasTimeFor(seconds)
  return seconds < 1
end

---Ends the process with a last line, which goes to standard error if standard output is gone.
---@param message string
---@param ... any
function stop.exit(message, ...)
  local line = cli.printable(message:format(...)) .. "\n"
  if not (io.stdout:write(line) and io.stdout:flush()) then
    io.stderr:write(line)
  end
  os.exit(130, true)
end

---The last line of a run that has written a file.
---@param path string
---@param stoppedAt? integer the last step, if the run was asked to stop early
function stop.report(path, stoppedAt)
  if stoppedAt then
    stop.exit("Stopped at step %d and wrote %s", stoppedAt, path)
  end
  print("Wrote " .. cli.printable(path))
end

return stop
