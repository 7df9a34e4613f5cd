-- For LuaJIT alone: the parts of Lua 5.4's standard library that the built-in modules use, and the Lua half of
-- compat.c. The modules see them through an environment of their own, so nothing global changes.
-- luacheck: std luajit
---@diagnostic disable: deprecated, undefined-field

local ffi = require "ffi"

local compat = {}

-- Integers

local LARGEST_UNBOXED = 2 ^ 53
local Int64 = ffi.typeof "int64_t"

---@return any box
function compat.newBox() return Int64() end

---@param value any
---@return boolean
function compat.isBoxed(value) return ffi.istype(Int64, value) end

---@param box any
---@return any integer a plain number if one can hold it
local function unboxIfSmall(box) return box >= -LARGEST_UNBOXED and box <= LARGEST_UNBOXED and tonumber(box) or box end

---@param value any
---@return string?
local function mathType(value)
  if type(value) ~= "number" then return compat.isBoxed(value) and "integer" or nil end
  local isWhole = value % 1 == 0 and math.abs(value) <= LARGEST_UNBOXED
  return isWhole and (value ~= 0 or tostring(value) ~= "-0") and "integer" or "float" -- a host may trap 1 / 0
end

---@param value any
---@return any
local function toInteger(value)
  if compat.isBoxed(value) then return unboxIfSmall(value) end
  return type(value) == "number" and value % 1 == 0 and value >= -2 ^ 63 and value < 2 ^ 63 and value + 0 or nil
end

---With base 10, all 64 bits are read.
---@param text any
---@param base? integer
---@return any
local function toNumber(text, base)
  if base ~= 10 then return tonumber(text, base) end
  local sign, digits = text:match "^%s*([+-]?)(%d+)%s*$"
  if not digits then return nil end
  local box = Int64()
  for digit in digits:gmatch "." do box = box * 10 + tonumber(digit) end
  return unboxIfSmall(sign == "-" and -box or box)
end

-- string.pack and string.unpack, for numbers

local C_TYPES = {
  b = "int8_t", B = "uint8_t", i1 = "int8_t", I1 = "uint8_t", i2 = "int16_t", I2 = "uint16_t",
  i4 = "int32_t", I4 = "uint32_t", i8 = "int64_t", I8 = "int64_t", f = "float", d = "double",
}
local cells = {}
for option, name in pairs(C_TYPES) do cells[option] = ffi.new(name .. "[1]") end

---Yields, for each number of a format, an array of one such number and whether its bytes are in reverse order.
---@param format string
---@return fun(): any, boolean?
local function eachCell(format)
  local swapped, following = format:sub(1, 1) == (ffi.abi "le" and ">" or "<"), format:gsub("^[<>=]", ""):gmatch ".%d*"
  return function()
    local option = following()
    return option and (cells[option] or error(("invalid format option '%s'"):format(option))), swapped
  end
end

