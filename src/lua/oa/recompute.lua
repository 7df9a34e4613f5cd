-- oa.recompute: calls a function without keeping its intermediates, and calls it again for the backward pass.
-- The graph's side of that is in binding/recompute.c.
local native = require "oa.native"
local options = require "oa.options"
local state = require "oa.state"

local isMatrix, isPlainTable = native.isMatrix, options.isPlainTable

local CALLABLE = options.required(options.callable())

---The plain tables in `root` that hold an accepted value at some depth.
---@param root table
---@param accepts fun(value: any): boolean
---@return table<table, true>
local function holdersIn(root, accepts)
  local tables, parents, found = { root }, { [root] = {} }, {}
  for _, owner in ipairs(tables) do
    for _, value in next, owner do
      if accepts(value) then
        found[#found + 1] = owner
      elseif isPlainTable(value) then
        if not parents[value] then tables[#tables + 1], parents[value] = value, {} end
        table.insert(parents[value], owner)
      end
    end
  end
  local holders = {}
  for _, owner in ipairs(found) do
    for _, parent in ipairs(holders[owner] and {} or parents[owner]) do found[#found + 1] = parent end
    holders[owner] = true
  end
  return holders
end

---Copies `root` and the plain tables in it that hold accepted values, which are replaced. It shares all else.
---@param root table
---@param accepts fun(value: any): boolean
---@param replace fun(value: any): any
---@return table
local function replaced(root, accepts, replace)
  local holders, copies = holdersIn(root, accepts), {}
  local function copyOf(source)
    if copies[source] then return copies[source] end
    local copy = {}
    copies[source] = copy
    for key, value in next, source do
      copy[key] = accepts(value) and replace(value) or holders[value] and copyOf(value) or value
    end
    return copy
  end
  return copyOf(root)
end

-- A template is such a copy with a slot, `{ index }`, in the place of each matrix that was taken out.
local Slot = {}

---@param value any
---@return boolean
local function isSlot(value) return getmetatable(value) == Slot end

---@param values table
---@param accepts fun(value: any): boolean
---@return table template
---@return oa.Matrix[] matrices
local function takeOut(values, accepts)
  local matrices = {}
  return replaced(values, accepts, function(matrix)
    matrices[#matrices + 1] = matrix
    return setmetatable({ #matrices }, Slot)
  end), matrices
end

---@param template table
---@param matrices oa.Matrix[]
---@return table
local function fillIn(template, matrices)
  return replaced(template, isSlot, function(slot) return matrices[slot[1]] end)
end

---Where each slot of a template is, as the keys that lead to it.
---@param template table
---@return any[][]
local function pathsIn(template)
  local paths, holders = {}, holdersIn(template, isSlot)
  local function visit(owner, path)
    holders[owner] = nil
    for key, value in next, owner do
      path[#path + 1] = key
      if isSlot(value) then
        paths[value[1]] = { table.unpack(path) }
      elseif holders[value] then
        visit(value, path)
      end
      path[#path] = nil
    end
  end
  visit(template, {})
  return paths
end

---One run of a function.
---@class oa.recompute.Run
---@field matrices oa.Matrix[] those among the arguments, and then those that `asAtFirst` gave
---@field position? integer only in a second run: how many of them it has had
---@field outer? oa.recompute.Run the run that this one is part of

---The innermost run of each coroutine.
---@type table<thread|table, oa.recompute.Run>
local runs = setmetatable({}, { __mode = "k" })

---@return thread|table
local function thisThread() return coroutine.running() or runs end -- LuaJIT has no value for the main one.

---Calls `fn` in a run, and closes that after an error too.
---@param run oa.recompute.Run
---@param fn function
---@param arguments table as from table.pack
---@return table results as from table.pack
local function callIn(run, fn, arguments)
  local thread = thisThread()
  run.outer, runs[thread] = runs[thread], run
  local outcome = table.pack(pcall(fn, table.unpack(arguments, 1, arguments.n)))
  runs[thread] = run.outer
  if not outcome[1] then error(outcome[2], 0) end
  return table.pack(table.unpack(outcome, 2, outcome.n))
end

---@param run? oa.recompute.Run
---@param buffer oa.Matrix
---@return oa.Matrix
local function recall(run, buffer)
  if not run then return buffer end
  if run.position then
    run.position = run.position + 1
    return run.matrices[run.position] or native.raise "recompute: the second run called more layers than the first"
  end
  local copy = recall(run.outer, buffer):copy():keep() -- The scope of an inner run may be open.
  run.matrices[#run.matrices + 1] = copy
  return copy
end

---For a layer that reads a buffer and then changes it: what the buffer held when the first run came here.
---@param buffer oa.Matrix
---@return oa.Matrix
local function asAtFirst(buffer) return recall(runs[thisThread()], buffer) end

---Whether the caller is part of a second run.
---@return boolean
local function isRepeating()
  local run = runs[thisThread()]
  while run and not run.position do run = run.outer end
  return run ~= nil
end

---How a first run began.
---@class oa.recompute.Start
---@field template table of the arguments
---@field matrixCount integer how many matrices were among them
---@field device string
---@field key integer the random generator's
---@field count integer the same

---A function of its own, so that the rule captures no matrix.
---@param fn function
---@param start oa.recompute.Start
---@param paths any[][] of the results that need a gradient
---@return fun(saved: oa.Matrix[]): oa.Matrix[]
local function ruleFor(fn, start, paths)
  local function runAgain(saved)
    local results = callIn({ matrices = saved, position = start.matrixCount }, fn, fillIn(start.template, saved))
    local views = {}
    for i, path in ipairs(paths) do
      local found = results ---@type any
      for _, key in ipairs(path) do found = isPlainTable(found) and found[key] or nil end
      if not isMatrix(found) then
        native.raise(("recompute: the second run gave no matrix for result %d, as the first did"):format(path[1]))
      end
      views[i] = found:to(found:device()) -- The caller releases it, and `found` may be anyone's.
    end
    return views
  end
  return function(saved)
    local key, count = native.progress()
    native.moveGenerator(start.key, start.count)
    local ok, outcome = pcall(state.makeOn, start.device, native.scope, native.withGrad, runAgain, saved)
    native.moveGenerator(key, count)
    if not ok then error(outcome, 0) end
    return outcome
  end
end

---@param value any
---@return boolean
local function needsGradient(value) return isMatrix(value) and value:requiresGrad() end

---@param fn function
---@param arguments table as from table.pack
---@return ...
local function runFirst(fn, arguments)
  local template, matrices = takeOut(arguments, isMatrix)
  local newest, key, count, passes = native.newestNode(), native.progress()
  local start = { template = template, matrixCount = #matrices, device = native.device(), key = key, count = count }
  local results = callIn({ matrices = matrices }, fn, arguments)
  if select(3, native.progress()) ~= passes then
    native.raise "recompute: the function called backward, which its second run would do again; use oa.grad"
  end
  local layout, tracked = takeOut(results, needsGradient)
  if #tracked > 0 then
    results = fillIn(layout, native.recompute(tracked, matrices, newest, ruleFor(fn, start, pathsIn(layout))))
  end
  for i = start.matrixCount + 1, #matrices do matrices[i]:free() end
  return table.unpack(results, 1, results.n)
end

---Calls `fn(...)` in a scope, and keeps none of its intermediates: the backward pass calls `fn` again instead.
---That call gets the same arguments and random draws. Gradients also reach what `fn` closes over, such as parameters.
---@param fn function|table a function or a module
---@param ... any
---@return any ... what `fn` returns
local function recompute(fn, ...)
  options.argument("recompute", "fn", fn, CALLABLE)
  if not native.isTracking() then return native.scope(fn, ...) end
  return native.scope(runFirst, fn, table.pack(...))
end

return { recompute = recompute, asAtFirst = asAtFirst, isRepeating = isRepeating }
