-- Loading a checkpoint into objects, whole or not at all, without a second copy of their state. Private to the library.
--
-- To undo a load one needs the earlier values. But the state dicts of modules and optimizers are views of their
-- matrices, so these objects first load a state in which each tensor is stood in for by the very matrix that it is
-- meant for. That checks the state and changes next to nothing. Once all have agreed, one call that cannot be
-- interrupted reads the tensors into those matrices.

local oa = require "oa"
local Module = require("oa.nn.module").Module
local file = require "oa.checkpoint.file"
local files = require "oa.native.files"
local names = require "oa.checkpoint.names"
local native = require "oa.native"
local options = require "oa.options"
local sources = require "oa.sources"
local state = require "oa.state"

---@param object any
---@return boolean
local function givesViews(object)
  return names.isOptimizer(object)
    or object.stateDict == Module.stateDict and object.loadStateDict == Module.loadStateDict
end

---Calls `visit` for every tensor of a saved state that has a matrix at the same place in the object's own.
---@param saved any
---@param own any
---@param visit fun(holder: table, key: any, matrix: oa.Matrix)
local function eachPair(saved, own, visit)
  for key, value in pairs(options.isPlainTable(saved) and options.isPlainTable(own) and saved or {}) do
    if file.isTensor(value) and oa.isMatrix(own[key]) then
      visit(saved, key, own[key])
    else
      eachPair(value, own[key], visit)
    end
  end
end

---@class oa.checkpoint.Deferred
---@field matrices oa.Matrix[]
---@field tensors oa.checkpoint.Tensor[]
---@field written? boolean

---Puts the object's own matrices in the place of the tensors that can be read straight into them.
---@param saved any
---@param own any
---@param deferred oa.checkpoint.Deferred receives both
---@return table<oa.Matrix, oa.Matrix> untouched those matrices, each by itself
local function defer(saved, own, deferred)
  local tensorFor, untouched, candidates = {}, {}, {}
  eachPair(saved, own, function(holder, key, matrix)
    local tensor = holder[key]
    local fits = tensor.dtype == matrix:dtype() and options.hasShape(matrix, tensor.shape) and files.isFillable(matrix)
    if fits and tensorFor[matrix] == nil then table.insert(candidates, matrix) end
    -- A tied weight that is offered two tensors has to compare them, and so do matrices that share elements.
    tensorFor[matrix] = fits and (tensorFor[matrix] == nil or tensorFor[matrix] == tensor) and tensor
  end)
  state.eachOverlap(candidates, function(a, b) tensorFor[a], tensorFor[b] = false, false end)
  eachPair(saved, own, function(holder, key, matrix)
    if tensorFor[matrix] and not untouched[matrix] then
      untouched[matrix] = matrix
      table.insert(deferred.matrices, matrix)
      table.insert(deferred.tensors, tensorFor[matrix])
    end
    holder[key] = untouched[matrix] or holder[key]
  end)
  return untouched
end

---What a checkpoint holds for one matrix of an object.
---@class oa.checkpoint.Offer
---@field object string
---@field key any
---@field tensor oa.checkpoint.Tensor

---Raises if two objects share elements, as an actor and a critic may share a layer, and are offered different values
---for them: the later one would overwrite the other's. Within one object, `loadStateDict` checks that.
---@param origin string
---@param handle userdata
---@param matrices oa.Matrix[]
---@param offers table<oa.Matrix, oa.checkpoint.Offer>
local function refuseConflicts(origin, handle, matrices, offers)
  local function bytesFor(matrix, first, count)
    local values = file.fetch(handle, offers[matrix].tensor, {}):reshape { -1 }
    return values:slice(0, first, first + count):cast(matrix:dtype()):copyToHost()
  end
  state.eachOverlap(matrices, function(a, b, inA, inB, count)
    local first, second = offers[a], offers[b]
    if first.object ~= second.object and oa.scope(bytesFor, a, inA, count) ~= oa.scope(bytesFor, b, inB, count) then
      local message = "loadCheckpoint: %s has different values for %s of %s and %s of %s, which share their elements; "
        .. "make one of them from a copy, or load only one"
      local show = options.show
      native.raise(message:format(origin, first.key, show(first.object), second.key, show(second.object)))
    end
  end)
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

---@param origin string the source's name
---@param handle userdata
---@param objects table<string, oa.Stateful>
---@param contents oa.checkpoint.Contents which this uses up
return function(origin, handle, objects, contents)
  local order, states, earlier, touched = options.sortedKeys(objects), contents.objects, {}, 0
  local deferred, latecomers = { matrices = {}, tensors = {} }, {}
  local offered, offers = {}, {}
  local function attempt(name, action, ...)
    local ok, problem = sources.try(action, ...)
    if not ok then
      local reason = tostring(problem):gsub("^.-loadStateDict: ", "")
      native.raise(("loadCheckpoint: %s does not fit %s: %s"):format(origin, options.show(name), reason))
    end
  end
  local function load(name)
    attempt(name, objects[name].loadStateDict, objects[name], file.fetch(handle, states[name], {}))
  end

  for index, name in ipairs(order) do -- All before the first load, as two objects may share a matrix.
    local object = objects[name]
    if names.isOptimizer(object) then
      attempt(name, names.match, object, states[name], objects)
    elseif not givesViews(object) and #deferred.matrices > 0 then
      table.insert(latecomers, name)
    end
    local own = object:stateDict()
    eachPair(states[name], givesViews(object) and own, function(holder, key, matrix)
      if not offers[matrix] and options.hasShape(matrix, holder[key].shape) then
        offered[#offered + 1], offers[matrix] = matrix, { object = name, key = key, tensor = holder[key] }
      end
    end)
    earlier[index] = snapshot(own, givesViews(object) and defer(states[name], own, deferred) or {})
  end
  refuseConflicts(origin, handle, offered, offers)

  local key, count = native.rngState()
  local ok, problem = pcall(function()
    for index, name in ipairs(order) do
      touched = index
      load(name)
    end
    native.setRngState(contents.random.key, contents.random.count)
    files.fillFromStored(handle, deferred.matrices, deferred.tensors, deferred)
    for _, name in ipairs(latecomers) do -- What they derive from the other objects must come from the saved values.
      load(name)
    end
    native.setRngState(contents.random.key, contents.random.count)
  end)
  if not ok and not deferred.written then
    for index = 1, touched do
      objects[order[index]]:loadStateDict(earlier[index])
    end
    native.setRngState(key, count)
  end
  if not ok then
    error(problem, 0)
  end
end
