-- The text that the REPL's `help` prints.

local oa = require "oa"
local catalogue = require "oa.binary.reference.catalogue"
local comments = require "oa.binary.reference.comments"
local hints = require "oa.binary.hints"
local names = require "oa.binary.names"
local terminal = require "oa.binary.terminal"

local INTRODUCTION = [[
help(oa.conv2d)   describes an op, a function, a module or an optimizer
help(oa.nn)       lists a table of the library
help(model)       lists the methods of a matrix, a model or an optimizer
help "pool"       searches the names and their summaries

Tab completes names, Ctrl-R searches the history, Ctrl-C stops a computation and Ctrl-D leaves.]]

---@param text string
---@return string
local function bold(text) return terminal.styled("stdout", "bold", text) end

---Markdown as plain paragraphs and lists that fit the terminal.
---@param markdown string
---@return string
local function prose(markdown)
  local joined = markdown:gsub("`", ""):gsub("%*%*(%a[%a ]*)%*%*", "%1"):gsub("%f[\n]\n *([^\n-])", " %1")
  return (joined:gsub("[^\n]+", function(line) return terminal.wrap(line, line:match("^%- ") and "  " or "") end))
end

---@param name string
---@param signature oa.binary.Signature
---@return string
local function callOf(name, signature)
  local parts = {}
  for position, parameter in ipairs(signature.parameters) do
    local default = parameter.default
    local shown = type(default) == "string" and ("%q"):format(default) or type(default) == "number"
      and ("%g"):format(default) or tostring(default)
    parts[position] = parameter.name .. (default ~= nil and " = " .. shown or parameter.optional and "?" or "")
  end
  return ("%s(%s)"):format(name, table.concat(parts, ", "))
end

---A type, with a class of options or settings spelled out as its fields.
---@param name string
---@return string
local function spelledOut(name)
  local class = (name:match("Options$") or name:match("Config$")) and comments.types[name]
  if not class then return name end
  local fields = "{" .. table.concat(class.fields, ", ") .. "}"
  return class.parent and fields .. " and " .. spelledOut(class.parent) or fields
end

---One line for each parameter and result.
---@param signature oa.binary.Signature
---@return string
local function typesOf(signature)
  local lines, widest = {}, #"returns"
  for _, parameter in ipairs(signature.parameters) do
    widest = math.max(widest, #parameter.name)
  end
  local function addLine(name, typed)
    local text = spelledOut(typed.type) .. ((typed.text or "") ~= "" and ": " .. typed.text:gsub("`", "") or "")
    local indent = (" "):rep(widest + 4)
    lines[#lines + 1] = terminal.wrap("  " .. name .. indent:sub(#name + 3) .. text, indent)
  end
  for _, parameter in ipairs(signature.parameters) do
    addLine(parameter.name, parameter)
  end
  for _, result in ipairs(signature.results) do
    addLine("returns", result)
  end
  return table.concat(lines, "\n")
end

---@param name string
---@param signature oa.binary.Signature
---@return string[] paragraphs
local function describeCall(name, signature)
  return { bold(terminal.wrap(callOf(name, signature), "    ")), prose(signature.summary), typesOf(signature) }
end

---@param entry oa.binary.Entry
---@return string[] paragraphs
local function describeEntry(entry)
  local members = {}
  for position, member in ipairs(entry.members or {}) do
    members[position] = entry.kind == "table" and member.name:match("[%w_]+$") or member.name
  end
  if entry.kind == "table" then
    return { bold(entry.name), entry.passage and prose(entry.passage.text) or "", terminal.columns(members) }
  end
  local paragraphs = describeCall(entry.name, entry.signature)
  if entry.forward then
    table.insert(paragraphs, callOf("Called as module", entry.forward) .. "\n" .. typesOf(entry.forward))
  end
  if entry.passage then
    table.insert(paragraphs, bold(("From %s, %s"):format(entry.passage.page, entry.passage.title)))
    table.insert(paragraphs, prose(entry.passage.introduction))
    table.insert(paragraphs, prose(entry.passage.text))
  end
  table.insert(paragraphs, members[1] and prose("See also " .. table.concat(members, ", ") .. ".") or "")
  return paragraphs
end

---@param head string
---@param summary string
---@return string
local function listItem(head, summary)
  local sentence = summary:gsub("[`\n]", { ["`"] = "", ["\n"] = " " }):gsub("%. %u.*", ".")
  return terminal.wrap(("  %-34s %s"):format(head, sentence), (" "):rep(37))
end

---@param object table
---@return string[] paragraphs
local function describeObject(object)
  local class
  for _, ancestor in ipairs(names.lineage(object)) do
    class = class or catalogue.byValue[ancestor]
  end
  local paragraphs, lines = class and describeEntry(class) or {}, { bold("Methods") }
  for _, name in ipairs(names.of(object)) do
    local method = names.get(object, name)
    local isListed = type(method) == "function" and name ~= "init" and not (comments.of(method) or {}).hidden
    if isListed and (catalogue.isMethod(method) or not getmetatable(object)) then
      local signature = catalogue.signatureOf(method, true)
      lines[#lines + 1] = listItem(callOf(name, signature), signature.summary)
    end
  end
  table.insert(paragraphs, #lines > 1 and table.concat(lines, "\n") or "A table without methods.")
  return paragraphs
end

---@param word string
---@return string[] paragraphs
local function search(word)
  local lines, keys = {}, {}
  for _, entry in ipairs(catalogue.entries) do
    if entry.name == word or entry.name == "oa." .. word then return describeEntry(entry) end
    keys[#keys + 1] = entry.name:match("[%w_]+$")
    if (entry.name .. " " .. entry.signature.summary):lower():find(word:lower(), 1, true) then
      lines[#lines + 1] = listItem(entry.name, entry.signature.summary)
    end
  end
  if #lines > 0 then return { table.concat(lines, "\n") } end
  local meant = hints.likely(word, keys)
  return { ("Nothing mentions %q"):format(word) .. (meant and ("; did you mean %q?"):format(meant) or ".") }
end

---@param value any
---@return string[] paragraphs
local function describe(value)
  if type(value) == "string" then return search(value) end
  if oa.isMatrix(value) then
    return { bold("Methods of a matrix"), terminal.columns(names.of(value)) }
  elseif type(value) == "table" then
    return catalogue.byValue[value] and describeEntry(catalogue.byValue[value]) or describeObject(value)
  elseif type(value) ~= "function" then
    return { ("There is no help on %s; help() shows what there is."):format(value) }
  elseif catalogue.byValue[value] then
    return describeEntry(catalogue.byValue[value])
  end
  local comment = comments.of(value) --[[@as oa.binary.Comment?]]
  local name = comment and comment.owner and comment.owner.name .. ":" .. comment.name or "function"
  return describeCall(name, catalogue.signatureOf(value))
end

---@param ... any one value, or none for an introduction
---@return string
return function(...)
  local paragraphs = {}
  for _, paragraph in ipairs(select("#", ...) == 0 and { INTRODUCTION } or describe((...))) do
    paragraphs[#paragraphs + 1] = paragraph ~= "" and paragraph or nil
  end
  return table.concat(paragraphs, "\n\n")
end
