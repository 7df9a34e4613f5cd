-- Reads a Lua function's instructions, as far as they show where values go. Private to the library.

local native = require "oa.native"

---A place is the upvalue `upvalue`, or the field `key` of that upvalue or of the register `holder`.
---@class oa.capture.Instruction
---@field kind? "load"|"method"|"store"|"move"|"call"|"count"|"join"|"index" the first three concern a place; the last
---three add a constant, join strings, and read a field under a key that is no constant
---@field upvalue? integer from 1; 0 for LuaJIT's globals
---@field holder? integer
---@field key? any
---@field source? integer the register that is stored, moved or counted up
---@field target? integer the register that it sets; a method's receiver goes into the next
---@field maybe? boolean whether it may leave the target as it is
---@field clears? integer it sets this register and all above
---@field uses? integer[] the registers whose values it may do anything with, as the first and last of each range
---@field arguments? integer the register of a call's first one
---@field jump? integer where it may go
---@field ends? boolean whether it never goes on to the next

---@class oa.capture.Code
---@field [integer] oa.capture.Instruction
---@field parameters integer
---@field strings string[] its constants
---@field shared table<integer, true> the registers that inner functions see
---@field inner { code: oa.capture.Code, upvalues: table<integer, integer> }[] for each upvalue of theirs, which of ours

local TOP, NOTHING = 255, {}

---The operators are numbered as in lopcodes.h of Lua 5.4.
---@param word integer
---@param at integer
---@param constants any[]
---@return oa.capture.Instruction
local function decode(word, at, constants)
  local function bits(first, count) return math.floor(word / 2 ^ first) % math.floor(2 ^ count) end
  local op, a, b, c, wide = bits(0, 7), bits(7, 8), bits(16, 8), bits(24, 8), bits(15, 17)
  local operand = bits(15, 1) == 0 and c or nil -- C, where it may be a constant instead
  local function through(count) return count == 0 and TOP or a + count - 1 end
  if op == 0 then return { kind = "move", target = a, source = b }
  elseif op == 6 then return { target = a, jump = at + 2, ends = true }
  elseif op <= 8 or op == 19 or op == 51 or op == 79 then return { target = a }
  elseif op == 9 or op == 11 then
    return { kind = "load", target = a, upvalue = b + 1, key = op == 11 and constants[c] or nil }
  elseif op == 10 then return { kind = "store", source = a, upvalue = b + 1 }
  elseif op == 12 then return { kind = "index", target = a, uses = { b, b, c, c } }
  elseif op == 13 or op == 14 then
    return { kind = "load", target = a, holder = b, key = op == 13 and c or constants[c] }
  elseif op == 15 then return { kind = "store", source = operand, upvalue = a + 1, key = constants[b] }
  elseif op == 16 then return { source = operand, uses = { a, a, b, b } }
  elseif op == 17 or op == 18 then
    return { kind = "store", source = operand, holder = a, key = op == 17 and b or constants[b] }
  elseif op == 20 and not operand then return { kind = "method", target = a, holder = b, key = constants[c] }
  elseif op == 21 or op == 22 then return { kind = "count", target = a, source = b }
  elseif op <= 45 then return { target = a, source = b, uses = (op == 20 or op >= 34) and { c, c } or nil }
  elseif op == 49 or op == 50 or op == 52 then return { target = a, source = b }
  elseif op == 53 then return { kind = "join", clears = a, uses = { a, through(b) } }
  elseif op == 55 then return { source = a }
  elseif op == 56 then return { jump = at + 1 + bits(7, 25) - 0xFFFFFF, ends = true }
  elseif op == 58 or op == 59 then return { jump = at + 2, uses = { a, a, b, b } }
  elseif op >= 57 and op <= 66 then return { jump = at + 2, source = op >= 62 and op <= 65 and a or nil }
  elseif op == 67 then return { kind = "move", target = a, source = b, maybe = true, jump = at + 2 }
  elseif op == 68 or op == 69 then return { kind = "call", clears = a, arguments = a + 1, uses = { a, through(b) } }
  elseif op == 70 then return { uses = { a, b == 0 and TOP or a + b - 2 }, ends = true }
  elseif op == 71 or op == 72 then return { source = op == 72 and a or nil, ends = true }
  elseif op == 73 or op == 77 then return { jump = at + 1 - wide }
  elseif op == 74 then return { jump = at + 2 + wide }
  elseif op == 75 then return { jump = at + 1 + wide, uses = { a, a + 3 } }
  elseif op == 76 then return { clears = a + 4 }
  elseif op == 78 then return { uses = { a + 1, b == 0 and TOP or a + b } }
  elseif op == 80 then return { clears = c == 0 and a or nil }
  end
  return NOTHING
end

local HEADER_BYTES, NUMBER_BYTES, DEBUG_BYTES = 32, 8, 4

---Parses what ldump.c of Lua 5.4 writes.
---@param fn function
---@return oa.capture.Code
local function parse(fn)
  local text, position = native.dump(fn), HEADER_BYTES + 1
  local function take(count)
    position = position + count
    return position - count
  end
  local function byte() return text:byte(take(1)) end
  local function size()
    local number, last = 0, 0
    while last < 128 do
      last = byte()
      number = number * 128 + last % 128
    end
    return number
  end
  local function readString()
    local length = math.max(size() - 1, 0)
    return text:sub(take(length), position - 1)
  end

  local function readFunction()
    readString() -- its source, and then its first and last line
    size()
    size()
    local code, upvalues, constants = { parameters = text:byte(take(3)), strings = {}, shared = {}, inner = {} }, {}, {}
    local count = size()
    local words = take(4 * count)
    for index = 0, size() - 1 do
      local tag = byte() % 16
      constants[index] = tag == 4 and readString() or tag == 3 and not take(NUMBER_BYTES)
      code.strings[#code.strings + 1] = constants[index] or nil
    end
    for at = 1, count do
      code[at] = decode(string.unpack("=I4", text, words + 4 * (at - 1)), at, constants)
    end
    local registers = {}
    for index = 1, size() do
      local isRegister, number = text:byte(take(3), position - 2)
      if isRegister == 1 then registers[#registers + 1] = number else upvalues[index] = number + 1 end
    end
    for index = 1, size() do
      local inner, itsUpvalues, itsRegisters = readFunction()
      code.inner[index] = { code = inner, upvalues = itsUpvalues }
      for _, register in ipairs(itsRegisters) do code.shared[register] = true end
    end
    take(DEBUG_BYTES)
    return code, upvalues, registers
  end
  return (readFunction())
end

local read = native.dump and parse or require "oa.capture.jitcode"

---@type table<function, oa.capture.Code>
local known = setmetatable({}, { __mode = "k" })

---@param fn function written in Lua
---@return oa.capture.Code
return function(fn)
  known[fn] = known[fn] or read(fn)
  return known[fn]
end
