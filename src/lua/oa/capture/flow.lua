-- Follows values through a script's bytecode, to find the upvalues, globals and fields that it names. Nothing is run:
-- the instructions come from code.lua, and the values are those that the upvalues hold now. Private to the library.
--
-- Following a table lets a step guard the few fields that it reads, and not all that the table holds. For example:
--
--   local function apply(r, x) return r.model(x) end
--   local function fn(x) return apply(run, x) * run.settings.scale end
--
-- 1. `fn` loads the upvalues `apply` and `run`, so both are watched. The table `run` is now known to be in a register.
-- 2. One reader of such a register takes the field `settings`. That is watched and followed in turn, to `scale`.
-- 3. Another reader is a call of a script's function. `run` is followed into it as `r`, which leads to `run.model`.
-- 4. The model is called. That is a use which cannot be followed, so the model escapes: all that it holds is watched.
--
-- `run.losses` was never named, so a script may append to it between two replays.
--
-- The invariant: every instruction that may find a followed table in a register either names a field of it, hands it on
-- to where it is followed further, or lets it escape. Both sides of every branch are taken. In doubt a value escapes,
-- which can cost a recording but never gives a wrong result.

local codeOf = require "oa.capture.code"
local native = require "oa.native"

local flow = {}

---What one search knows of a function. A function that is written inside another has no closure yet, so it is read with
---the closure of the outer one.
---@class oa.capture.Frame
---@field closure function
---@field code oa.capture.Code
---@field upvalues? table<integer, integer> of an inner function, the closure's number for each that it shares
---@field passed table<any, table<integer, true>> for each value, the instructions and registers that it has reached

---Whether the instruction takes the register's value as a whole, and not just to name one of its fields.
---@param instruction oa.capture.Instruction
---@param register integer
---@return boolean
local function uses(instruction, register)
  local ranges = instruction.uses or {}
  for index = 1, #ranges, 2 do
    if register >= ranges[index] and register <= ranges[index + 1] then return true end
  end
  return instruction.source == register
end

