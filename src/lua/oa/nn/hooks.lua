-- Functions that run after each call of a module. Private to the library.
--
-- A module that has never had a hook is called as if there were no such thing: the first hook wraps the `__call` of the
-- module's own metatable. The list lies among the module's held fields, where a captured step watches it and reads the
-- hooks' code. It is replaced and never changed, so a hook may remove itself while it runs.

local native = require "oa.native"
local options = require "oa.options"
local tree = require "oa.nn.tree"

local records, KEY = tree.records, tree.HOOKS

local hooks = {}

---Each is `{ fn }`, so that a function that is added twice can be removed once.
---@param module oa.nn.Module
---@return function[][]? nil if there are none
function hooks.of(module)
  return rawget(records[module].held, KEY)
end

---@param module oa.nn.Module
---@param inputs any[]
---@param ... any the results of `forward`
---@return any ...
local function run(module, inputs, ...)
  local results = table.pack(...)
  for _, hook in ipairs(hooks.of(module) or {}) do
    local replaced = table.pack(hook[1](module, inputs, table.unpack(results, 1, results.n)))
    results = replaced[1] ~= nil and replaced or results
  end
  return table.unpack(results, 1, results.n)
end

---@param module oa.nn.Module
---@param list? function[][]
function hooks.set(module, list)
  local record, metatable = records[module], getmetatable(module)
  if list and not record.runsHooks then
    local call = metatable.__call
    function metatable.__call(self, ...)
      return run(self, { ... }, call(self, ...))
    end
    record.runsHooks = true
  end
  rawset(record.held, KEY, list)
  native.countAssignment()
  tree.rewirings = tree.rewirings + 1
end

---@class oa.nn.HookHandle
---@field remove fun(self: oa.nn.HookHandle) takes the hook away; a second call does nothing

---@param module oa.nn.Module
---@param fn function
---@return oa.nn.HookHandle
function hooks.add(module, fn)
  local hook, list = { fn }, { table.unpack(hooks.of(module) or {}) }
  table.insert(list, hook)
  hooks.set(module, list)
  local function remove(_, ...)
    options.noMore("remove", 0, ...)
    local others = {}
    for _, other in ipairs(hooks.of(module) or {}) do
      others[#others + 1] = other ~= hook and other or nil
    end
    hooks.set(module, others[1] and others)
  end
  return { remove = remove }
end

return hooks
