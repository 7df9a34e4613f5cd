-- Builds a random program from a seed, by trying each statement on the CPU, and runs it.
local oa = require "oa"
local statements = require "spec.properties.statements"

local oneOf, list, random = statements.oneOf, statements.list, math.random

local program = {}

local CALLS = 4
local SIZES = { 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 70, 0 }
local MOST_ELEMENTS, LARGEST_VALUE = 6000, 64

local function joined(...)
  local all = {}
  for _, part in ipairs { ... } do table.move(part, 1, #part, #all + 1, all) end
  return all
end

local WHOLE, REAL = "(oa.rand %s * 6 - 2):floor()", "(oa.rand %s * 4 - 2)"

---Devices agree exactly on "whole" programs and closely on "smooth" ones. On "any", they need not, and "wide"
---ones run on the CPU alone.
local KINDS = {
  whole = { data = WHOLE, dtypes = { "f32", "f32", "f16", "bf16", "i32", "u8" }, statements.abrupt },
  smooth = { data = REAL, dtypes = { "f32" }, statements.smooth },
  any = { data = REAL, dtypes = { "f32", "f32", "f16", "bf16", "i32" }, statements.abrupt, statements.smooth },
  wide = { data = REAL, dtypes = { "f64", "f64", "i64" }, statements.abrupt, statements.smooth },
}

local function evaluate(code, variables) return assert(load(code, "=program", "t", variables))() end

local function isModest(m)
  local size = m:size()
  return size == 0 or size <= MOST_ELEMENTS and #m:shape() <= 5 and m:cast("f32"):abs():max():scalar() <= LARGEST_VALUE
end

local Builder = {}
Builder.__index = Builder

function Builder:variable(name)
  local m = self.values[name]
  return { name = name, shape = m:shape(), dtype = m:dtype() }
end

---Adds `name = code` to the lines, if it works.
function Builder:define(lines, name, code)
  local ok, m = pcall(evaluate, "return " .. code, self.values)
  if not ok or not oa.isMatrix(m) or not isModest(m) then return false end
  self.values[name] = m
  lines[#lines + 1] = ("%s = %s"):format(name, code)
  return true
end

---Adds code that gives no value to the lines, if it works.
function Builder:perform(lines, code)
  if pcall(evaluate, code, self.values) then lines[#lines + 1] = "do " .. code .. " end" end
end

---A view, at an offset that depends on `call`, into new data.
function Builder:addInput(lines, name, sizes)
  local dtype = oneOf(self.kind.dtypes)
  repeat
    local shape = { 2 }
    for position = 2, random(2, 4) do shape[position] = oneOf(sizes) end
  until self:define(lines, name, ("%s:cast '%s'[call %% 2]"):format(self.kind.data:format(list(shape)), dtype))
  for _ = 1, random(0, 2) do self:define(lines, name, oneOf(statements.views)(self:variable(name))) end
  self.names[#self.names + 1] = name
end

---An input with the layout of the one that `recipe` makes, `a`.
function Builder:addTwin(lines, name, recipe)
  for _, line in ipairs(recipe) do
    self:define(lines, name, (line:match "= (.*)":gsub("^a:", name .. ":")))
  end
  self.names[#self.names + 1] = name
end

function Builder:addStatement(lines, makers)
  local names = self.names
  local function pick() return self:variable(names[math.max(random(#names), random(#names))]) end
  local choice = random(16)
  if choice > 3 then
    local name = "v" .. #lines + 1
    local code = choice == 4 and oneOf { "w:grad()", "u:grad()" } or oneOf(makers)(pick(), pick)
    if self:define(lines, name, code) then names[#names + 1] = name end
    return
  end
  self:perform(lines, oneOf(statements.effects)(self:variable(oneOf(names)), pick))
end

---A program has `state`, which is made once, `arguments`, which are made for each call, and `step`: all Lua code.
function program.build(seed, kindName)
  math.randomseed(seed)
  oa.setRngSeed(seed)
  local kind = KINDS[kindName]
  local builder = setmetatable({ kind = kind, names = {}, values = { oa = oa, call = 0 } }, Builder)
  local sizes = { oneOf(SIZES), oneOf(SIZES), oneOf(SIZES) } -- few, so that shapes often match
  local state, arguments, body = {}, {}, {}
  builder:addInput(arguments, "a", sizes)
  local sharing = random(3) == 1
  if not sharing then
    builder:addInput(arguments, "b", sizes)
    builder:addInput(state, "s", sizes)
  else -- Later calls have the same layouts, but one matrix under two names.
    local recipe = joined(arguments)
    builder:addTwin(arguments, "b", recipe)
    builder:addTwin(state, "s", recipe)
    arguments[#arguments + 1] = "b = call == 3 and a or call == 4 and s or b"
  end
  for _, name in ipairs { "w", "u" } do builder:addInput(state, name, sizes) end
  for _, name in ipairs { "w", "u" } do builder:define(state, name, name .. ":detach():requiresGrad(true)") end
  local makers = joined(statements.views, statements.linear, kind[1], kind[2] or kind[1])
  local length = random(4, 20)
  while #body < length do builder:addStatement(body, makers) end
  if sharing and random(2) == 1 then builder:perform(body, statements.hazard()) end
  local results = { builder.names[#builder.names], oneOf(builder.names), oneOf(builder.names) }
  local step = ("function step(a, b)\n  %s\n  return %s\nend"):format(
    table.concat(body, "\n  "):gsub("v%d+ = ", "local %0"), table.concat(results, ", "))
  return { seed = seed, state = table.concat(state, "\n"), arguments = table.concat(arguments, "\n"), step = step }
end

function program.show(built)
  return ("-- once, with call = 0\noa.setRngSeed(%d)\n%s\n-- before each call\n%s\n%s"):format(
    built.seed, built.state, built.arguments, built.step)
end

local function snapshot(name, m)
  if not m then return { name = name, layout = "nil", elements = {} } end
  local elements = {}
  m:read(elements)
  return { name = name, layout = m:dtype() .. list(m:shape()), elements = elements }
end

---The results of a call, or none if it refuses to use a saved value that was overwritten.
local function resultsOf(step, ...)
  local outcome = { pcall(step, ...) }
  assert(outcome[1] or outcome[2]:find "overwritten", outcome[2])
  return outcome[1] and { table.unpack(outcome, 2) } or {}
end

---Calls `wrap(step)` several times on the current device, and lists all that can be seen of it. Results are read again
---at the end, as a later call must leave them alone.
function program.run(built, wrap)
  oa.setRngSeed(built.seed)
  local variables, seen, results = { oa = oa, call = 0 }, {}, {}
  evaluate(built.state .. "\n" .. built.step, variables)
  local step = wrap(variables.step)
  for call = 1, CALLS do
    variables.call = call
    evaluate(built.arguments, variables)
    local given = resultsOf(step, variables.a, variables.b)
    for position = 1, 3 do
      results[#results + 1] = given[position]
      seen[#seen + 1] = snapshot(("result %d of call %d"):format(position, call), given[position])
    end
    for _, name in ipairs { "a", "b", "s", "w", "u", "w:grad()", "u:grad()" } do
      seen[#seen + 1] = snapshot(("%s after call %d"):format(name, call), evaluate("return " .. name, variables))
    end
  end
  for position, result in ipairs(results) do seen[#seen + 1] = snapshot(("kept result %d"):format(position), result) end
  return seen
end

return program
