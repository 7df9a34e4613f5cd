-- Deep copies of modules. No constructor runs, so no random number is drawn. Private to the library.

local oa = require "oa"
local fields = require "oa.nn.fields"
local hooks = require "oa.nn.hooks"
local native = require "oa.native"
local options = require "oa.options"
local tree = require "oa.nn.tree"

local records, roles = tree.records, tree.roles

---The copy has the same role and device, and no gradient or graph.
---@param matrix oa.Matrix
---@return oa.Matrix
local function copyMatrix(matrix)
  local copy = matrix:detach():copy():keep()
  roles[copy] = roles[matrix]
  return native.isLeaf(matrix) and copy:requiresGrad(true) or copy
end

---@param root oa.nn.Module
---@param newInstance fun(class: table, name: string, label: string): oa.nn.Module makes one without fields
---@return oa.nn.Module
return function(root, newInstance)
  tree.checkInstance(root)
  local copies, modules = {}, {} -- Whatever the original holds in two places, or in a cycle, is copied once.
  local references = {}
  local copyOf

  local function fill(target, source)
    for key, value in next, source do
      rawset(target, copyOf(key), key ~= tree.HOOKS and copyOf(value) or value)
    end
  end

  function copyOf(value)
    local record = records[value]
    if copies[value] then
      return copies[value]
    elseif record then
      local copy = newInstance(record.class, getmetatable(value).__name, record.label)
      copies[value], records[copy].assigned = copy, record.assigned
      table.insert(modules, value)
      fill(records[copy].held, record.held)
      fill(records[copy].ranks, record.ranks)
      fill(copy, value)
    elseif options.isPlainTable(value) then
      copies[value] = {}
      fill(copies[value], value)
    elseif getmetatable(value) == tree.UNOWNED then
      copies[value] = setmetatable({}, tree.UNOWNED)
      table.insert(references, value)
    elseif native.placeOf(value) and oa.isMatrix(value) then -- A matrix that a scope has freed has no place.
      copies[value] = copyMatrix(value)
    end
    return copies[value] or value
  end

  local clone = copyOf(root)
  for _, referred in ipairs(references) do -- A reference follows a module that was copied too.
    for index, module in ipairs(referred) do
      copies[referred][index] = copies[module] or module
    end
  end
  for _, module in ipairs(modules) do
    if records[module].checkConfig then
      records[module].checkConfig(module)
      fields.fixConfig(copies[module])
    end
    if hooks.of(module) then
      hooks.set(copies[module], hooks.of(module))
    end
  end
  tree.walk(clone, function() end) -- It notes what the plain tables hold.
  return clone
end
