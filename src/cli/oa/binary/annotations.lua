-- Writes the whole library as one LuaCATS definition file, for lua-language-server.

local catalogue = require "oa.binary.reference.catalogue"
local comments = require "oa.binary.reference.comments"
local signatures = require "oa.binary.reference.signatures"

local HEADER = "---@meta oa\n-- Written by `oa-lua --annotations`."
local TEMPLATES = {
  root = "---@class NAME\nlocal NAME = {}",
  table = "---@class NAME\nNAME = {}",
  constant = "---@type TYPE\nNAME = nil",
  class = "---@class NAME.Class: NAME\nCONSTRUCTOR\nNAME = {}", -- with its instances' methods, for a subclass to call
}

---@param name string
---@return string
local function identifier(name)
  return (name == "..." or load("local " .. name .. " = 0")) and name or name .. "_"
end

---The summary and the options with their defaults, as lines of a comment.
---@param signature oa.binary.Signature
---@return string
local function describe(signature)
  local paragraphs = { signature.summary ~= "" and signature.summary or nil }
  local options = signatures.list(signature.options or {})
  paragraphs[#paragraphs + 1] = options ~= "" and "Options: `" .. options .. "`" or nil
  return #paragraphs > 0 and "---" .. table.concat(paragraphs, "\n\n"):gsub("\n", "\n---") .. "\n" or ""
end

---The type of a parameter. In the place of an op's optional one may stand a table that names it and the later ones.
---@param signature oa.binary.Signature
---@param position integer
---@return string
local function typeAt(signature, position)
  local parameter, fields = signature.parameters[position], {}
  if not (signature.named and parameter.optional) or parameter.type == "any" then return parameter.type end
  for _, later in ipairs { table.unpack(signature.parameters, position) } do
    fields[#fields + 1] = ("%s?: %s"):format(later.name, later.type)
  end
  return ("%s|{%s}"):format(parameter.type, table.concat(fields, ", "))
end

---@param head string such as `oa.add`
---@param signature oa.binary.Signature
---@param first? integer the first parameter to declare
---@return string
local function declareFunction(head, signature, first)
  local lines, parameters = { signature.generics and "---@generic " .. signature.generics }, {}
  for position = first or 1, #signature.parameters do
    local parameter, declared = signature.parameters[position], typeAt(signature, position)
    parameters[#parameters + 1] = identifier(parameter.name)
    local words = parameter.default ~= nil and ("%s by default"):format(parameter.default) or parameter.text or ""
    local line = ("---@param %s%s %s"):format(parameters[#parameters], parameter.optional and "?" or "", declared)
    lines[#lines + 1] = words ~= "" and line .. " # " .. words or line
  end
  for _, result in ipairs(signature.results) do
    local line = "---@return " .. (result.type == "..." and "any ..." or result.type)
    lines[#lines + 1] = (result.text or "") ~= "" and line .. " # " .. result.text or line
  end
  lines[#lines + 1] = ("function %s(%s) end"):format(head, table.concat(parameters, ", "))
  return describe(signature) .. table.concat(lines, "\n")
end

---@param parameters oa.binary.Parameter[]
---@param results {type: string}[]
---@return string
local function overload(parameters, results)
  local inputs, outputs = {}, {}
  local function concrete(typed) return typed.type:match("^%u$") and "any" or typed.type end
  for position, parameter in ipairs(parameters) do
    local parameterType = concrete(parameter):gsub("^fun%(.*", "(%0)")
    inputs[position] = ("%s%s: %s"):format(identifier(parameter.name), parameter.optional and "?" or "", parameterType)
  end
  for position, result in ipairs(results) do
    outputs[position] = concrete(result)
  end
  outputs[1] = outputs[1] or "any"
  return ("---@overload fun(%s): %s"):format(table.concat(inputs, ", "), table.concat(outputs, ", "))
end

---@param entry oa.binary.Entry
---@return string
local function declareEntry(entry)
  if entry.kind == "function" then return declareFunction(entry.name, entry.signature) end
  local template = TEMPLATES[entry == catalogue.root and "root" or entry.kind]
  return describe(entry.signature) .. template:gsub("%u%u+", {
    NAME = entry.name,
    TYPE = type(entry.value),
    CONSTRUCTOR = overload(entry.signature.parameters, { { type = entry.name } }),
  })
end

---@param name string
---@param entry? oa.binary.Entry if it is a class of modules
---@return string
local function declareType(name, entry)
  local comment, lines = comments.types[name], {}
  for _, line in ipairs(comment.lines) do
    local isLoose = line:match("^%-%-%-@field %[string%] function") or entry and line:match("^%-%-%-@overload")
    lines[#lines + 1] = not (comments.isHiddenField(line) or isLoose) and line or nil
  end
  if not table.concat(lines):find("@class", 1, true) then return table.concat(lines, "\n") end
  if entry then
    lines[#lines + 1] = name == "oa.nn.Module" and "---@field [string] any whatever its author stores" or nil
    lines[#lines + 1] = overload(entry.forward.parameters, entry.forward.results)
  end
  local variable = name:match("[%w_]+$")
  local parts = { table.concat(lines, "\n") .. ("\nlocal %s = {}"):format(variable) }
  for _, method in ipairs(comment.methods) do
    parts[#parts + 1] = declareFunction(variable .. ":" .. method.name, signatures.ofMethod(method))
  end
  for _, method in ipairs(name == "oa.Matrix" and catalogue.matrixMethods or {}) do
    local head = variable .. ":" .. method.name:match("[%w_]+$")
    parts[#parts + 1] = declareFunction(head, method.signature, method.name:match("^m:") and 1 or 2)
  end
  return "do\n" .. table.concat(parts, "\n\n") .. "\nend"
end

---@return string
return function()
  local parts, classes, declared = { HEADER }, {}, {}
  for _, entry in ipairs(catalogue.entries) do
    if entry.name:match("^oa") then parts[#parts + 1] = declareEntry(entry) end
    classes[entry.name], declared[entry.name] = entry.kind == "class" and entry or nil, entry.kind == "table"
  end
  -- Only the types that something public mentions, and those that they mention in turn.
  for _, part in ipairs(parts) do
    for line in part:gmatch("%-%-%-[@|][^\n#]*") do
      for name in line:gmatch("oa[%w_.]*[%w_]") do
        if not declared[name] and comments.types[name] then
          declared[name], parts[#parts + 1] = true, declareType(name, classes[name])
        end
      end
    end
  end
  return table.concat(parts, "\n\n") .. "\n\nreturn oa\n"
end
