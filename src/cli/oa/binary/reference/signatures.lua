-- What a function takes and returns, from its declarations: a row of the op table or a LuaCATS comment, and the rules
-- that its options are checked by.

local comments = require "oa.binary.reference.comments"
local exact = require "oa.nn.exact"
local natives = require "oa.binary.reference.natives"
local options = require "oa.options"
local reference = require "oa.native.reference"

local signatures = {}

---@param value any
---@return string
local function showDefault(value)
  if type(value) == "table" then
    local items = {}
    for position, item in ipairs(value) do
      items[position] = showDefault(item)
    end
    return "{" .. table.concat(items, ", ") .. "}"
  end
  return type(value) == "number" and ("%g"):format(value) or options.show(value)
end

---`name`, `name?` or `name = default`.
---@param parameter oa.binary.Parameter
---@return string
function signatures.label(parameter)
  local default = parameter.default
  return parameter.name .. (default ~= nil and " = " .. showDefault(default) or parameter.optional and "?" or "")
end

---The labels of parameters, with commas between.
---@param parameters oa.binary.Parameter[]
---@return string
function signatures.list(parameters)
  local labels = {}
  for position, parameter in ipairs(parameters) do
    labels[position] = signatures.label(parameter)
  end
  return table.concat(labels, ", ")
end

---The options that a schema accepts. The fields of the declared type add only their words and their order.
---@param schema table<string, oa.options.Rule>
---@param fields oa.binary.Parameter[]
---@return oa.binary.Parameter[]
local function optionsOf(schema, fields)
  local found, listed = {}, {}
  local function add(name, text)
    local rule = not listed[name] and schema[name]
    if not rule then return end
    listed[name] = true
    local optional = not rule.required
    table.insert(found, { name = name, type = rule.expected, optional = optional, default = rule.default, text = text })
  end
  for _, field in ipairs(fields) do
    add(field.name, field.text)
  end
  for _, name in ipairs(options.sortedKeys(schema)) do
    add(name)
  end
  return found
end

---@param name? string a public name
---@return table<string, oa.options.Rule>?
function signatures.schemaOf(name) return name and options.schemas[name:sub(#"oa." + 1)] end

---Adds the options of the last parameter. Where C checks them there is no schema, and their type alone lists them.
---@param signature oa.binary.Signature
---@param schema? table<string, oa.options.Rule>
---@return oa.binary.Signature
local function withOptions(signature, schema)
  local last = signature.parameters[#signature.parameters]
  if last and (schema or last.name == "options" or last.name == "config") then
    local fields = comments.fieldsOf(last.type)
    signature.options = schema and optionsOf(schema, fields) or fields
  end
  return signature
end

---@param name string
---@return oa.binary.Signature
function signatures.ofOp(name)
  local op = reference.op(name)
  local result, last = natives.resultOf(name, op.help), op.arguments[#op.arguments]
  local hasOptions = last and (last.name == "options" or last.name == "config")
  if hasOptions then last.type = natives.optionsOf(name) end
  local named = last and last.optional and not hasOptions
  local results = { result ~= "" and { type = result } or nil }
  return withOptions { summary = op.help, parameters = op.arguments, results = results, named = named }
end

---Of a C function that is no op.
---@param declaration string[] its type and its words
---@return oa.binary.Signature
function signatures.ofNative(declaration)
  local signature = comments.signatureOf(declaration[1])
  signature.summary = table.concat(declaration, " ", 2)
  return withOptions(signature)
end

---Of a Lua function: from its comment, or without one from the names of its parameters.
---@param fn function
---@param schema? table<string, oa.options.Rule> by default, that of a method
---@param isMethod? boolean
---@return oa.binary.Signature
function signatures.ofFunction(fn, schema, isMethod)
  fn = exact.originals[fn] or fn
  local comment = comments.of(fn) or { summary = "", parameters = {}, results = {} }
  local info, parameters = debug.getinfo(fn, "u"), {}
  for position = (isMethod or debug.getlocal(fn, 1) == "self") and 2 or 1, info.nparams do
    local word = debug.getlocal(fn, position):gsub("^given$", "options")
    parameters[#parameters + 1] = { name = word, type = "any", optional = word == "options" }
  end
  -- The library's functions describe a `...` that they use; any other is there to be refused.
  local takesMore = info.isvararg and not exact.isBuiltIn(fn)
  parameters[#parameters + 1] = takesMore and { name = "...", type = "any" } or nil
  return withOptions({
    summary = comment.summary,
    parameters = #comment.parameters >= #parameters and comment.parameters or parameters,
    results = comment.results,
    generics = comment.generics,
  }, schema or signatures.schemaOf(signatures.methodName(fn)))
end

---Of a method, from its comment alone.
---@param comment oa.binary.Comment
---@return oa.binary.Signature
function signatures.ofMethod(comment)
  return withOptions(comment, signatures.schemaOf(comment.owner.name .. ":" .. comment.name))
end

---A method's name with the class that declares it, as in `oa.nn.Module:to`.
---@param fn function
---@return string?
function signatures.methodName(fn)
  local comment = comments.of(fn) --[[@as oa.binary.Comment?]]
  return comment and comment.owner and comment.owner.name .. ":" .. comment.name
end

---Whether a Lua function's first parameter is the receiver of a call with a colon.
---@param fn function
---@return boolean
function signatures.isMethod(fn)
  local first = debug.getlocal(exact.originals[fn] or fn, 1)
  return first == "self" or first == "_"
end

return signatures
