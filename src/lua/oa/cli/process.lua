-- The process's terminal and signals, and hints for errors. Only a host that provides the module below hands these
-- over, as the oa-lua binary does.

local available, process = pcall(require, "oa.native.process")

if available then
  return process
end

local function never(_)
  return false
end

return {
  isTerminal = never,
  trapInterrupt = never,
  interrupted = never,
  claim = function(_) return true end,
  explain = function(problem) return problem end,
}
