-- Calls a function in a mode that ends with it, whether it returns or fails. The function may yield.
local native = require "oa.native"

local modes = {}

---@param ok boolean
---@param ... any the results, or the error
---@return any ...
local function finish(ok, ...)
  if not ok then error((...), 0) end
  return ...
end

---@param value any
---@return boolean
function modes.isCallable(value)
  local metatable = getmetatable(value)
  return type(value) == "function" or (type(metatable) == "table" and metatable.__call ~= nil)
end

---@param name string
---@param fn any
local function checkCallable(name, fn)
  if type(fn) == "function" or modes.isCallable(fn) then return end
  native.raise(("%s: expected a function, got a %s value"):format(name, type(fn)))
end

---Marks the matrices in a value as outliving the scope. A work list, as tables may nest deeply or hold themselves.
---@param value any
local function spare(value)
  if type(value) ~= "table" then return native.spare(value) end
  local pending, seen = { value }, { [value] = true }
  local function visit(entry)
    if type(entry) ~= "table" then
      native.spare(entry)
    elseif not seen[entry] then
      seen[entry] = true
      pending[#pending + 1] = entry
    end
  end
  while #pending > 0 do
    for key, entry in next, table.remove(pending) do
      visit(key)
      visit(entry)
    end
  end
end

---@param ok boolean
---@param ... any
---@return any ...
local function closeScope(ok, ...)
  for i = 1, select("#", ...) do spare((select(i, ...))) end
  native.closeScope()
  return finish(ok, ...)
end

---Calls `fn`, then releases every matrix made inside, except those it returns and those marked with `keep`.
---@param fn function
---@param ... any arguments of `fn`
---@return any ...
function modes.scope(fn, ...)
  checkCallable("scope", fn)
  native.openScope()
  return closeScope(pcall(fn, ...))
end

---@param name string
---@param set fun(flag: boolean): boolean sets the mode and returns the earlier one
---@param flag boolean
---@return fun(fn: function, ...: any): any ...
local function switched(name, set, flag)
  local function restore(earlier, ...)
    set(earlier)
    return finish(...)
  end
  return function(fn, ...)
    checkCallable(name, fn)
    local earlier = set(flag)
    return restore(earlier, pcall(fn, ...))
  end
end

---Calls `fn` without recording for autograd.
modes.noGrad = switched("noGrad", native.setRecording, false)

---Calls `fn`, raising at the first op or gradient whose result holds a NaN.
modes.detectAnomaly = switched("detectAnomaly", native.setAnomalyDetection, true)

-- These two serve the library alone.
modes.withGrad = switched("withGrad", native.setRecording, true)
modes.allowAnomaly = switched("allowAnomaly", native.setAnomalyDetection, false)

return modes
