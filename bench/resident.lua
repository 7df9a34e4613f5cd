---@return integer kib the most that this process has had resident
return function()
  local status <close> = assert(io.open("/proc/self/status"))
  return tonumber(status:read("a"):match("VmHWM:%s*(%d+)")) --[[@as integer]]
end
