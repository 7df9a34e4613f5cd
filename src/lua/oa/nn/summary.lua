-- How modules print. Private to the library.

local options = require "oa.options"
local tree = require "oa.nn.tree"

local summary = {}

---For a class whose insides are no modules, what gives the lines below an instance's own.
---@type table<table, fun(module: any): string[]>
summary.details = {}

---A constructor argument as it was written, or nil if it is not made of numbers, strings and booleans.
---@param value any
---@param depth integer
---@return string?
local function showArgument(value, depth)
  local kind = type(value)
  if kind == "number" or kind == "string" or kind == "boolean" then
    return options.show(value)
  elseif not options.isPlainTable(value) or depth > 2 or #value > 8 then
    return nil
  end
  local parts, named = {}, {}
  for _, element in ipairs(value) do
    parts[#parts + 1] = showArgument(element, depth + 1)
  end
  for key, field in pairs(value) do
    if type(key) == "string" then
      named[key] = showArgument(field, depth + 1)
    end
  end
  for _, key in ipairs(options.sortedKeys(named)) do
    parts[#parts + 1] = key .. " = " .. named[key]
  end
  return #parts > 0 and "{" .. table.concat(parts, ", ") .. "}" or nil
end

---Such as `Linear(2, 16, {bias = false})`.
---@param className string
---@param ... any the constructor's arguments
---@return string
function summary.label(className, ...)
  local parts = {}
  for index = 1, select("#", ...) do
    parts[#parts + 1] = showArgument((select(index, ...)), 1)
  end
  return #parts > 0 and ("%s(%s)"):format(className, table.concat(parts, ", ")) or className
end

---@param module oa.nn.Module
---@return string
local function labelAndCount(module)
  local label, count = tree.records[module].label, module:parameterCount()
  if count == 0 then
    return label
  end
  local grouped = tostring(count):reverse():gsub("%d%d%d", "%0,"):reverse()
  return ("%s  %s parameter%s"):format(label, grouped:gsub("^,", ""), count == 1 and "" or "s")
end

---@param module oa.nn.Module
---@param depth integer
---@return string
local function headline(module, depth)
  local details = summary.details[tree.records[module].class]
  local lines = { labelAndCount(module), table.unpack(details and details(module) or {}) }
  return table.concat(lines, "\n" .. ("  "):rep(depth + 1))
end

---One indented line per module.
---@param root oa.nn.Module
---@return string
function summary.describe(root)
  local lines, prefixLengths = { headline(root, 0) }, { 0 }
  tree.walk(root, function(path, value, depth)
    if tree.records[value] then
      prefixLengths[depth + 1] = #path + 1
      local name = path:sub(prefixLengths[depth] + 1)
      lines[#lines + 1] = ("%s%s: %s"):format(("  "):rep(depth), name, headline(value, depth))
    end
  end)
  return table.concat(lines, "\n")
end

return summary
