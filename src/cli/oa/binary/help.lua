-- The text that the REPL's `help` prints.

local oa = require "oa"
local catalogue = require "oa.binary.reference.catalogue"
local comments = require "oa.binary.reference.comments"
local hints = require "oa.binary.hints"
local matrixMethods = require("oa.native").methods
local names = require "oa.binary.names"
local signatures = require "oa.binary.reference.signatures"
local terminal = require "oa.binary.terminal"

local INTRODUCTION = [[
help(oa.conv2d)   describes an op, a function, a module or an optimizer
help(oa.nn)       lists a table of the library
help(model)       lists the methods of a matrix, a model or an optimizer
help "pool"       searches the names, their summaries and their options
help "cli.Flag"   describes a type that a signature names

Tab completes names, Ctrl-R searches the history, Ctrl-C stops a computation and Ctrl-D leaves.]]

---@param text string
---@return string
local function bold(text) return terminal.styled("stdout", "bold", text) end

---Markdown as plain paragraphs and lists that fit the terminal.
---@param markdown string
---@return string
local function prose(markdown)
  local joined = markdown:gsub("`", ""):gsub("%f[\n]\n *([^\n-])", " %1")
  return (joined:gsub("[^\n]+", function(line) return terminal.wrap(line, line:match("^%- ") and "  " or "") end))
end

---@param name string
---@param signature oa.binary.Signature
---@return string
local function callOf(name, signature) return ("%s(%s)"):format(name, signatures.list(signature.parameters)) end

