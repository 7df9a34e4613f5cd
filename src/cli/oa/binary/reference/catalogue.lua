-- Every public name, with its signature. It walks the live library, so it misses none.

local oa = require "oa"
local comments = require "oa.binary.reference.comments"
local exact = require "oa.nn.exact"
local names = require "oa.binary.names"
local native = require "oa.native"
local natives = require "oa.binary.reference.natives"
local signatures = require "oa.binary.reference.signatures"

---@class oa.binary.Entry
---@field name string such as `oa.nn.Linear`, or `m:shape` for a method of matrices
---@field kind "function"|"class"|"table"|"constant"
---@field value any
---@field signature oa.binary.Signature of the call or the constructor
---@field members? oa.binary.Entry[] of a table, or the functions of a class that are no methods
---@field forward? oa.binary.Signature of calling an instance of a class

local catalogue = {}

---@type oa.binary.Entry[]
catalogue.entries = {}
---@type table<any, oa.binary.Entry>
catalogue.byValue = {}

---The functions that a class itself offers beside its methods, such as `nn.LoRA.apply`.
---@param class table
---@return string[]
local function functionsOf(class)
  local found = {}
  for _, name in ipairs(names.of(class)) do
    local field = rawget(class, name)
    local takesArguments = type(field) == "function" and debug.getlocal(exact.originals[field] or field, 1) ~= nil
    found[#found + 1] = takesArguments and not signatures.isMethod(field) and name or nil
  end
  return found
end

---@param value any
---@return boolean
local function isClass(value)
  return type(value) == "table" and names.get(value, "extend") == oa.nn.Module.extend
end

---@param name string
---@param value any
---@return oa.binary.Entry
local function add(name, value)
  local key = name:gsub("^oa%.", "") -- an op's name in its row
  local entry = { name = name, value = value }
  entry.kind = type(value) == "function" and "function" or isClass(value) and "class"
    or type(value) == "table" and "table" or "constant"
  if natives.functions[name] then
    entry.signature = signatures.ofNative(natives.functions[name])
  elseif native.ops[key] == value then
    entry.signature = signatures.ofOp(key)
  elseif entry.kind == "function" then
    entry.signature = signatures.ofFunction(value, signatures.schemaOf(name))
  elseif entry.kind == "class" then
    entry.signature = signatures.ofFunction(value.init, value.schema or signatures.schemaOf(name), true)
    entry.signature.summary, entry.signature.results = "", {}
    entry.forward = signatures.ofFunction(value.forward, nil, true)
  else
    entry.signature = comments.signatureOf("fun()")
  end
  if entry.signature.summary == "" then entry.signature.summary = comments.summaries[name] or "" end
  table.insert(catalogue.entries, entry)
  catalogue.byValue[value] = catalogue.byValue[value] or entry
  if entry.kind == "table" or entry.kind == "class" then
    entry.members = {}
    for _, member in ipairs((entry.kind == "class" and functionsOf or names.of)(value)) do
      local field = names.get(value, member) -- an optional part may be missing
      entry.members[#entry.members + 1] = field ~= nil and add(name .. "." .. member, field) or nil
    end
  end
  return entry
end

catalogue.root = add("oa", oa)

---The methods of a matrix. One that is an op is the entry of that op.
---@type oa.binary.Entry[]
catalogue.matrixMethods = {}
for position, key in ipairs(names.of(native.methods)) do
  local method = native.methods[key]
  catalogue.matrixMethods[position] = catalogue.byValue[native.ops[key] or method] or add("m:" .. key, method)
end

return catalogue
