-- Reads the LuaCATS comments of the built-in library.

local comments = {}

---@class oa.binary.Parameter
---@field name string
---@field type string
---@field optional? boolean
---@field default? any
---@field text? string

---@class oa.binary.Signature
---@field summary string Markdown; may be empty
---@field parameters oa.binary.Parameter[]
---@field results {type: string, text?: string}[]
---@field generics? string
---@field options? oa.binary.Parameter[] what the last parameter may hold
---@field named? boolean whether it has optional parameters that also go by name, as an op does

---@class oa.binary.Comment: oa.binary.Signature
---@field lines string[] as written
---@field hidden? boolean private, protected or for one file
---@field name? string of the class or alias that it declares, or of the method
---@field parent? string of that class
---@field owner? oa.binary.Comment the class of a method
---@field fields oa.binary.Parameter[] the public ones
---@field methods oa.binary.Comment[]

---The declarations of classes and aliases, by name.
---@type table<string, oa.binary.Comment>
comments.types = {}

---The words above a class, and above a field in the constructor of its table, as `oa.optim.SGD` is, by name.
---@type table<string, string>
comments.summaries = {}

---Whether the line of a `@field` is for the library alone. No scope of LuaCATS spans several files, so words do that.
---@param line string
---@return boolean
function comments.isHiddenField(line)
  local scope = line:match("^%-%-%-@field (%l+) ")
  return scope == "private" or scope == "protected" or scope == "package"
    or line:match("^%-%-%-@field .* private to the library") ~= nil
end

---Splits a type such as `fun(a: x): y` or `{a: x}` from the words after it.
---@param text string
---@return string type
---@return string rest
local function splitType(text)
  local masked = text
  for _, brackets in ipairs { "%b()", "%b{}", "%b<>" } do
    masked = masked:gsub(brackets, function(inner) return ("_"):rep(#inner) end)
  end
  local length = #masked:gsub("([:,|]) ", "%1_"):match("^%S*")
  return text:sub(1, length), text:sub(length + 2)
end

---Splits at the commas outside brackets.
---@param list string
---@return fun(): string?
local function itemsOf(list)
  local function hide(inner) return (inner:gsub(",", "\1")) end
  local items = list:gsub("%b()", hide):gsub("%b{}", hide):gsub("%b<>", hide):gmatch("[^,]+")
  return function()
    local item = items()
    return item and item:gsub("\1", ","):match("^%s*(.-)%s*$")
  end
end

---@param functionType string such as `fun(x: integer, y?: string): boolean`
---@return oa.binary.Signature
function comments.signatureOf(functionType)
  local signature = { summary = "", parameters = {}, results = {} }
  local parameters, results = functionType:match("^fun(%b()):?(.*)")
  for item in itemsOf(parameters:sub(2, -2)) do
    local name, mark, itemType = item:match("^([%w_.]+)(%??):?%s*(.*)")
    table.insert(signature.parameters, { name = name, optional = mark == "?", type = itemType:match(".+") or "any" })
  end
  for item in itemsOf(results) do
    table.insert(signature.results, { type = item })
  end
  return signature
end

---The public fields of a type such as `{bias?: boolean}`, or of a class and then of those that it extends.
---@param typeName? string
---@return oa.binary.Parameter[]
function comments.fieldsOf(typeName)
  local class, inline = comments.types[typeName], typeName and typeName:match("^{(.*)}$")
  if not class then return comments.signatureOf("fun(" .. (inline or "") .. ")").parameters end
  local inherited = comments.fieldsOf(class.parent)
  return table.move(inherited, 1, #inherited, #class.fields + 1, { table.unpack(class.fields) })
end

---@param text string such as `width? integer of each row`
---@return oa.binary.Parameter? parameter nil for a field without a name
local function readParameter(text)
  local name, mark, rest = text:match("^([%w_.]+)(%??)%s+(.*)")
  if not name then return nil end
  local parameterType, words = splitType(rest)
  name = name == "given" and "options" or name -- which inside the library is the name of a module
  return { name = name, optional = mark == "?", type = parameterType, text = words }
end

local TAGS = {}

function TAGS.param(comment, text) comment.parameters[#comment.parameters + 1] = readParameter(text) end
function TAGS.field(comment, text) comment.fields[#comment.fields + 1] = readParameter(text) end

TAGS["return"] = function(comment, text)
  local resultType, words = splitType(text)
  table.insert(comment.results, { type = resultType, text = words })
end

function TAGS.class(comment, text)
  comment.name, comment.parent = text:match("^[%w_.]+"), text:match(":%s*([%w_.]+)")
  comments.types[comment.name] = comment
end

function TAGS.alias(comment, text) TAGS.class(comment, text:match("^%S+")) end
function TAGS.generic(comment, text) comment.generics = text end
function TAGS.private(comment) comment.hidden = true end
TAGS.protected, TAGS.package = TAGS.private, TAGS.private

---@param lines string[]
---@return oa.binary.Comment
local function parse(lines)
  local comment, prose = { lines = lines, parameters = {}, results = {}, methods = {}, fields = {} }, {}
  for _, line in ipairs(lines) do
    local tag, text = line:match("^%-%-%-@(%a+)%s*(.*)")
    if TAGS[tag] and not comments.isHiddenField(line) then TAGS[tag](comment, text) end
    prose[#prose + 1] = not line:match("^%-%-%-[@|]") and line:sub(4) or nil
  end
  comment.summary = table.concat(prose, "\n")
  return comment
end

---The comments of a file by the number of the line below them. A method has one even if nothing is written.
---@param source string
---@return table<integer, oa.binary.Comment>
local function read(source)
  local found, classes, lines, number, lastClass = {}, {}, {}, 0, nil
  for indent, line in (source .. "\n"):gmatch("( *)(.-)\n") do
    number = number + 1
    local variable, method = line:match("^function ([%w_]+):([%w_]+)%(")
    if line:match("^%-%-%-") then
      lines[#lines + 1] = line
    elseif #lines > 0 or method then
      local comment = parse(lines)
      found[number], lines = comment, {}
      local field = lastClass and indent ~= "" and line:match("^([%w_]+) = ")
      if comment.name then
        classes[line:match("^local ([%w_]+)") or ""], lastClass = comment, comment.name
        comments.summaries[comment.name] = comment.summary
      elseif field then
        comments.summaries[lastClass .. "." .. field] = comment.summary
      end
      if classes[variable] then
        comment.name, comment.owner = method, classes[variable]
        if not comment.hidden and not method:match("^__") then table.insert(comment.owner.methods, comment) end
      end
    end
  end
  return found
end

local files = {}
for chunkName, source in pairs(require("oa.native.reference").sources()) do
  files[chunkName] = read(source)
end

---The comment above a function of the library. One that a factory returns has the factory's `@return fun(...)`.
---@param fn function
---@return oa.binary.Signature|oa.binary.Comment|nil
function comments.of(fn)
  local info = debug.getinfo(require("oa.nn.exact").originals[fn] or fn, "S")
  local file = files[info.source] or {}
  if file[info.linedefined] then return file[info.linedefined] end
  for line = info.linedefined, 1, -1 do
    if file[line] then
      local made = file[line].results[1]
      return made and made.type:match("^fun%(") and comments.signatureOf(made.type) or nil
    end
  end
  return nil
end

return comments
