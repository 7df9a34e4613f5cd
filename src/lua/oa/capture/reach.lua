-- Finds every place whose Lua value could affect a call, and notes what it holds before the call is recorded. Private
-- to the library.
--
-- The search starts from the function and its arguments. It uses three words:
--
--   watch    Add a place to the list that guards.lua will guard.
--   escape   A value escapes when it goes where flow.lua cannot follow, such as into the library. Anything might then
--            be done with it. So all the fields of an escaped table are watched, and their values escape too. An
--            escaped function may be called, so flow.lua reads its code.
--   mention  A name is mentioned when it appears as a string in code or data that the search has reached. The methods
--            of an escaped object's class escape only once their names are mentioned. So a model whose `sample` method
--            calls math.random can still be replayed in a step that calls only `forward`.
--
-- A function has one of four origins. A "script" function is read. A "library" function is oa's own Lua, and a
-- "binding" is oa's own C: both count as constant, and tell a recording themselves what a replay must repeat or cannot.
-- A "foreign" function is any other C function. Unless it is known to be steady it is an obstacle, which ends the
-- search and means that the call cannot be replayed.
--
-- The invariant: if the search meets no obstacle, then two calls launch the same kernels whenever their signatures are
-- equal and the watched places hold the same values.

local oa = require "oa"
local flow = require "oa.capture.flow"
local native = require "oa.native"
local places = require "oa.capture.places"
local tree = require "oa.nn.tree"

local records = tree.records
local metatableOf, originOf, upvalueOf = native.rawMetatable, native.originOf, native.upvalue
local UPVALUE, FIELD, INDEXED = places.UPVALUE, places.FIELD, places.INDEXED
local METATABLE, CONTENTS, labelOf = places.METATABLE, places.CONTENTS, places.labelOf
local loaded = native.loadedModules()

-- Every watched value is checked before every replay, so their number is bounded. A chain of `__index` may be a cycle.
local MOST_VALUES, MOST_ANCESTORS = 32768, 100
local PLAIN = { ["nil"] = true, boolean = true, number = true, string = true }

---True for Lua's own C functions whose results depend on their arguments alone. False for the exceptions among them and
---among our bindings.
local isSteady = { [native.clock] = false, [native.memory] = false }
for name in ("assert error getmetatable ipairs next pairs pcall print rawequal rawget rawlen rawset select "
  .. "setmetatable tonumber tostring type unpack xpcall bit coroutine math string table utf8"):gmatch "%a+%d?" do
  local value = rawget(_G, name)
  for key, fn in next, type(value) == "table" and value or { value } do
    isSteady[fn] = key ~= "random" and key ~= "randomseed"
  end
end

---One search. Its public fields are its result.
---@class oa.capture.Search
---@field places oa.capture.Place[] the watched ones
---@field counters oa.capture.Counter[]
---@field obstacle? string why no recording can stand for another call
---@field tooLarge? boolean whether the obstacle is MOST_VALUES
---@field isHeld table<table, true> the tables in which modules keep the fields whose assignments they count
---@field keys userdata[] the matrices that are keys of escaped tables
---@field frames table<function, oa.capture.Frame>
---@field package size integer the number of values watched
---@field package tasks table[] the work to do, each as a function and its arguments
---@field package watched table<any, table<any, true>> for each holder, its keys that are among the places
---@field package escaped table<any, true>
---@field package inherited table<table, true> the classes that have been searched
---@field package members table<any, true|table[]> for a name, true once a script mentions it; until then, its tasks
---@field package authors table<table, string> what `authorOf` has found
---@field package everyMember boolean whether every name counts as mentioned
local Search = {}
Search.__index = Search

