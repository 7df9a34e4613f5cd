-- Compiles the entries of a REPL so that they share their top-level locals, as the lines of one file would.
--
-- An entry becomes a function. The earlier locals that it mentions are its upvalues, joined to the very variables, and
-- its last statement hands over a closure that mentions all its names, whose upvalues are the locals still in scope.

local CHUNK_NAME = "=stdin"

---@class oa.binary.Session
---@field variables table<string, fun(): any> each local, as the only upvalue of a function that returns it
local Session = { chunkName = CHUNK_NAME }
Session.__index = Session

---@return oa.binary.Session
function Session.new()
  return setmetatable({ variables = {} }, Session)
end

---@param problem string? a syntax error
---@return boolean
local function endsEarly(problem)
  return problem ~= nil and problem:match("<eof>$") ~= nil
end

---Reads an entry as an expression, or else as statements.
---@param entry string
---@return string? code a chunk, if it is either
---@return string? problem
---@return boolean? unfinished whether more lines could mend the problem
function Session.parse(entry)
  local expression, expressionProblem = load("return " .. entry, CHUNK_NAME, "t")
  if expression then return "return " .. entry end
  local statements, problem = load(entry, CHUNK_NAME, "t")
  if statements then return entry end
  if endsEarly(expressionProblem) and not endsEarly(problem) then problem = expressionProblem end
  return nil, problem, endsEarly(problem)
end

---Whether a line can only continue the statement above it, as `:sum()` or `+ 1` does.
---@param above string
---@param line string
---@return boolean
function Session.continues(above, line)
  local alone, problem = load(line, CHUNK_NAME, "t")
  if alone or endsEarly(problem) then return false end
  local joined, _, unfinished = Session.parse(above .. "\n" .. line)
  return joined ~= nil or unfinished == true
end

---Every word of the code that could name a variable, once. Those in strings and comments do no harm.
---@param code string
---@return string[]
local function namesIn(code)
  local names, seen = {}, { _ENV = true }
  for word in code:gmatch("[%a_][%w_]*") do
    if not seen[word] and load("local " .. word .. " = 0") then names[#names + 1] = word end
    seen[word] = true
  end
  return names
end

---@param fn function
---@return table<string, integer>
local function upvaluePositions(fn)
  local positions = {}
  for position = 1, debug.getinfo(fn, "u").nups do
    positions[debug.getupvalue(fn, position)] = position
  end
  return positions
end

---@param value any
---@return fun(): any
local function newVariable(value)
  return function() return value end
end

---Adopts the locals that an entry leaves in scope.
---@private
---@param probe fun(): table<string, any> returns them by name; a `<const>` may be among them without being an upvalue
function Session:adopt(probe)
  for name, value in pairs(probe()) do
    self.variables[name] = newVariable(value)
  end
  for name, position in pairs(upvaluePositions(probe)) do
    if name ~= "_ENV" then
      self.variables[name] = newVariable()
      debug.upvaluejoin(self.variables[name], 1, probe, position)
    end
  end
end

local ENTRY = "local %s = ... return function(...) %s\nend"
-- The empty _ENV keeps globals out of the probe.
local HANDOVER = "\n;local _ENV = {}; _handOver(function() return { %s } end)"

---@param code string a chunk from `parse`
---@return function? entry
---@return string? problem
function Session:compile(code)
  local known, fields = { "_handOver" }, {}
  for _, name in ipairs(namesIn(code)) do
    known[#known + 1] = self.variables[name] and name or nil
    fields[#fields + 1] = name .. " = " .. name
  end
  local handover = HANDOVER:format(table.concat(fields, ", "))
  local declares = code:find("local", 1, true) and load(code .. handover) -- nothing may follow a `return`
  local body = declares and code .. handover or code
  local maker, problem = load(ENTRY:format(table.concat(known, ", "), body), CHUNK_NAME)
  if not maker then return nil, problem end
  local entry = maker(function(probe) self:adopt(probe) end)
  for name, position in pairs(upvaluePositions(entry)) do
    if self.variables[name] then debug.upvaluejoin(entry, position, self.variables[name], 1) end
  end
  return entry
end

---What a name means at the prompt.
---@param name string
---@return any
function Session:lookUp(name)
  local variable = self.variables[name]
  if variable then return variable() end
  return require("oa.binary.names").get(_G, name)
end

return Session
