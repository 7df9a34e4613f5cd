-- The base class of every model family.

local check = require "oa.check"
local nn = require "oa.nn"
local raise = require("oa.native").raise

---A module that is built from one table of plain values, its config, and so can be built again from a checkpoint.
---@class oa.models.Model: oa.nn.Module
---@field architecture string the name under which its class was registered
---@field config table<string, any> the constructor's argument, with the defaults filled in
---@field schema table<string, oa.check.Rule> of the class: the rule for each field of the config
local Model = nn.Module:extend "Model"

---How errors name the model.
---@protected
---@return string
function Model:errorName()
  return "models." .. getmetatable(self).__name
end

---For `init`: checks its argument against the class's `schema`, and keeps the result as `self.config`.
---@param given? table
---@return table<string, any> config
function Model:configure(given)
  self.config = check.options(self:errorName(), given, self.schema)
  return self.config
end

---Raises an error that names the model.
---@param message string formatted with the other arguments, as by `string.format`
---@param ... any
function Model:fail(message, ...)
  raise(self:errorName() .. ": " .. message:format(...))
end

---The architecture and the config, as plain values for a checkpoint. `models.fromTable` makes a fresh model of them.
---@return {architecture: string, config: table}
function Model:toTable()
  return { architecture = self.architecture, config = self.config }
end

return Model
