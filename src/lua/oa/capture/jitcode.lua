-- For LuaJIT alone: what code.lua does for Lua 5.4. Private to the library.

local TOP, NOTHING = 255, {} -- TOP is the last register.

---The number of each opcode, as in lj_bc.h of LuaJIT 2.1.
---@type table<string, integer>
local OP = {}
local opcodes = 0
for name in ([[
  ISLT ISGE ISLE ISGT ISEQV ISNEV ISEQS ISNES ISEQN ISNEN ISEQP ISNEP ISTC ISFC IST ISF ISTYPE ISNUM MOV NOT UNM LEN
  ADDVN SUBVN MULVN DIVVN MODVN ADDNV SUBNV MULNV DIVNV MODNV ADDVV SUBVV MULVV DIVVV MODVV POW CAT KSTR KCDATA
  KSHORT KNUM KPRI KNIL UGET USETV USETS USETN USETP UCLO FNEW TNEW TDUP GGET GSET TGETV TGETS TGETB TGETR TSETV
  TSETS TSETB TSETM TSETR CALLM CALL CALLMT CALLT ITERC ITERN VARG ISNEXT RETM RET RET0 RET1 FORI JFORI FORL IFORL
  JFORL ITERL IITERL JITERL LOOP ILOOP JLOOP JMP]]):gmatch "%w+" do
  OP[name], opcodes = opcodes, opcodes + 1
end

---From its lowest bit, a word has 8 bits of opcode, 8 of the operand A, and 16 of D, which may be split into C and B.
---A branch with `<=` takes the earlier opcodes that are left.
---@param word integer
---@param at integer
---@param constants any[]
---@return oa.capture.Instruction
local function decode(word, at, constants)
  local op, a, d = word % 256, math.floor(word / 2 ^ 8) % 256, math.floor(word / 2 ^ 16)
  local b, c, jump = math.floor(d / 256), d % 256, at + 1 + d - 0x8000
  if op <= OP.ISNEV then return { jump = at + 2, uses = { a, a, d, d } }
  elseif op == OP.ISTC or op == OP.ISFC then
    return { kind = "move", target = a, source = d, maybe = true, jump = at + 2 }
  elseif op <= OP.ISF then return { jump = at + 2 }
  elseif op <= OP.ISNUM or op == OP.VARG then return NOTHING
  elseif op == OP.MOV then return { kind = "move", target = a, source = d }
  elseif op <= OP.LEN then return { target = a, source = op > OP.NOT and d or nil }
  elseif op <= OP.MODNV then return { kind = op <= OP.SUBVN and "count" or nil, target = a, source = b }
  elseif op <= OP.POW or op == OP.TGETV or op == OP.TGETR then
    return { kind = op > OP.POW and "index" or nil, target = a, uses = { b, b, c, c } }
  elseif op == OP.CAT then return { kind = "join", target = a, uses = { b, c } }
  elseif op <= OP.KNIL or op >= OP.FNEW and op <= OP.TDUP then return { target = a }
  elseif op == OP.UGET then return { kind = "load", target = a, upvalue = d + 1 }
  elseif op <= OP.USETP then return { kind = "store", upvalue = a + 1, source = op == OP.USETV and d or nil }
  elseif op == OP.UCLO or op == OP.ISNEXT or op == OP.JMP then return { jump = jump, ends = true }
  elseif op == OP.GGET then return { kind = "load", target = a, upvalue = 0, key = constants[d] }
  elseif op == OP.GSET then return { kind = "store", source = a, upvalue = 0, key = constants[d] }
  elseif op <= OP.TGETB then
    return { kind = "load", target = a, holder = b, key = op == OP.TGETS and constants[c] or c }
  elseif op == OP.TSETV or op == OP.TSETR then return { source = a, uses = { b, b, c, c } }
  elseif op <= OP.TSETB then
    return { kind = "store", source = a, holder = b, key = op == OP.TSETS and constants[c] or c }
  elseif op == OP.TSETM then return { uses = { a, TOP } }
  elseif op <= OP.CALLT then -- A call's frame takes two registers.
    local last = (op == OP.CALL or op == OP.CALLT) and a + c or TOP
    return { kind = "call", clears = a, arguments = a + 2, uses = { a, a, a + 2, last }, ends = op >= OP.CALLMT }
  elseif op <= OP.ITERN then return { uses = { a - 3, a - 1 }, clears = a }
  elseif op <= OP.RET1 then return { uses = { a, op == OP.RETM and TOP or a + d - 2 }, ends = true }
  elseif op <= OP.JITERL then return { jump = jump }
  elseif op <= OP.JLOOP then return NOTHING
  end
  return { uses = { 0, TOP } }
end

local HEADER_BYTES, CHILD, TABLE, STRING = 5, 0, 1, 5

---Parses what lj_bcwrite.c writes: each function after those inside it.
---@param fn function
---@return oa.capture.Code
return function(fn)
  local text, position, finished = string.dump(fn, true), HEADER_BYTES + 1, {}
  local function take(count)
    position = position + count
    return position - count
  end
  local function size() -- 7 bits to a byte, the lowest first; the last byte is below 128
    local byte = text:byte(take(1))
    return byte < 128 and byte or byte - 128 + 128 * size()
  end
  -- Keeps a string, whose tag holds its length. Other constants are skipped: `numbers[tag]` says how many sizes long.
  local function readConstant(code, tag, numbers)
    for _ = 1, numbers[tag] or 0 do size() end
    code.strings[#code.strings + 1] = tag >= STRING and text:sub(take(tag - STRING), position - 1) or nil
    return code.strings[#code.strings]
  end

  for length in size do
    if length == 0 then break end
    local after, _, parameters, _, upvalueCount = position + length, text:byte(take(4), position - 1)
    local code, constants = { parameters = parameters, strings = {}, shared = {}, inner = {} }, {}
    local constantCount, _, count = size(), size(), size()
    local words, references = take(4 * count), take(2 * upvalueCount)
    for index = constantCount - 1, 0, -1 do
      local tag = size()
      if tag == CHILD then
        local inner = table.remove(finished)
        code.inner[#code.inner + 1] = inner
        for _, register in ipairs(inner.registers) do code.shared[register] = true end
      elseif tag == TABLE then
        for _ = 1, size() + 2 * size() do readConstant(code, size(), { [3] = 1, [4] = 2 }) end
      else
        constants[index] = readConstant(code, tag, { [2] = 2, [3] = 2, [4] = 4 })
      end
    end
    for at = 1, count do code[at] = decode(string.unpack("=I4", text, words + 4 * (at - 1)), at, constants) end
    local own = { code = code, upvalues = { [0] = 0 }, registers = {} }
    for index = 1, upvalueCount do
      local number = string.unpack("=I2", text, references + 2 * (index - 1))
      -- The top bit marks a register of the function around; otherwise it is one of that function's upvalues.
      if number >= 0x8000 then table.insert(own.registers, number % 256) else own.upvalues[index] = number + 1 end
    end
    finished[#finished + 1], position = own, after
  end
  return finished[1].code
end
