-- Parameters that share an optimizer's settings. Private to the library.

local effects = require "oa.capture.effects"
local native = require "oa.native"
local options = require "oa.options"
local state = require "oa.state"

local groups = {}

---A learning rate.
---@class oa.optim.Pace
---@field matrix oa.Matrix "f32" `[1]` on the parameters' device, where a recorded step finds it
---@field number number|false the same before rounding, unless it was given as a matrix

---Its settings read as fields, and `lr` may also be assigned.
---@class oa.optim.Group
---@field params oa.Matrix[]
---@field lr number
---@field fixed table<string, any> private to the library: the settings other than `lr`
---@field pace oa.optim.Pace private to the library

local lrRule = options.kind("a number of at least 0, or a matrix of shape [1]", function(x)
  return type(x) == "number" and x >= 0 and x < 2 ^ 128 or options.hasShape(x, { 1 })
end)()

---@param list oa.optim.Group[]
---@param lr number|oa.Matrix
function groups.setLr(list, lr)
  local number = type(options.argument("setLr", "lr", lr, lrRule)) == "number" and lr
  local targets, sources, assignments = {}, {}, {}
  for index, group in ipairs(list) do
    targets[index], sources[index] = group.pace.matrix, lr
    assignments[3 * index - 2], assignments[3 * index - 1], assignments[3 * index] = group.pace, "number", number
  end
  native.callThenSet(assignments, state.restoreAll, targets, sources)
  effects.assignAgain(assignments)
end

---`__watched` lists the fields that a captured step must notice changes in.
local metatable = { __watched = { "params", "fixed" } }

---@param group oa.optim.Group
---@param name string
function metatable.__index(group, name)
  if name ~= "lr" then
    return group.fixed[name]
  end
  native.forbidRepeat "it reads a learning rate, which a replay would not"
  return group.pace.number or group.pace.matrix:scalar()
end

---@param group oa.optim.Group
---@param name string
---@param value any
function metatable.__newindex(group, name, value)
  if name ~= "lr" then
    native.raise(("optimizer: of a group's settings only lr can be changed, not %s"):format(options.show(name)))
  end
  groups.setLr({ group }, value)
end

---An array with the elements of each inner array in its place, as for `{ a:parameters(), b:parameters() }`.
---@param caller string
---@param name string
---@param list any[]
---@return any[]
function groups.joined(caller, name, list)
  local joined, arrayRule = {}, options.array()
  for _, item in ipairs(options.argument(caller, name, list, arrayRule)) do
    if arrayRule.accepts(item) then
      table.move(item, 1, #item, #joined + 1, joined)
    else
      joined[#joined + 1] = item
    end
  end
  return joined
end

---@param value any
---@return boolean
function groups.isGroup(value) return getmetatable(value) == metatable end

---@param params oa.Matrix[] at least one
---@param settings table<string, any> which the group takes over
---@return oa.optim.Group
function groups.new(params, settings)
  local pace = { matrix = state.zerosBeside(params[1], { 1 }, "f32"), number = 0 }
  local group = setmetatable({ params = params, fixed = settings, pace = pace }, metatable)
  groups.setLr({ group }, settings.lr)
  settings.lr = nil
  return group
end

return groups
