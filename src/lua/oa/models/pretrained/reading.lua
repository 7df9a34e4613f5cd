-- What the readers of published models share. Private to the library.

local raise = require("oa.native").raise

local reading = {}

---What a reader finds.
---@class oa.models.Published
---@field architecture "gpt2"|"llama"
---@field config table<string, any>
---@field tensors table<string, oa.Matrix> all that the model must use, by their names in the file
---@field nameOf fun(path: string): string the file's name for a parameter
---@field isTransposed fun(path: string): boolean whether the file has that parameter as `[inputs, outputs]`
---@field tokenizer oa.tokenizer.Pretrained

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

return reading
