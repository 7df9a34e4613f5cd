-- What the readers of published models share. Private to the library.

local options = require "oa.options"
local raise = require("oa.native").raise

local reading = {}

---What a reader finds.
---@class oa.models.Published
---@field architecture "gpt2"|"llama"
---@field config table<string, any>
---@field tensors table<string, oa.Matrix> all that the model must use, by their names in the file
---@field nameOf fun(path: string): string the file's name for a parameter
---@field isTransposed fun(path: string): boolean whether the file has that parameter as `[inputs, outputs]`
---@field tokenizer oa.Tokenizer

---@param message string formatted with the other arguments
---@param ... any
function reading.fail(message, ...)
  raise("models.fromPretrained: " .. message:format(...))
end

---Calls `parse(contents)`, and adds the name of the file to its error.
---@generic T
---@param path string
---@param parse fun(contents: any): T
---@param contents any
---@return T
function reading.parse(path, parse, contents)
  local ok, result = pcall(parse, contents)
  if not ok then
    reading.fail("%s: %s", path, tostring(result):match "^.-:%d+: [%w.]+: (.*)$" or tostring(result))
  end
  return result
end

---The settings of config.json, or the metadata of a GGUF file.
---@class oa.models.Settings
---@field values table<string, any>
---@field private path string
local Settings = {}
Settings.__index = Settings

---@param path string
---@param values table<string, any>
---@return oa.models.Settings
function reading.settings(path, values)
  return setmetatable({ path = path, values = values }, Settings)
end

---A setting that must follow `rule`, whose default stands in for an absent one.
---@param key string
---@param rule oa.options.Rule
---@return any
function Settings:need(key, rule)
  return options.argument("models.fromPretrained: " .. self.path, key, self.values[key], rule)
end

---The same for one that may stay absent.
---@param key string
---@param rule oa.options.Rule
---@return any
function Settings:find(key, rule)
  if self.values[key] ~= nil then
    return self:need(key, rule)
  end
end

---The settings in a nested table, or none if that is absent.
---@param key string
---@return oa.models.Settings
function Settings:within(key)
  return reading.settings(self.path .. ": " .. key, self:need(key, options.table {}))
end

---Refuses a setting that is present and has none of the values that follow.
---@param key string
---@param ... any
function Settings:allow(key, ...)
  local value, shown = self.values[key], {}
  for index, allowed in ipairs { ... } do
    if value == allowed then
      return
    end
    shown[index] = options.show(allowed)
  end
  if value ~= nil then
    local only = #shown > 0 and "; it must be " .. table.concat(shown, " or ") or ""
    reading.fail("%s: %s = %s is not supported%s", self.path, key, options.show(value), only)
  end
end

return reading
