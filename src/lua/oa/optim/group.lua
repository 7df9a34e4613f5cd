-- Parameters that share an optimizer's settings. Private to the library.

local native = require "oa.native"
local options = require "oa.options"
local state = require "oa.state"

local raise = native.raise

---Its settings read as fields, and `lr` may also be assigned.
---@class oa.optim.Group
---@field params oa.Matrix[]
---@field lr number
---@field settings table<string, any> private to the library
---@field rate oa.Matrix private to the library: `lr` as an "f32" `[1]` on the device, where a recorded step finds it

local lrRule = options.nonNegative()

local metatable = {}

---@param group oa.optim.Group
---@param name string
function metatable.__index(group, name)
  return group.settings[name]
end

---@param group oa.optim.Group
---@param name string
---@param value any
function metatable.__newindex(group, name, value)
  if name ~= "lr" then
    raise(("optimizer: of a group's settings only lr can be changed, not %s"):format(options.show(name)))
  end
  group.settings.lr = options.argument("setLr", "lr", value, lrRule)
  group.rate:fillInPlace(value)
  native.forbidRepeat() -- A replay would set this same rate again, where the next call may compute another.
end

---@param params oa.Matrix[] at least one
---@param settings table<string, any>
---@return oa.optim.Group
return function(params, settings)
  local rate = state.zerosBeside(params[1], { 1 }, "f32")
  local group = setmetatable({ params = params, settings = settings, rate = rate }, metatable)
  group.lr = settings.lr
  return group
end
