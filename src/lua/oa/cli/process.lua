-- The process's terminal and signals. Only the oa-lua binary hands these over; any other host keeps them to itself.

local available, process = pcall(require, "oa.native.process")

if available then
  return process
end

local function never(_)
  return false
end

return { isTerminal = never, trapInterrupt = never, interrupted = never, claim = function(_) return true end }