---@param format string
---@param ... number
---@return string
local function packString(format, ...)
  local values, parts = { ... }, {}
  for cell, swapped in eachCell(format) do
    cell[0] = values[#parts + 1]
    local bytes = ffi.string(cell, ffi.sizeof(cell))
    parts[#parts + 1] = swapped and bytes:reverse() or bytes
  end
  return table.concat(parts)
end

-- The bytes of the float types' infinity and plain NaN, from the most significant on.
local INFINITIES = { [cells.f] = "\x7F\x80\0\0", [cells.d] = "\x7F\xF0\0\0\0\0\0\0" }
local PLAIN_NANS = { [cells.f] = "\xFF\xC0\0\0", [cells.d] = "\xFF\xF8\0\0\0\0\0\0" }

---LuaJIT keeps its other values in the spare bits of NaNs, and would take a NaN with such bits for one of those.
---@param cell any
---@param bytes string for that cell, in the processor's order
---@return string
local function withPlainNan(cell, bytes)
  if not INFINITIES[cell] then return bytes end
  local turn = ffi.abi "le" and string.reverse or tostring
  local magnitude = string.char(turn(bytes):byte() % 128) .. turn(bytes):sub(2)
  return magnitude > INFINITIES[cell] and turn(PLAIN_NANS[cell]) or bytes
end

---@param format string
---@param text string
---@param position? integer
---@return any ...
local function unpackString(format, text, position)
  local values = {}
  position = position or 1
  for cell, swapped in eachCell(format) do
    local size = ffi.sizeof(cell)
    local bytes = text:sub(position, position + size - 1)
    if #bytes < size then error "data string too short" end
    ffi.copy(cell, withPlainNan(cell, swapped and bytes:reverse() or bytes), size)
    values[#values + 1], position = compat.isBoxed(cell[0]) and unboxIfSmall(cell[0]) or cell[0], position + size
  end
  values[#values + 1] = position
  return unpack(values)
end

---@param format string
---@return integer
local function packSize(format)
  local size = 0
  for cell in eachCell(format) do size = size + ffi.sizeof(cell) end
  return size
end

-- utf8

local utf8 = { charpattern = "[%z\1-\x7F\xC2-\xFD][\x80-\xBF]*" }

-- By the length of a sequence: its least code point, and its least first byte.
local LEAST_CODE, LEAST_LEAD = { 0, 0x80, 0x800, 0x10000 }, { 0, 0xC0, 0xE0, 0xF0 }

---@param text string
---@param position integer
---@return integer? code nil unless a valid sequence starts there
---@return integer? length
local function decode(text, position)
  local lead = text:byte(position)
  if lead < 0x80 then return lead, 1 end
  local length = lead >= LEAST_LEAD[4] and 4 or lead >= LEAST_LEAD[3] and 3 or 2
  local code = lead - LEAST_LEAD[length]
  for following = position + 1, position + length - 1 do
    local byte = text:byte(following) or 0
    if byte < 0x80 or byte > 0xBF then return nil end
    code = code * 64 + byte - 0x80
  end
  if code < LEAST_CODE[length] or code > 0x10FFFF or (code >= 0xD800 and code <= 0xDFFF) then return nil end
  return code, length
end

---@param text string
---@param position integer a negative one counts from the end
---@return integer
local function fromStart(text, position) return position < 0 and #text + position + 1 or position end

---@param text string
---@param first? integer
---@param last? integer
---@return integer? count
---@return integer? faultAt
function utf8.len(text, first, last)
  local count, position = 0, fromStart(text, first or 1)
  while position <= fromStart(text, last or -1) do
    local _, length = decode(text, position)
    if not length then return nil, position end
    count, position = count + 1, position + length
  end
  return count
end

---@param text string
---@param first? integer
---@param last? integer
---@return integer ...
function utf8.codepoint(text, first, last)
  local codes, position = {}, fromStart(text, first or 1)
  while position <= fromStart(text, last or first or 1) do
    local code, length = decode(text, position)
    codes[#codes + 1], position = code, position + (length or error "invalid UTF-8 code")
  end
  return unpack(codes)
end

---Where the character of that number starts, counting from the start only.
---@param text string
---@param number integer
---@return integer?
function utf8.offset(text, number)
  for position in (text .. " "):gmatch "()[^\x80-\xBF]" do
    number = number - 1
    if number == 0 then return position --[[@as integer]] end
  end
end

---@param text string
---@return fun(): integer?, integer?
function utf8.codes(text)
  local following = 1
  return function()
    if following > #text then return nil end
    local position, code, length = following, decode(text, following)
    following = position + (length or error "invalid UTF-8 code")
    return position, code
  end
end

---@param code integer
---@return string
function utf8.char(code)
  local length, tail = #LEAST_CODE, ""
  while code < LEAST_CODE[length] do length = length - 1 end
  for _ = 2, length do
    code, tail = math.floor(code / 64), string.char(0x80 + code % 64) .. tail
  end
  return string.char(LEAST_LEAD[length] + code) .. tail
end

-- The environment

---@param value table
---@return function, table?, any
local function pairsWithMetamethod(value)
  local metatable = getmetatable(value)
  return (type(metatable) == "table" and rawget(metatable, "__pairs") or pairs)(value)
end

---@param library table
---@param additions table
---@return table
local function extend(library, additions) return setmetatable(additions, { __index = library }) end

---Lays the additions over the globals of `chunk`.
---@param chunk function
function compat.adaptGlobals(chunk)
  setfenv(chunk, extend(getfenv(chunk), {
    math = extend(math, { type = mathType, tointeger = toInteger }),
    string = extend(string, { pack = packString, unpack = unpackString, packsize = packSize }),
    table = extend(table, { unpack = unpack, pack = function(...) return { n = select("#", ...), ... } end }),
    utf8 = utf8,
    pairs = pairsWithMetamethod,
    tonumber = toNumber,
  }))
end

-- Modes and scopes

---@param closable userdata
---@param ok boolean
---@param ... any the results, or the error
---@return any ...
local function close(closable, ok, ...)
  getmetatable(closable).__close(closable, ...)
  if not ok then error((...), 0) end
  return ...
end

---@param closable userdata
---@param fn function
---@return any ...
local function callAndClose(closable, fn, ...) return close(closable, pcall(fn, ...)) end

---@param begin function a C function that returns `oa_lua_call_and_close`
---@return function
function compat.allowYields(begin)
  return function(...) return callAndClose(begin(...)) end
end

return compat
