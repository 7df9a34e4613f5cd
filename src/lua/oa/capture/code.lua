-- Reads a Lua function's bytecode, and keeps of each instruction only what shows where values go. flow.lua works on the
-- result, so it need not know Lua 5.4 from LuaJIT. Private to the library.
--
-- Lua keeps a function's locals and temporaries in numbered registers. With `x` in register 0 and `config` as the first
-- upvalue, `return x * config.scale` becomes:
--
--   GETTABUP  1 0 "scale"   { kind = "load", target = 1, upvalue = 1, key = "scale" }
--   MUL       1 0 1         { target = 1, source = 0, uses = { 1, 1 } }
--   MMBIN     0 1           {}
--   RETURN1   1             { source = 1, ends = true }
--
-- It is safe to say that an instruction uses a register when it does not: more is then guarded. It is not safe to leave
-- a use out, or to say that a register is overwritten when it may not be. Whatever can call a metamethod is a use.

local native = require "oa.native"

---@alias oa.capture.InstructionKind
---| "load" # reads a place
---| "method" # reads a place, for a call with a colon
---| "store" # writes a place
---| "move" # copies a register
---| "call"
---| "count" # adds a constant
---| "join" # joins strings
---| "index" # reads a field under a key that is no constant

---The place that it reads or writes is the upvalue `upvalue`, or else the field `key` of that upvalue or of the table
---in the register `holder`.
---@class oa.capture.Instruction
---@field kind? oa.capture.InstructionKind
---@field upvalue? integer from 1; 0 for LuaJIT's globals
---@field holder? integer
---@field key? any
---@field source? integer a register whose value it stores, moves or computes with
---@field target? integer the register that it sets; a method's receiver goes into the next
---@field maybe? boolean whether it may leave the target as it is
---@field clears? integer it sets this register and all above
---@field uses? integer[] the registers whose values it may do anything with, as the first and last of each range
---@field arguments? integer the register of a call's first argument
---@field jump? integer the instruction that it may go to
---@field ends? boolean whether it never goes on to the next instruction

---A function's instructions, from 1.
---@class oa.capture.Code
---@field [integer] oa.capture.Instruction
---@field parameters integer their number; they arrive in the first registers
---@field strings string[] its constants
---@field shared table<integer, true> the registers that functions written inside it have as upvalues
---@field inner { code: oa.capture.Code, upvalues: table<integer, integer> }[] those functions, each with a map from the
---numbers of its upvalues to the numbers of this function's

local TOP, NOTHING = 255, {} -- TOP is the last register.

---The number of each opcode, as in lopcodes.h of Lua 5.4.
---@type table<string, integer>
local OP = {}
local opcodes = 0
for name in ([[
  MOVE LOADI LOADF LOADK LOADKX LOADFALSE LFALSESKIP LOADTRUE LOADNIL GETUPVAL SETUPVAL GETTABUP GETTABLE GETI
  GETFIELD SETTABUP SETTABLE SETI SETFIELD NEWTABLE SELF ADDI ADDK SUBK MULK MODK POWK DIVK IDIVK BANDK BORK BXORK
  SHRI SHLI ADD SUB MUL MOD POW DIV IDIV BAND BOR BXOR SHL SHR MMBIN MMBINI MMBINK UNM BNOT NOT LEN CONCAT CLOSE TBC
  JMP EQ LT LE EQK EQI LTI LEI GTI GEI TEST TESTSET CALL TAILCALL RETURN RETURN0 RETURN1 FORLOOP FORPREP TFORPREP
  TFORCALL TFORLOOP SETLIST CLOSURE VARARG]]):gmatch "%w+" do
  OP[name], opcodes = opcodes, opcodes + 1
end

