-- Saved matrices from a path, or from `{bytes = contents}` as the readers of `oa.data` take it. Private to the library.

local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise

local sources = {}

local sourceRule = options.kind("a path or {bytes = contents}", function(source)
  if options.isPlainTable(source) then
    return type(source.bytes) == "string" and next(source) == "bytes" and next(source, "bytes") == nil
  end
  return type(source) == "string"
end)()

---@param caller string
---@param source any
function sources.check(caller, source)
  if type(source) == "string" and source:find("\0", 1, true) then
    raise(caller .. ": the source must be a path or {bytes = contents}, got a string with a zero byte")
  end
  options.argument(caller, "the source", source, sourceRule)
end

---What an error calls the source.
---@param source oa.data.Source
---@return string
function sources.name(source)
  return type(source) == "string" and source or "the string"
end

---`oa.load` or `oa.deserialize`, whichever fits.
---@param caller string
---@param source oa.data.Source
---@param given? {mmap?: boolean} for a path
---@return any matrices
---@return any metadata nil for an .npy file
function sources.load(caller, source, given)
  sources.check(caller, source)
  if type(source) == "string" then
    return oa.load(source, given)
  end
  return oa.deserialize(source.bytes)
end

---As pcall, for one result, but Ctrl-C is passed on: it is no fault of the source.
---@param action function
---@return boolean ok
---@return any result
function sources.try(action, ...)
  local ok, result = pcall(action, ...)
  if not ok and result == "interrupted" then
    error(result, 0)
  end
  return ok, result
end

return sources
