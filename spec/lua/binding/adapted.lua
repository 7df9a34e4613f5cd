-- Runs a test script that was written for Lua 5.4 under LuaJIT: luajit spec/lua/binding/adapted.lua SCRIPT [ARGUMENTS]
-- Its files get the standard library that the built-in modules get. The globals stay LuaJIT's own.
-- luacheck: std luajit
require "oa"
local compat = require "oa.compat"

local LARGEST_UNBOXED = tostring(2LL ^ 53):sub(1, -3)

-- LuaJIT would round such a literal.
local function boxIfLarge(before, digits, after)
  local isLarge = #digits > #LARGEST_UNBOXED or (#digits == #LARGEST_UNBOXED and digits > LARGEST_UNBOXED)
  return isLarge and before .. digits .. "LL" .. after or nil
end

local function floorDivide(a, b) return (a - (a % b + b) % b) / b end

local function loadAdapted(path)
  local file = assert(io.open(path, "rb"))
  local source = file:read "a":gsub("([%s{,-])(%d+)(%f[^%w.])", boxIfLarge)
  file:close()
  source = source:gsub("(%w+) // (%w+)", "floorDivide(%1, %2)")
  local chunk = assert(loadstring(source, "@" .. path))
  compat.adaptGlobals(chunk)
  local globals = getfenv(chunk)
  globals.loadfile, globals.floorDivide = loadAdapted, floorDivide
  globals.math.abs = function(number) return math.abs(tonumber(number)) end
  return chunk
end

table.insert(package.loaders, 2, function(name)
  local path = name:find "^spec%." and package.searchpath(name, package.path)
  return path and loadAdapted(path)
end)

loadAdapted((...))(select(2, ...))
