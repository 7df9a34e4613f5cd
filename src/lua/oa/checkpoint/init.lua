-- Saving and resuming a run: the state of objects, plain values and the random generator, in one file.

local oa = require "oa"
local file = require "oa.checkpoint.file"
local names = require "oa.checkpoint.names"
local native = require "oa.native"
local options = require "oa.options"
local restore = require "oa.checkpoint.restore"
local sources = require "oa.sources"

local checkpoint = {}

---@class oa.Stateful
---@field stateDict fun(self: oa.Stateful): any
---@field loadStateDict fun(self: oa.Stateful, state: any)

---@param value any
---@return boolean
local function isStateful(value)
  return type(value) == "table" and type(value.stateDict) == "function" and type(value.loadStateDict) == "function"
end

---@param caller string
---@param entries any
local function checkEntries(caller, entries)
  if type(entries) ~= "table" or isStateful(entries) then
    native.raise(("%s: expected a table such as {model = model}, got %s"):format(caller, options.show(entries)))
  end
  for name in pairs(entries) do
    options.argument(caller, "an entry's name", name, options.string())
  end
end

---@param entries table<string, any>
---@return oa.checkpoint.Contents
local function gather(entries)
  local key, count = native.rngState()
  local contents = { objects = {}, values = {}, random = { key = key, count = count } }
  for name, entry in pairs(entries) do
    if isStateful(entry) then
      contents.objects[name] = entry:stateDict()
    else
      contents.values[name] = entry
    end
  end
  names.add(entries, contents.objects)
  return contents
end

---Writes a checkpoint atomically. An entry with `stateDict` and `loadStateDict` methods is saved through them; any
---other is a plain value: a boolean, number, string or matrix, or a table of those.
---@param path string
---@param entries table<string, any>
function checkpoint.saveCheckpoint(path, entries, ...)
  options.noMore("saveCheckpoint", 2, ...)
  options.argument("saveCheckpoint", "the path", path, options.string())
  checkEntries("saveCheckpoint", entries)
  oa.noGrad(oa.scope, function() oa.save(path, file.encode("saveCheckpoint: " .. path, gather(entries))) end)
end

---The bytes that `saveCheckpoint` would write.
---@param entries table<string, any>
---@return string
function checkpoint.serializeCheckpoint(entries, ...)
  options.noMore("serializeCheckpoint", 1, ...)
  checkEntries("serializeCheckpoint", entries)
  return oa.noGrad(oa.scope, function() return oa.serialize(file.encode("serializeCheckpoint", gather(entries))) end)
end

---Restores the objects and the random generator, and returns the plain values. A failure changes nothing.
---Without objects it only reads the plain values.
---@param source oa.data.Source
---@param objects? table<string, table> models, optimizers and whatever else has `loadStateDict`
---@return table<string, any> values
function checkpoint.loadCheckpoint(source, objects, ...)
  options.noMore("loadCheckpoint", 2, ...)
  if objects == nil then
    return oa.scope(function() return file.read("loadCheckpoint", source, {}).values end)
  end
  checkEntries("loadCheckpoint", objects)
  -- No scope here: an object may hold on to the matrices that it is given.
  return file.open("loadCheckpoint", source, function(contents, handle)
    local origin = sources.name(source)
    for name, object in pairs(objects) do
      if not isStateful(object) then
        native.raise(("loadCheckpoint: %q has no loadStateDict method; plain values are returned"):format(name))
      elseif contents.objects[name] == nil then
        local held = table.concat(options.sortedKeys(contents.objects), ", ")
        native.raise(("loadCheckpoint: %s has no object %q; it has {%s}"):format(origin, name, held))
      end
    end
    local values = file.fetch(handle, contents.values, {})
    oa.noGrad(restore, origin, handle, objects, contents)
    return values
  end)
end

return checkpoint