---From its lowest bit, a word has 7 bits of opcode, 8 of the operand A, a flag, 8 of B and 8 of C. Some opcodes join
---the last three or four fields into one wide operand. A branch with `<=` takes the earlier opcodes that are left.
---@param word integer
---@param at integer
---@param constants any[]
---@return oa.capture.Instruction
local function decode(word, at, constants)
  local function bits(first, count) return math.floor(word / 2 ^ first) % math.floor(2 ^ count) end
  local op, a, b, c, wide = bits(0, 7), bits(7, 8), bits(16, 8), bits(24, 8), bits(15, 17)
  local operand = bits(15, 1) == 0 and c or nil -- C, where it may be a constant instead
  local function through(count) return count == 0 and TOP or a + count - 1 end
  if op == OP.MOVE then return { kind = "move", target = a, source = b }
  elseif op == OP.LFALSESKIP then return { target = a, jump = at + 2, ends = true }
  elseif op <= OP.LOADNIL or op == OP.NEWTABLE or op == OP.NOT or op == OP.CLOSURE then return { target = a }
  elseif op == OP.GETUPVAL or op == OP.GETTABUP then
    return { kind = "load", target = a, upvalue = b + 1, key = op == OP.GETTABUP and constants[c] or nil }
  elseif op == OP.SETUPVAL then return { kind = "store", source = a, upvalue = b + 1 }
  elseif op == OP.GETTABLE then return { kind = "index", target = a, uses = { b, b, c, c } }
  elseif op == OP.GETI or op == OP.GETFIELD then
    return { kind = "load", target = a, holder = b, key = op == OP.GETI and c or constants[c] }
  elseif op == OP.SETTABUP then return { kind = "store", source = operand, upvalue = a + 1, key = constants[b] }
  elseif op == OP.SETTABLE then return { source = operand, uses = { a, a, b, b } }
  elseif op == OP.SETI or op == OP.SETFIELD then
    return { kind = "store", source = operand, holder = a, key = op == OP.SETI and b or constants[b] }
  elseif op == OP.SELF and not operand then return { kind = "method", target = a, holder = b, key = constants[c] }
  elseif op == OP.ADDI or op == OP.ADDK then return { kind = "count", target = a, source = b }
  elseif op <= OP.SHR then return { target = a, source = b, uses = (op == OP.SELF or op >= OP.ADD) and { c, c } or nil }
  elseif op == OP.UNM or op == OP.BNOT or op == OP.LEN then return { target = a, source = b }
  elseif op == OP.CONCAT then return { kind = "join", clears = a, uses = { a, through(b) } }
  elseif op == OP.TBC then return { source = a }
  elseif op == OP.JMP then return { jump = at + 1 + bits(7, 25) - 0xFFFFFF, ends = true }
  elseif op >= OP.EQ and op <= OP.LE then return { jump = at + 2, uses = { a, a, b, b } }
  elseif op >= OP.EQK and op <= OP.TEST then
    return { jump = at + 2, source = op >= OP.LTI and op <= OP.GEI and a or nil }
  elseif op == OP.TESTSET then return { kind = "move", target = a, source = b, maybe = true, jump = at + 2 }
  elseif op == OP.CALL or op == OP.TAILCALL then
    return { kind = "call", clears = a, arguments = a + 1, uses = { a, through(b) } }
  elseif op == OP.RETURN then return { uses = { a, b == 0 and TOP or a + b - 2 }, ends = true }
  elseif op == OP.RETURN0 or op == OP.RETURN1 then return { source = op == OP.RETURN1 and a or nil, ends = true }
  elseif op == OP.FORLOOP or op == OP.TFORLOOP then return { jump = at + 1 - wide }
  elseif op == OP.FORPREP then return { jump = at + 2 + wide }
  elseif op == OP.TFORPREP then return { jump = at + 1 + wide, uses = { a, a + 3 } }
  elseif op == OP.TFORCALL then return { clears = a + 4 }
  elseif op == OP.SETLIST then return { uses = { a + 1, b == 0 and TOP or a + b } }
  elseif op == OP.VARARG then return { clears = c == 0 and a or nil }
  end
  return NOTHING
end

local HEADER_BYTES, NUMBER_BYTES, DEBUG_BYTES = 32, 8, 4

---Parses what ldump.c of Lua 5.4 writes. After a header, a function is its source and lines, three bytes that begin
---with its number of parameters, and four counted lists: instructions, constants, upvalues and inner functions. Four
---empty lists of debug information end it.
---@param fn function
---@return oa.capture.Code
local function parse(fn)
  local text, position = native.dump(fn), HEADER_BYTES + 1
  local function take(count)
    position = position + count
    return position - count
  end
  local function byte() return text:byte(take(1)) end
  local function size() -- 7 bits to a byte, the highest first; the last byte has 128 added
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
      local tag = byte() % 16 -- Lua's type: 4 is a string, and 3 a number, which is skipped.
      constants[index] = tag == 4 and readString() or tag == 3 and not take(NUMBER_BYTES)
      code.strings[#code.strings + 1] = constants[index] or nil
    end
    for at = 1, count do
      code[at] = decode(string.unpack("=I4", text, words + 4 * (at - 1)), at, constants)
    end
    local registers = {} -- Each upvalue is a register of the function around, or one of that function's upvalues.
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

---The instructions of a function, which are read only once.
---@param fn function written in Lua
---@return oa.capture.Code
return function(fn)
  known[fn] = known[fn] or read(fn)
  return known[fn]
end