---Leaves a call for later, so that long chains of tables need no deep stack.
---@param task function
function Search:later(task, ...) self.tasks[#self.tasks + 1] = { task, ... } end

---Marks a name as mentioned, and releases the tasks that were waiting for it.
---@param name any
function Search:mention(name)
  local waiting = self.members[name]
  self.members[name] = true
  if type(waiting) == "table" then table.move(waiting, 1, #waiting, #self.tasks + 1, self.tasks) end
end

---From now on every method of a class counts. A module that `require` could give must still be named.
function Search:mentionAll()
  self.everyMember = true
  for name in next, self.members do
    if not loaded[name] then self:mention(name) end
  end
end

---Does a task if and when the name is mentioned.
---@package
---@param name any
---@param task function
function Search:onceMentioned(name, task, ...)
  local waiting = self.members[name] or {}
  self.members[name] = waiting
  table.insert(type(waiting) == "table" and waiting or self.tasks, { task, ... })
end

---Adds a place, unless it is already among them or within the watched CONTENTS of its table.
---@package
---@param kind integer
---@param holder any
---@param key any
---@param value any
---@param label string
function Search:watch(kind, holder, key, value, label)
  -- A place without a key is filed under a fraction, which is never an instruction's key or an upvalue's number.
  local watched, name = self.watched[holder] or {}, key == nil and -kind - 0.5 or key
  if type(value) == "string" then self:mention(value) end
  if watched[name] or kind == FIELD and watched[-CONTENTS - 0.5] then return end
  self.watched[holder], watched[name], self.size = watched, true, self.size + 1
  self.places[#self.places + 1] = { kind = kind, holder = holder, key = key, value = value, label = label }
end

---Adds an upvalue or a field to the counters.
---@param holder function|table
---@param key any
---@param value number
---@param label string the upvalue's, or the table's
function Search:counter(holder, key, value, label)
  for _, known in ipairs(self.counters) do
    if rawequal(known.holder, holder) and known.key == key then return end
  end
  local kind = UPVALUE
  if type(holder) == "table" then kind, label = INDEXED, labelOf(label, key) end
  self.counters[#self.counters + 1] = { kind = kind, holder = holder, key = key, value = value, label = label }
end

---Reads and watches an upvalue. Number 0 stands for the function's globals under LuaJIT.
---@param fn function
---@param number integer
---@param quiet? boolean whether to leave it unwatched
---@return any value
---@return string label
function Search:upvalue(fn, number, quiet)
  if number == 0 then return rawget(_G, "getfenv")(fn), "_ENV" end
  local value, name = upvalueOf(fn, number)
  if not quiet then self:watch(UPVALUE, fn, number, value, name) end
  return value, name
end

---@param holder table
---@param key any
---@return any
local function index(holder, key) return holder[key] end

---A field, without watching it. Globals may come from an `__index` function, which may also refuse them.
---@param holder table
---@param key any
---@param label string the holder's
---@return any value
---@return boolean? indirect whether it came through `__index`
function Search.peek(_, holder, key, label)
  if label ~= "_ENV" or rawget(holder, key) ~= nil or not metatableOf(holder) then return rawget(holder, key) end
  local found, value = pcall(index, holder, key)
  if found then return value, rawget(holder, key) == nil end
end

---Whether it is a matrix or quantized weights. Kernels read their elements anew at each replay.
---@param value any
---@return boolean
local function isMatrixLike(value) return metatableOf(value) == native.metatable end

---@type table<function, string>
local authors = setmetatable({}, { __mode = "k" })

---A function's origin, except that the library's wrapping of a script's function counts as the script's.
---@param fn any
---@return string?
local function authorOf(fn)
  if type(fn) == "function" and not authors[fn] then
    authors[fn] = originOf(fn)
    for number = 1, authors[fn] == "library" and math.huge or 0 do
      local value, name = upvalueOf(fn, number)
      if not name then break end
      if type(value) == "function" and originOf(value) == "script" then authors[fn] = "script" end
    end
  end
  return authors[fn]
end

---Whose functions a table holds: "script" if any is a script's, else "library" if any is the library's, else "none".
---@package
---@param holder table
---@return string
function Search:authorOf(holder)
  local author = self.authors[holder]
  if author then return author end
  for _, member in next, holder do
    local its = type(member) == "function" and authorOf(member)
    author = (its == "script" or its == "library" and not author) and its or author
  end
  self.authors[holder] = author or "none"
  return self.authors[holder]
end

---Whether a class or a metatable is the library's own, and so constant.
---@package
---@param class table
---@return boolean
function Search:isBuiltIn(class) return self:authorOf(class) == "library" end

---Reads `receiver[key]` as Lua would, and watches each step: the field in every table along the chain of `__index`,
---even where it is nil, and the metatables that link them. If the chain leads to a function, the receiver escapes.
---@param receiver any
---@param key any
---@param itsLabel string
---@param stores? boolean whether the field is assigned, which may call `__newindex`
---@return any value nil if it comes from a function
---@return string label
function Search:field(receiver, key, itsLabel, stores)
  local holder, label = receiver, labelOf(itsLabel, key)
  for _ = 1, MOST_ANCESTORS do
    if type(holder) ~= "table" then break end
    local value, indirect = self:peek(holder, key, itsLabel)
    local metatable = value == nil and itsLabel ~= "_ENV" and metatableOf(holder)
    self:watch(indirect and INDEXED or FIELD, holder, key, value, label)
    if metatable == nil then self:watch(METATABLE, holder, nil, nil, "the metatable of " .. itsLabel) end
    if not metatable then return value, label end
    if not self:isBuiltIn(metatable) then
      self:watch(METATABLE, holder, nil, metatable, "the metatable of " .. itsLabel)
      self:watch(FIELD, metatable, "__index", rawget(metatable, "__index"), "the metatable of " .. itsLabel)
    end
    if stores and rawget(metatable, "__newindex") then break end
    holder = rawget(metatable, "__index")
    if holder == nil then return nil, label end
  end
  self:escape(receiver, itsLabel)
  return nil, label
end

---Watches all the fields of a table, and lets its keys and values escape.
---@package
---@param holder table
---@param label string
---@param isClass? boolean whether its functions count only if a script names them
---@param builtIn? table[] the library's classes, which may call what overrides their members
function Search:contents(holder, label, isClass, builtIn)
  local copy = {}
  for key, value in next, holder do
    copy[key], self.size = value, self.size + 1
    if self.size > MOST_VALUES then return end
    local kind = type(value)
    if kind == "string" then self:mention(value) end
    if type(key) ~= "string" and type(key) ~= "number" then self:escape(key, labelOf(label, key)) end
    if type(key) == "userdata" then self.keys[#self.keys + 1] = key end
    if isClass and kind == "function" and not self.everyMember and type(key) == "string" and not key:find "^__" then
      self:onceMentioned(key, self.escape, self, value, labelOf(label, key))
      for _, class in ipairs(key ~= "init" and not tree.FREE_NAMES[key] and builtIn or {}) do
        if rawget(class, key) then self:mention(key) end
      end
    elseif not (PLAIN[kind] or isMatrixLike(value) or isClass and key == "__index" and kind == "table") then
      self:escape(value, labelOf(label, key))
    end
  end
  self:watch(CONTENTS, holder, nil, copy, label)
end

---Watches the metatable of an object that has escaped, and its classes. A script's classes are watched in full. Of the
---library's, only `forward` is.
---@package
---@param object table
---@param label string
function Search:ancestry(object, label)
  local scripts, builtIn, held = {}, {}, records[object] and records[object].held
  if held then -- A module has a metatable of its own, which leads to `held`; that has one of its class's.
    self:escape(rawget(metatableOf(object), "__call"), label)
    self:contents(held, label)
    object, self.isHeld[held] = held, true
    if self.escaped[metatableOf(held)] then return end
    self.escaped[metatableOf(held)] = true
  end
  for _ = 1, MOST_ANCESTORS do
    local metatable = metatableOf(object)
    if not metatable then break end
    local class = rawget(metatable, "__index")
    if self:isBuiltIn(metatable) then
      self:escape(rawget(metatable, "__call"), label)
    elseif not rawequal(object, held) then
      self:watch(METATABLE, object, nil, metatable, "the metatable of " .. label)
      scripts[#scripts + 1] = metatable
    end
    if type(class) ~= "table" then break end
    table.insert(self:isBuiltIn(class) and builtIn or scripts, class)
    object = class
  end
  for _, class in ipairs(scripts) do
    if not self.inherited[class] then
      self.inherited[class] = true
      self:contents(class, label, true, builtIn)
    end
  end
  local forward = builtIn[1] and rawget(builtIn[1], "forward") -- which a script may yet replace
  if forward then self:watch(FIELD, builtIn[1], "forward", forward, label .. ".forward") end
end

---Watches a table that has escaped. How much of it depends on whose it is:
---
---  a script's table, or a module       all of its fields
---  a script's subclass of nn.Module    its fields, its `init`, and the methods that are mentioned
---  another object of the library's     only the fields that its metatable lists in `__watched`, as an optimizer's does
---@package
---@param value table
---@param label string
function Search:exploreTable(value, label)
  local metatable = metatableOf(value)
  local isOurs = metatable and not records[value] and self:isBuiltIn(metatable)
  local fields = isOurs and rawget(metatable, "__watched")
  local constructs = isOurs and not fields and rawget(metatable, "__newindex") and rawget(metatable, "__call")
  local author = isOurs and not fields and not rawequal(value, oa) and self:authorOf(value)
  local isScriptsClass = author == "script" or author == "none" and constructs
  if constructs then self:escape(self:field(value, "init", label)) end
  if not isOurs or isScriptsClass then self:contents(value, label, isOurs) end
  for _, key in ipairs(fields or {}) do self:escape(self:field(value, key, label)) end
  if metatable then self:ancestry(value, label) end
end

---A library function may wrap a script's code or model, as the result of `oa.customOp` does. It then holds them in an
---upvalue or in a table there, so this looks that far and no further.
---@package
---@param fn function
---@param label string
function Search:exploreBuiltIn(fn, label)
  for number = 1, math.huge do
    local value, name = upvalueOf(fn, number)
    if not name then return end
    local metatable = type(value) == "table" and name ~= "_ENV" and (metatableOf(value) or {})
    if authorOf(value) == "script" or metatable and (records[value] or rawget(metatable, "__watched")) then
      self:escape(value, records[value] and name or label)
    elseif metatable and not next(metatable) and self:authorOf(value) == "script" then
      for _, member in next, value do self:escape(authorOf(member) == "script" and member, label) end
    end
  end
end

---Watches all that a value holds or can reach.
---@param value any
---@param label string
function Search:escape(value, label)
  local kind = type(value)
  if PLAIN[kind] or math.type(value) or self.escaped[value] then return end
  local origin = kind == "function" and originOf(value)
  self.escaped[value] = true
  if kind == "table" then
    self:later(self.exploreTable, self, value, label)
  elseif origin == "script" then
    flow.enter(self, value)
  elseif rawequal(value, rawget(loaded._G or _G, "require")) then
    -- It may give any loaded module whose name is mentioned.
    for name in next, loaded do
      self:onceMentioned(name, function() self:escape(self:field(loaded, name, "package.loaded")) end)
    end
  elseif origin == "library" then
    self:exploreBuiltIn(value, label)
  elseif isSteady[value] == false or not (isSteady[value] or origin == "binding" or isMatrixLike(value)) then
    self.obstacle = self.obstacle or ("it can reach %s, which may give another result at every call"):format(label)
  end
end

---Plain tables among the arguments are part of the call's signature; this finds the objects in them.
---@package
---@param value any
---@param label string
function Search:argument(value, label)
  if type(value) == "string" then self:mention(value) end
  if type(value) ~= "table" or metatableOf(value) then return self:escape(value, label) end
  for key, inner in next, value do
    if type(key) ~= "string" and type(key) ~= "number" then self:escape(key, label) end
    if type(inner) ~= "number" then self:argument(inner, labelOf(label, key)) end
  end
end

---Any string has the methods that a script has added to `string` or to the metatable of strings. They count once their
---names are mentioned.
---@package
---@param holder table
function Search:stringMembers(holder)
  for name, value in next, holder do
    if name == "__index" and type(value) == "table" then
      if not rawequal(value, holder) then self:stringMembers(value) end
    elseif type(value) ~= "function" or authorOf(value) == "script" then
      self:onceMentioned(name, function() self:escape(self:field(holder, name, "string")) end)
      if tostring(name):find "^__" then self:mention(name) end
    end
  end
end

---Searches from the call `fn(...)`. Its arguments must already have a signature, which rules out cycles among them.
---@param fn function|table
---@param ... any
---@return oa.capture.Search
local function search(fn, ...)
  local self = setmetatable({
    places = {}, frames = {}, size = 0, tasks = {}, watched = {}, escaped = {}, members = { forward = true },
    authors = {}, isHeld = {}, keys = {}, inherited = {}, counters = {},
    everyMember = type(fn) == "function" and originOf(fn) == "library",
  }, Search)
  self:stringMembers(metatableOf "" or {})
  self:escape(fn, "fn")
  for position = 1, select("#", ...) do
    local value, label = select(position, ...), "argument " .. position
    if type(value) == "table" and metatableOf(value) then
      flow.pass(self, fn, position - 1, value, label)
    else
      self:argument(value, label)
    end
  end
  local done = 0
  while self.tasks[done + 1] and self.size <= MOST_VALUES and not self.obstacle do
    done = done + 1
    self.tasks[done][1](table.unpack(self.tasks[done], 2, 7))
  end
  self.tooLarge = self.size > MOST_VALUES
  if self.tooLarge then
    self.obstacle = ("it can reach more than %d Lua values, which are too many to check"):format(MOST_VALUES)
  end
  return self
end

return { search = search }
