-- Finds the modules, parameters and buffers that a module holds, in a fixed order. Private to the library.

local options = require "oa.options"
local raise = require("oa.native").raise
local switchMode = require("oa.native").switchMode

local tree = {}

local weakKeys = { __mode = "k" }

---@alias oa.nn.Role
---| "parameter" # trained, saved and moved
---| "buffer" # saved and moved
---| "constant" # moved
---| "quantized" # immutable weights, which are replaced to be moved

---@type table<oa.Matrix, oa.nn.Role>
tree.roles = setmetatable({}, weakKeys)

---What is known of a module beside its fields, which are all the user's.
---@class oa.nn.Record
---@field class table
---@field label string its class and constructor arguments
---@field ranks table<any, integer> the order in which its fields were first assigned
---@field assigned integer

---@type table<oa.nn.Module, oa.nn.Record>
tree.records = setmetatable({}, weakKeys)

local roles, records = tree.roles, tree.records

---The rule for an argument or option that is a module.
tree.moduleRule = options.kind("a module instance", function(value) return records[value] ~= nil end)()

---Raises if a method was called on a class, or with a dot in place of the colon.
---@param receiver any
function tree.checkInstance(receiver)
  if not records[receiver] then
    local message = "nn.Module: call a method on an instance and with a colon, as in model:parameters(); self is %s"
    raise(message:format(options.show(receiver)))
  end
end

---For each class, the metatables of its instances by mode.
---@type table<table, table<boolean, table>>
local modeMetatables = setmetatable({}, weakKeys)

---Sets the mode of this one module, in a way that captured steps notice. The mode is kept in the metatable, so that
---every assignment to `module.training` comes here.
---@param module oa.nn.Module
---@param training boolean
function tree.setTraining(module, training)
  if module.training == training then
    return
  end
  local class = records[module].class
  local byMode = modeMetatables[class] or {}
  modeMetatables[class] = byMode
  if not byMode[training] then
    byMode[training] = {}
    for event, handler in next, getmetatable(module) do
      byMode[training][event] = handler
    end
    byMode[training].__index = setmetatable({ training = training }, { __index = class })
  end
  switchMode(module)
  setmetatable(module, byMode[training])
end

local modeRule = options.boolean(true)

---The `__newindex` of modules.
---@param module oa.nn.Module
---@param key any
---@param value any
function tree.assignField(module, key, value)
  if key == "training" then
    return tree.setTraining(module, options.argument("nn.Module", "training", value, modeRule))
  end
  local record = records[module]
  record.assigned = record.assigned + 1
  record.ranks[key] = record.assigned
  rawset(module, key, value)
end

---@param value any
---@return boolean
local function isBranch(value)
  return records[value] ~= nil or options.isPlainTable(value)
end

---Lua's `<` follows the host's locale, which must not change the order that a saved optimizer relies on.
---@param a string
---@param b string
---@return boolean
local function precedesByBytes(a, b)
  local position = 1
  while position <= #a and a:byte(position) == b:byte(position) do
    position = position + 1
  end
  return (a:byte(position) or -1) < (b:byte(position) or -1)
end

---The keys of `node` that may lead to state. As in PyTorch, matrices come before branches, and a module's fields in the
---order of assignment. In a plain table, array positions come before names.
---@param node table
---@return (string|integer)[]
local function orderedKeys(node)
  local keys = {}
  for key, value in next, node do
    if (type(key) == "string" or math.type(key) == "integer") and (roles[value] or isBranch(value)) then
      keys[#keys + 1] = key
    end
  end
  local ranks = records[node] and records[node].ranks or {}
  table.sort(keys, function(a, b)
    if type(node[a]) ~= type(node[b]) then
      return type(node[b]) == "table"
    elseif ranks[a] ~= ranks[b] then
      return (ranks[a] or math.huge) < (ranks[b] or math.huge)
    elseif type(a) ~= type(b) then
      return type(a) == "number"
    elseif type(a) == "string" then
      return precedesByBytes(a, b)
    end
    return a < b
  end)
  return keys
end

---Calls `visit` for every module and marked matrix below `root`, parents first. A value held in several places is
---visited at each; a reference back to an ancestor is skipped. `depth` counts the enclosing modules.
---@param root oa.nn.Module
---@param visit fun(path: string, value: any, depth: integer, holder: table, key: string|integer)
function tree.walk(root, visit)
  tree.checkInstance(root)
  local ancestors = {}
  local function descend(node, prefix, depth)
    ancestors[node] = true
    for _, key in ipairs(orderedKeys(node)) do
      local value = node[key]
      local path = prefix .. (type(key) == "number" and key - 1 or key)
      if roles[value] then
        visit(path, value, depth, node, key)
      elseif records[value] and not ancestors[value] then
        visit(path, value, depth, node, key)
        descend(value, path .. ".", depth + 1)
      elseif not ancestors[value] then
        descend(value, path .. ".", depth)
      end
    end
    ancestors[node] = nil
  end
  descend(root, "", 1)
end

---Puts `make(path, value)` in the place of every value that has this role. What was tied stays tied.
---@param root oa.nn.Module
---@param role oa.nn.Role
---@param make fun(path: string, value: oa.Matrix): oa.Matrix
function tree.replace(root, role, make)
  local replacements = {}
  tree.walk(root, function(path, value, _, holder, key)
    if roles[value] == role then
      local replacement = replacements[value] or make(path, value)
      replacements[value], replacements[replacement], holder[key] = replacement, replacement, replacement
    end
  end)
end

return tree
