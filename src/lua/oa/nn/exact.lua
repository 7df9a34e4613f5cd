-- Makes a function refuse the arguments that it has no parameter for, which Lua would drop. Private to the library.

local native = require "oa.native"
local options = require "oa.options"
local tree = require "oa.nn.tree"

local select = select

local exact = {}

---The function inside each guard.
---@type table<function, function>
exact.originals = setmetatable({}, { __mode = "kv" })

---The same for the methods that take an argument, which a call with just one may go straight to.
---@type table<function, function>
exact.shortcuts = setmetatable({}, { __mode = "kv" })

---@param fn function
---@return integer? parameters nil if it takes any number
local function parameterCount(fn)
  local info = debug and debug.getinfo(fn, "u") -- LuaJIT tells only this library, which restricted mode lacks.
  return native.arity(fn) or info and not info.isvararg and info.nparams or nil
end

---For the library's calls of a user's method, which may leave out the parameters that it has no use for.
---@param fn function
---@return function unguarded
---@return number parameters `math.huge` if it takes any number
function exact.unguard(fn)
  fn = exact.originals[fn] or fn
  return fn, parameterCount(fn) or math.huge
end

---Whether a function, or the one that it guards, is the library's.
---@param fn any
---@return boolean
function exact.isBuiltIn(fn)
  return type(fn) == "function" and native.originOf(exact.originals[fn] or fn) == "library"
end

---A function that does what `fn` does, given no more arguments than that has parameters. Trailing nils do not count.
---@generic F: function
---@param name string for errors
---@param fn F
---@param key? string under which a receiver finds it, if it may be a method
---@return F
function exact.guard(name, fn, key)
  local count = parameterCount(fn)
  if not count or (key == "forward" and count <= 1) then -- A module without an input plainly means to ignore it.
    return fn
  end
  local afterFirst = math.max(count - 1, 0)
  local function guard(first, ...)
    if select("#", ...) > afterFirst then
      if tree.records[first] and (key == "init" or key == "forward") then
        local caller = tree.nameOf(first)
        local last = key == "init" and afterFirst > 0 and options.schemas[caller] and (select(afterFirst, ...))
        if last and type(last) ~= "table" then -- The options were given by position.
          options.check(caller, last, options.schemas[caller])
        end
        options.noMore(caller, afterFirst, select(afterFirst + 1, ...))
      elseif key and type(first) == "table" and first[key] == guard then
        options.noMore(name, afterFirst, select(afterFirst + 1, ...))
      end
      options.noMore(name, count, select(count + 1, first, ...))
    end
    return fn(first, ...)
  end
  exact.originals[guard], exact.shortcuts[guard] = fn, count > 1 and fn or nil
  return guard
end

return exact