---Calls `visit` for each instruction that may read the value which the register has at `start`. It walks every path
---from there, and ends a path where the register is overwritten.
---@param code oa.capture.Code
---@param start integer
---@param register integer
---@param passed table<integer, true> the pairs of an instruction and a register already seen, so that loops end
---@param visit fun(instruction: oa.capture.Instruction, at: integer)
local function eachReader(code, start, register, passed, visit)
  local waiting = { start }
  while #waiting > 0 do
    local at = table.remove(waiting)
    local instruction = not passed[at * 256 + register] and code[at]
    if instruction then
      passed[at * 256 + register] = true
      if instruction.holder == register or uses(instruction, register) then visit(instruction, at) end
      if (instruction.target ~= register or instruction.maybe) and register < (instruction.clears or math.huge) then
        waiting[#waiting + 1] = instruction.jump
        waiting[#waiting + 1] = not instruction.ends and at + 1 or nil
      end
    end
  end
end

---Whether two instructions name the same upvalue and key.
---@param a oa.capture.Instruction
---@param b oa.capture.Instruction
---@return boolean
local function namesSame(a, b) return a.upvalue == b.upvalue and a.key == b.key end

---Whether the load at `at` begins `place = place + constant`, and nothing else sees the sum. Such a counter cannot
---change what the function does. The pattern is a load, a count and a store to the same place, all through one register
---that no later instruction reads.
---@param code oa.capture.Code
---@param at integer
---@return integer? store the position of the store, if so
local function tallyFrom(code, at)
  local load, count = code[at], code[at + 1]
  if not (count.kind == "count" and count.source == load.target and count.target == load.target) then return nil end
  local last = code[at + 2].kind and at + 2 or at + 3 -- Lua 5.4 has an instruction for metamethods in between.
  local store, seen = code[last], code.shared[load.target]
  if not (store and store.kind == "store" and store.source == load.target and store.holder ~= load.target) then
    return nil
  end
  eachReader(code, last + 1, load.target, {}, function() seen = true end)
  -- For `stats.n = stats.n + 1`, the two instructions before may fetch `stats` into two registers, one for each side.
  local first, second = code[at - 2] or {}, code[at - 1] or {}
  local isSameHolder = store.holder == load.holder or first.kind == "load" and second.kind == "load" and first.upvalue
    and first.target == store.holder and second.target == load.holder and namesSame(first, second)
  return isSameHolder and namesSame(load, store) and not seen and last or nil
end

---@param frame oa.capture.Frame
---@param instruction oa.capture.Instruction whose place is in an upvalue
---@return integer? number among the closure's upvalues
local function upvalueNumber(frame, instruction)
  if frame.upvalues then return frame.upvalues[instruction.upvalue] end
  return instruction.upvalue
end

---Reads and watches the upvalue that an instruction names.
---@param search oa.capture.Search
---@param frame oa.capture.Frame
---@param instruction oa.capture.Instruction whose place is in an upvalue
---@param quiet? boolean whether to leave it unwatched
---@return any value
---@return string? label nil if the upvalue is a local of the function around, and so has no value yet
local function upvalueOf(search, frame, instruction, quiet)
  local number = upvalueNumber(frame, instruction)
  if not number then return nil end
  return search:upvalue(frame.closure, number, quiet)
end

---What the call at `at` calls, if an upvalue or a global names it. This walks back to the instruction that has loaded
---the register of the function.
---@param search oa.capture.Search
---@param frame oa.capture.Frame
---@param at integer
---@return any
local function calleeOf(search, frame, at)
  local code, base = frame.code, frame.code[at].clears
  repeat at = at - 1 until not code[at] or code[at].target == base or (code[at].clears or math.huge) <= base
  for _, other in ipairs(code) do
    if other.jump == at + 1 then return nil end -- as in (f or g)(x)
  end
  local load = code[at]
  if not (load and load.kind == "load" and load.upvalue) then return nil end
  local value, label = upvalueOf(search, frame, load)
  return label and load.key and search:field(value, load.key, label) or not load.key and value
end

local follow

---Watches the place of a load, method or store, and follows what is loaded.
---@param search oa.capture.Search
---@param frame oa.capture.Frame
---@param at integer
---@param holder any the value in its register, if it has one
---@param label string?
local function access(search, frame, at, holder, label)
  local code, instruction, value = frame.code, frame.code[at], holder
  local key = instruction.key
  if instruction.upvalue then value, label = upvalueOf(search, frame, instruction, key == nil) end
  if not label then return end
  -- The load and the store of a counter, at most three instructions apart, leave the place unwatched. Any other
  -- use of that place still watches it.
  for first = math.max(at - 3, 1), at do
    local last = code[first].kind == "load" and tallyFrom(code, first)
    if last and (at == first or at == last) then
      local count = value
      if key ~= nil then count = type(value) == "table" and search:peek(value, key, label) end
      if type(count) == "number" and key == nil then
        return search:counter(frame.closure, upvalueNumber(frame, instruction), count, label)
      elseif type(count) == "number" then
        return search:counter(value, key, count, label)
      end
    end
  end
  if key == nil then
    upvalueOf(search, frame, instruction)
  else
    local receiver, itsLabel = value, label
    value, label = search:field(receiver, key, itsLabel, instruction.kind == "store")
    if instruction.kind == "method" then flow.pass(search, value, 0, receiver, itsLabel) end
  end
  if instruction.target then follow(search, frame, at + 1, instruction.target, value, label) end
end

---Follows a value from the instruction `start` on. Only tables have fields to tell apart, so any other value escapes at
---once. So does one in a register that inner functions see, as they may do anything with it.
---@param search oa.capture.Search
---@param frame oa.capture.Frame
---@param start integer
---@param register integer which holds the value there
---@param value any
---@param label string
function follow(search, frame, start, register, value, label)
  if type(value) ~= "table" or frame.code.shared[register] then return search:escape(value, label) end
  frame.passed[value] = frame.passed[value] or {}
  search:later(eachReader, frame.code, start, register, frame.passed[value], function(instruction, at)
    if instruction.holder == register then access(search, frame, at, value, label) end
    if instruction.kind == "move" then
      follow(search, frame, at + 1, instruction.target, value, label)
    elseif instruction.kind == "call" and register >= instruction.arguments then
      flow.pass(search, calleeOf(search, frame, at), register - instruction.arguments, value, label)
    elseif uses(instruction, register) then
      search:escape(value, label)
    end
  end)
end

---Starts from every instruction that names an upvalue or a global, here and in the functions written inside.
---@param search oa.capture.Search
---@param frame oa.capture.Frame
local function scan(search, frame)
  for _, name in ipairs(frame.code.strings) do search:mention(name) end
  local kinds = {}
  for at, instruction in ipairs(frame.code) do
    kinds[instruction.key == "format" and "join" or instruction.kind or ""] = true
    if instruction.upvalue then access(search, frame, at) end
  end
  if kinds.join and kinds.index then search:mentionAll() end -- It may put together the name of any method.
  for _, inner in ipairs(frame.code.inner) do
    local upvalues = {}
    for number, ours in pairs(inner.upvalues) do
      if frame.upvalues then upvalues[number] = frame.upvalues[ours] else upvalues[number] = ours end
    end
    scan(search, { closure = frame.closure, code = inner.code, upvalues = upvalues, passed = {} })
  end
end

---Follows what a script's function takes from its upvalues and globals.
---@param search oa.capture.Search
---@param fn function
---@return oa.capture.Frame
function flow.enter(search, fn)
  if not search.frames[fn] then
    search.frames[fn] = { closure = fn, code = codeOf(fn), passed = {} }
    search:later(scan, search, search.frames[fn])
  end
  return search.frames[fn]
end

---Follows a value that is passed to `callee`. It escapes unless it becomes a named parameter of a script's function.
---@param search oa.capture.Search
---@param callee any
---@param position integer from 0
---@param value any
---@param label string
function flow.pass(search, callee, position, value, label)
  local frame = type(callee) == "function" and native.originOf(callee) == "script" and flow.enter(search, callee)
  if frame and position < frame.code.parameters then return follow(search, frame, 1, position, value, label) end
  search:escape(value, label)
end

return flow
