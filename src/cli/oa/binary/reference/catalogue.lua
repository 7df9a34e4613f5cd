-- Every public name, with its signature and its passage of the manual. It walks the live library, so it misses none.

local oa = require "oa"
local comments = require "oa.binary.reference.comments"
local exact = require "oa.nn.exact"
local manual = require "oa.binary.reference.manual"
local names = require "oa.binary.names"
local native = require "oa.native"
local natives = require "oa.binary.reference.natives"
local reference = require "oa.native.reference"

---@class oa.binary.Entry
---@field name string such as `oa.nn.Linear`, or `m:shape` for a method of matrices
---@field kind "function"|"class"|"table"|"constant"
---@field value any
---@field signature oa.binary.Signature of the call or the constructor
---@field passage? oa.binary.Passage
---@field members? oa.binary.Entry[] of a table, or the functions of a class that are no methods
---@field forward? oa.binary.Signature of calling an instance of a class
---@field parent? table the class that it extends

local catalogue = {}

---@type oa.binary.Entry[]
catalogue.entries = {}
---@type table<any, oa.binary.Entry>
catalogue.byValue = {}

---@param name string
---@return oa.binary.Signature
local function opSignature(name)
  local op = reference.op(name)
  local result = natives.resultOf(name, op.help)
  return { summary = op.help, parameters = op.arguments, results = { result ~= "" and { type = result } or nil } }
end

---From a Lua function's comment, or without one from the names of its parameters.
---@param fn function
---@param isMethod? boolean
---@return oa.binary.Signature
function catalogue.signatureOf(fn, isMethod)
  fn = exact.originals[fn] or fn
  local comment = comments.of(fn) or { summary = "", parameters = {}, results = {} }
  local info, parameters = debug.getinfo(fn, "u"), {}
  for position = (isMethod or debug.getlocal(fn, 1) == "self") and 2 or 1, info.nparams do
    local name = debug.getlocal(fn, position):gsub("^given$", "options")
    parameters[#parameters + 1] = { name = name, type = "any", optional = name == "options" }
  end
  -- The library's functions describe a `...` that they use; any other is there to be refused.
  local takesMore = info.isvararg and not exact.isBuiltIn(fn)
  parameters[#parameters + 1] = takesMore and { name = "...", type = "any" } or nil
  return #comment.parameters >= #parameters and comment
    or { summary = comment.summary, parameters = parameters, results = comment.results }
end

---Whether a Lua function's first parameter is the receiver of a call with a colon.
---@param fn function
---@return boolean
function catalogue.isMethod(fn)
  local first = debug.getlocal(exact.originals[fn] or fn, 1)
  return first == "self" or first == "_"
end

---The functions that a class itself offers beside its methods, such as `nn.LoRA.apply`.
---@param class table
---@return string[]
local function functionsOf(class)
  local found = {}
  for _, name in ipairs(names.of(class)) do
    local field = rawget(class, name)
    local takesArguments = type(field) == "function" and debug.getlocal(exact.originals[field] or field, 1) ~= nil
    found[#found + 1] = takesArguments and not catalogue.isMethod(field) and name or nil
  end
  return found
end

---@param value any
---@return boolean
local function isClass(value)
  return type(value) == "table" and names.get(value, "extend") == oa.nn.Module.extend
end

---The manual leaves out the first parts of a name where its page makes them plain.
---@param name string
---@return string[]
local function spellingsOf(name)
  local owner, key = name:match("^(.*)[.:](.*)")
  if owner == "m" then return { name, "loss:" .. key } end
  if name == "oa.nn.Module" then return { "nn.Module:extend" } end
  if owner == "oa.nn" or owner == "oa.optim" then return { name, name:sub(#"oa." + 1), key } end
  return { name, owner and owner ~= "oa" and name:sub(#"oa." + 1) or nil }
end

---@param name string
---@param value any
---@return oa.binary.Entry
local function add(name, value)
  local key = name:match("[%w_]+$")
  local isOp = native.ops[key] == value or value == oa.map
  local entry = { name = name, value = value, passage = manual.find(isOp and { key } or spellingsOf(name), isOp) }
  entry.kind = type(value) == "function" and "function" or isClass(value) and "class"
    or type(value) == "table" and "table" or "constant"
  if natives.functions[name] then
    entry.signature = comments.signatureOf(natives.functions[name])
  elseif entry.kind == "function" then
    entry.signature = isOp and opSignature(key) or catalogue.signatureOf(value)
  elseif entry.kind == "class" then
    local summary = comments.types[name] and comments.types[name].summary or ""
    local parameters = catalogue.signatureOf(value.init, true).parameters
    entry.signature = { summary = summary, parameters = parameters, results = {} }
    entry.forward, entry.parent = catalogue.signatureOf(value.forward, true), getmetatable(value).__index
  else
    entry.signature = comments.signatureOf("fun()")
  end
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
