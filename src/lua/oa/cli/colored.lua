local process = require "oa.cli.process"

---Whether a stream is a terminal that wants colour.
---@param stream "stdout"|"stderr"
---@return boolean
return function(stream)
  return process.isTerminal(stream) and (os.getenv "NO_COLOR" or "") == "" and os.getenv "TERM" ~= "dumb"
end