---Names in one column, and their types and words in a second.
---@param rows {[1]: string, [2]: {type: string, text?: string}}[]
---@return string
local function tabulate(rows)
  local lines, widest = {}, 0
  for _, row in ipairs(rows) do
    widest = math.max(widest, #row[1])
  end
  local indent = (" "):rep(widest + 4)
  for position, row in ipairs(rows) do
    local name, typed = row[1], row[2]
    local text = typed.type .. ((typed.text or "") ~= "" and ": " .. typed.text:gsub("`", "") or "")
    lines[position] = terminal.wrap("  " .. name .. indent:sub(#name + 3) .. text, indent)
  end
  return table.concat(lines, "\n")
end

---@param title string
---@param fields? oa.binary.Parameter[]
---@return string
local function fieldsUnder(title, fields)
  local rows = {}
  for position, field in ipairs(fields or {}) do
    rows[position] = { signatures.label(field), field }
  end
  return #rows > 0 and bold(title) .. "\n" .. tabulate(rows) or ""
end

---@param name string
---@param signature oa.binary.Signature
---@return string[] paragraphs
local function describeCall(name, signature)
  local rows = {}
  for position, parameter in ipairs(signature.parameters) do
    rows[position] = { parameter.name, parameter }
  end
  local last = signature.parameters[#rows]
  if signature.options and signature.options[1] and last.type ~= "any" then -- which are listed below
    rows[#rows][2] = { type = "table", text = last.text }
  end
  for _, result in ipairs(signature.results) do
    rows[#rows + 1] = { "returns", result }
  end
  local head = bold(terminal.wrap(callOf(name, signature), "    "))
  return { head, prose(signature.summary), tabulate(rows), fieldsUnder("Options", signature.options) }
end

---A call that gives the op's last argument by name.
---@param name string
---@param signature oa.binary.Signature
---@return string
local function byName(name, signature)
  local words = {}
  for _, parameter in ipairs(signature.parameters) do
    words[#words + 1] = not parameter.optional and parameter.name or nil
  end
  table.insert(words, ("{ %s = ... }"):format(signature.parameters[#signature.parameters].name))
  return ("Arguments also go by name, in a table at the end: %s(%s)."):format(name, table.concat(words, ", "))
end

---@param head string
---@param summary string
---@return string
local function listItem(head, summary)
  local sentence = summary:gsub("[`\n]", { ["`"] = "", ["\n"] = " " }):gsub("([^.])%. .*", "%1.")
  return terminal.wrap(("  %-34s %s"):format(head, sentence), (" "):rep(37))
end

---@return string[] paragraphs
local function describeMatrix() return { bold("Methods of a matrix"), terminal.columns(names.of(matrixMethods)) } end

---A class or an alias that only comments declare.
---@param comment oa.binary.Comment
---@return string[] paragraphs
local function describeType(comment)
  if comment.name == "oa.Matrix" then return describeMatrix() end
  local choices, methods = {}, {}
  for _, line in ipairs(comment.lines) do
    local choice = line:match("^%-%-%-| (.*)") or line:match("^%-%-%-@alias %S+ (.+)")
    choices[#choices + 1] = choice and "  " .. choice:gsub(" # ", ": ")
  end
  for position, method in ipairs(comment.methods) do
    methods[position] = listItem(callOf(method.name, method), method.summary)
  end
  return {
    bold(comment.name),
    prose(comment.summary),
    table.concat(choices, "\n"),
    fieldsUnder("Fields", comments.fieldsOf(comment.name)),
    methods[1] and bold("Methods") .. "\n" .. table.concat(methods, "\n") or "",
  }
end

---@param paragraphs string[]
---@param more string[]
---@return string[] paragraphs
local function append(paragraphs, more) return table.move(more, 1, #more, #paragraphs + 1, paragraphs) end

---@param entry oa.binary.Entry
---@return string[] paragraphs
local function describeEntry(entry)
  local members = {}
  for position, member in ipairs(entry.members or {}) do
    members[position] = entry.kind == "table" and member.name:match("[%w_]+$") or member.name
  end
  if entry.kind == "table" then
    return { bold(entry.name), prose(entry.signature.summary), terminal.columns(members) }
  end
  local paragraphs = describeCall(entry.name, entry.signature)
  table.insert(paragraphs, entry.signature.named and prose(byName(entry.name, entry.signature)) or "")
  if entry.forward then
    append(paragraphs, describeCall("Called as module", entry.forward))
    table.insert(paragraphs, fieldsUnder("Fields", comments.fieldsOf(entry.name)))
  elseif comments.types[entry.name] then -- a constructor with the name of its type, which a search cannot reach
    return append(paragraphs, describeType(comments.types[entry.name]))
  end
  for _, list in ipairs { entry.signature.parameters, entry.signature.results } do
    for _, typed in ipairs(list) do
      local declared = typed.name ~= "options" and typed.name ~= "config" and comments.types[typed.type]
      members[#members + 1] = declared and declared.name ~= "oa.Matrix" and ('help "%s"'):format(declared.name) or nil
    end
  end
  table.insert(paragraphs, members[1] and prose("See also " .. table.concat(members, ", ") .. ".") or "")
  return paragraphs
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
    if isListed and (signatures.isMethod(method) or not getmetatable(object)) then
      local signature = signatures.ofFunction(method, nil, true)
      lines[#lines + 1] = listItem(callOf(name, signature), signature.summary)
    end
  end
  table.insert(paragraphs, #lines > 1 and table.concat(lines, "\n") or "A table without methods.")
  return paragraphs
end

---Whether a call has an option of that name, or an argument that may go by it.
---@param signature oa.binary.Signature
---@param word string
---@return boolean
local function takesByName(signature, word)
  for _, option in ipairs(signature.options or signature.named and signature.parameters or {}) do
    if option.name:lower() == word:lower() then return true end
  end
  return false
end

---@param word string
---@return string[] paragraphs
local function search(word)
  local lines, keys = {}, {}
  for _, entry in ipairs(catalogue.entries) do
    if entry.name == word or entry.name == "oa." .. word then return describeEntry(entry) end
    keys[#keys + 1] = entry.name:match("[%w_]+$")
    if (entry.name .. " " .. entry.signature.summary):lower():find(word:lower(), 1, true)
      or takesByName(entry.signature, word) then
      lines[#lines + 1] = listItem(entry.name, entry.signature.summary)
    end
  end
  local declared = word:find(".", 1, true) and (comments.types[word] or comments.types["oa." .. word])
  if declared then return describeType(declared) end
  if #lines > 0 then return { table.concat(lines, "\n") } end
  local meant = hints.likely(word, keys)
  return { ("Nothing mentions %q"):format(word) .. (meant and ("; did you mean %q?"):format(meant) or ".") }
end

---@param value any
---@return string[] paragraphs
local function describe(value)
  if type(value) == "string" then return search(value) end
  if oa.isMatrix(value) then
    return describeMatrix()
  elseif type(value) == "table" then
    return catalogue.byValue[value] and describeEntry(catalogue.byValue[value]) or describeObject(value)
  elseif type(value) ~= "function" then
    return { ("There is no help on %s; help() shows what there is."):format(value) }
  elseif catalogue.byValue[value] then
    return describeEntry(catalogue.byValue[value])
  end
  return describeCall(signatures.methodName(value) or "function", signatures.ofFunction(value))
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
