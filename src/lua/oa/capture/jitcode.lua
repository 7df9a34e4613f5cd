-- For LuaJIT alone: what code.lua does for Lua 5.4. Private to the library.

local TOP, NOTHING = 255, {}

---The operators are numbered as in lj_bc.h of LuaJIT 2.1.
---@param word integer
---@param at integer
---@param constants any[]
---@return oa.capture.Instruction
local function decode(word, at, constants)
  local op, a, d = word % 256, math.floor(word / 2 ^ 8) % 256, math.floor(word / 2 ^ 16)
  local b, c, jump = math.floor(d / 256), d % 256, at + 1 + d - 0x8000
  if op <= 3 then return { jump = at + 2, uses = { a, a, d, d } }
  elseif op == 12 or op == 13 then return { kind = "move", target = a, source = d, maybe = true, jump = at + 2 }
  elseif op <= 15 then return { jump = at + 2 }
  elseif op <= 17 or op == 71 then return NOTHING
  elseif op == 18 then return { kind = "move", target = a, source = d }
  elseif op <= 21 then return { target = a, source = op > 19 and d or nil }
  elseif op <= 31 then return { kind = op <= 23 and "count" or nil, target = a, source = b }
  elseif op <= 37 or op == 56 or op == 59 then
    return { kind = op > 37 and "index" or nil, target = a, uses = { b, b, c, c } }
  elseif op == 38 then return { kind = "join", target = a, uses = { b, c } }
  elseif op <= 44 or op >= 51 and op <= 53 then return { target = a }
  elseif op == 45 then return { kind = "load", target = a, upvalue = d + 1 }
  elseif op <= 49 then return { kind = "store", upvalue = a + 1, source = op == 46 and d or nil }
  elseif op == 50 or op == 72 or op == 88 then return { jump = jump, ends = true }
  elseif op == 54 then return { kind = "load", target = a, upvalue = 0, key = constants[d] }
  elseif op == 55 then return { kind = "store", source = a, upvalue = 0, key = constants[d] }
  elseif op <= 58 then return { kind = "load", target = a, holder = b, key = op == 57 and constants[c] or c }
  elseif op == 60 or op == 64 then return { source = a, uses = { b, b, c, c } }
  elseif op <= 62 then return { kind = "store", source = a, holder = b, key = op == 61 and constants[c] or c }
  elseif op == 63 then return { uses = { a, TOP } }
  elseif op <= 68 then -- A call's frame takes two registers.
    local last = op % 2 == 0 and a + c or TOP
    return { kind = "call", clears = a, arguments = a + 2, uses = { a, a, a + 2, last }, ends = op >= 67 }
  elseif op <= 70 then return { uses = { a - 3, a - 1 }, clears = a }
  elseif op <= 76 then return { uses = { a, op == 73 and TOP or a + d - 2 }, ends = true }
  elseif op <= 84 then return { jump = jump }
  elseif op <= 87 then return NOTHING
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
  local function size()
    local byte = text:byte(take(1))
    return byte < 128 and byte or byte - 128 + 128 * size()
  end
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
      if number >= 0x8000 then table.insert(own.registers, number % 256) else own.upvalues[index] = number + 1 end
    end
    finished[#finished + 1], position = own, after
  end
  return finished[1].code
end
