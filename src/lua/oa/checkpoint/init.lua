-- Saving and resuming a run: the state of objects, plain values and the random generator, in one file.

local oa = require "oa"
local file = require "oa.checkpoint.file"
local native = require "oa.native"
local options = require "oa.options"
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
  return contents
end

---Writes a checkpoint atomically. An entry with `stateDict` and `loadStateDict` methods is saved through them; any
---other is a plain value: a boolean, number, string or matrix, or a table of those.
---@param path string
---@param entries table<string, any>
function checkpoint.saveCheckpoint(path, entries)
  options.argument("saveCheckpoint", "the path", path, options.string())
  checkEntries("saveCheckpoint", entries)
  oa.noGrad(oa.scope, function() oa.save(path, file.encode("saveCheckpoint: " .. path, gather(entries))) end)
end

---The bytes that `saveCheckpoint` would write.
---@param entries table<string, any>
---@return string
function checkpoint.serializeCheckpoint(entries)
  checkEntries("serializeCheckpoint", entries)
  return oa.noGrad(oa.scope, function() return oa.serialize(file.encode("serializeCheckpoint", gather(entries))) end)
end

---A copy that later writes to the original do not reach. What is shared in the original is shared in the copy.
---@param value any
---@param copies table
---@return any
local function snapshot(value, copies)
  if copies[value] then
    return copies[value]
  elseif oa.isMatrix(value) then
    copies[value] = value:copy()
  elseif options.isPlainTable(value) then
    copies[value] = {}
    for key, field in pairs(value) do
      copies[value][key] = snapshot(field, copies)
    end
  end
  return copies[value] or value
end

---Loads every object or, if one refuses its state, puts back those that were loaded.
---@param origin string the source's name
---@param objects table<string, oa.Stateful>
---@param states table<string, any>
local function loadAll(origin, objects, states)
  local names, earlier = options.sortedKeys(objects), {}
  for index, name in ipairs(names) do -- All before the first load, as two objects may share a matrix.
    earlier[index] = snapshot(objects[name]:stateDict(), {})
  end
  for index, name in ipairs(names) do
    local ok, problem = pcall(objects[name].loadStateDict, objects[name], states[name])
    if not ok then
      for touched = 1, index do
        objects[names[touched]]:loadStateDict(earlier[touched])
      end
      local reason = tostring(problem):gsub("^.-loadStateDict: ", "")
      native.raise(("loadCheckpoint: %s does not fit %s: %s"):format(origin, options.show(name), reason))
    end
  end
end

---Restores the objects and the random generator, and returns the plain values. A failure changes nothing.
---Without objects it only reads the plain values.
---@param source oa.data.Source
---@param objects? table<string, table> models, optimizers and whatever else has `loadStateDict`
---@return table<string, any> values
function checkpoint.loadCheckpoint(source, objects)
  if objects == nil then
    return oa.scope(function() return file.read("loadCheckpoint", source).values end)
  end
  checkEntries("loadCheckpoint", objects)
  -- No scope here: an object may hold on to the matrices that it is given.
  local contents, origin = file.read("loadCheckpoint", source), sources.name(source)
  for name, object in pairs(objects) do
    if not isStateful(object) then
      native.raise(("loadCheckpoint: %q has no loadStateDict method; plain values are returned"):format(name))
    elseif contents.objects[name] == nil then
      local held = table.concat(options.sortedKeys(contents.objects), ", ")
      native.raise(("loadCheckpoint: %s has no object %q; it has {%s}"):format(origin, name, held))
    end
  end
  oa.noGrad(loadAll, origin, objects, contents.objects)
  native.setRngState(contents.random.key, contents.random.count)
  return contents.values
end

return checkpoint
