-- A module's parameters and buffers as a table keyed by path, and back. Private to the library.

local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"
local tree = require "oa.nn.tree"

local stateDict = {}

local LISTED_KEYS = 8

---Keys that PyTorch's weights may lack: a batch norm's counter, which no result depends on, and the rate of optim.EMA.
local OPTIONAL_KEYS = { num_batches_tracked = true, ema_rate = true }

---@param module oa.nn.Module
---@param visit fun(path: string, matrix: oa.Matrix)
local function eachSaved(module, visit)
  local taken = {}
  tree.walk(module, function(path, value)
    local role = tree.roles[value]
    if role == "parameter" or role == "buffer" then
      if taken[path] then
        raise(("nn.Module: two fields have the key %s; rename one"):format(path))
      end
      taken[path] = true
      visit(path, value)
    elseif role == "quantized" then
      local message = "a module with quantized weights, such as %s, has no state dict; nn.LoRA.save writes its adapter"
      raise("nn.Module: " .. message:format(path))
    end
  end, true)
end

---@param module oa.nn.Module
---@return table<string, oa.Matrix>
function stateDict.of(module)
  local dict, views = {}, {}
  eachSaved(module, function(path, matrix)
    views[matrix] = views[matrix] or matrix:detach()
    dict[path] = views[matrix]
  end)
  return dict
end

---How a table of matrices meets a module.
---@class oa.nn.Match
---@field targets oa.Matrix[] the matrices of the module that are to be written, in its order
---@field sources table<oa.Matrix, string> the key that each matrix of the module is to be read from
---@field missing string[]
---@field unused string[]
---@field misshapen string[]
---@field conflicting string[]
---@field overflowing string[]

---Whether a cast keeps the values: a float may be rounded but not to infinity, and an integer must be exact.
---@param source oa.Matrix
---@param dtype string
---@return boolean
local function fits(source, dtype)
  if dtype == "f64" or (dtype == "f32" and source:dtype() ~= "f64") or source:size() == 0 then
    return true
  end
  source = source:to "cpu"
  local cast = source:cast(dtype)
  local lost = dtype:find "f" and cast:abs():eq(math.huge):gt(source:cast("f64"):abs():eq(math.huge))
    or cast:cast("f64"):ne(source:cast "f64")
  return lost:cast("i32"):max():scalar() == 0
end

---What `count` elements of a target would hold once loaded.
---@param source oa.Matrix
---@param target oa.Matrix
---@param first integer
---@param count integer
---@return string
local function bytesOf(source, target, first, count)
  return source:detach():to("cpu"):reshape({ -1 }):slice(0, first, first + count):cast(target:dtype()):copyToHost()
end

---@param module oa.nn.Module
---@param dict table<string, oa.Matrix>
---@return oa.nn.Match
local function match(module, dict)
  local found = { targets = {}, sources = {}, missing = {}, unused = {}, misshapen = {}, conflicting = {} }
  found.overflowing = {}
  local known, offered = {}, {}
  eachSaved(module, function(path, target)
    known[path] = true
    local source, earlier = dict[path], found.sources[target]
    if source == nil then
      return
    end
    offered[target] = true
    if not options.hasShape(source, target:shape()) then
      local expected = options.showShape(target:shape())
      table.insert(found.misshapen, ("%s (expected %s, got %s)"):format(path, expected, options.show(source)))
    elseif source:dtype() ~= target:dtype() and not oa.noGrad(oa.scope, fits, source, target:dtype()) then
      table.insert(found.overflowing, ("%s (its values do not fit %s)"):format(path, target:dtype()))
    elseif not earlier then
      found.targets[#found.targets + 1], found.sources[target] = target, path
    elseif not rawequal(source, dict[earlier]) and source:copyToHost() ~= dict[earlier]:copyToHost() then
      table.insert(found.conflicting, ("%s (tied to %s)"):format(path, earlier))
    end
  end)
  state.eachOverlap(found.targets, function(a, b, inA, inB, count)
    local keyA, keyB = found.sources[a], found.sources[b]
    if oa.scope(bytesOf, dict[keyA], a, inA, count) ~= oa.scope(bytesOf, dict[keyB], b, inB, count) then
      local message = "%s (shares its elements with %s; make one of them from a copy)"
      table.insert(found.conflicting, message:format(keyB, keyA))
    end
  end)
  -- One of its names is enough for a tied weight: writers of safetensors commonly drop the others.
  eachSaved(module, function(path, target)
    if not offered[target] and not OPTIONAL_KEYS[path:match "[^.]*$"] then
      table.insert(found.missing, path)
    end
  end)
  for key in pairs(dict) do
    if not known[key] then
      table.insert(found.unused, tostring(key))
    end
  end
  table.sort(found.unused)
  return found
end

---@param keys string[]
---@return string
local function listKeys(keys)
  local text = table.concat(keys, ", ", 1, math.min(#keys, LISTED_KEYS))
  return #keys > LISTED_KEYS and ("%s and %d more"):format(text, #keys - LISTED_KEYS) or text
end

---Copies `dict` into the module, or raises having changed nothing.
---@param module oa.nn.Module
---@param dict table<string, oa.Matrix>
---@param strict boolean whether missing and unused keys are errors
---@return string[] missing
---@return string[] unused
function stateDict.load(module, dict, strict)
  local found = match(module, dict)
  local complaints = {}
  for _, fault in ipairs { "missing", "unused", "misshapen", "conflicting", "overflowing" } do
    if #found[fault] > 0 and (strict or (fault ~= "missing" and fault ~= "unused")) then
      complaints[#complaints + 1] = ("%s keys: %s"):format(fault, listKeys(found[fault]))
    end
  end
  if #complaints > 0 then
    raise("loadStateDict: " .. table.concat(complaints, "; "))
  end
  local values = {}
  for index, target in ipairs(found.targets) do
    values[index] = dict[found.sources[target]]
  end
  oa.noGrad(oa.scope, state.restoreAll, found.targets, values)
  return found.missing, found.unused
end

return stateDict
