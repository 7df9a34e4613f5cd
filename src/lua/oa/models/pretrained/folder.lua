-- Reads a model that `transformers` saved: config.json, tokenizer.json and safetensors. Private to the library.

local oa = require "oa"
local Settings = require "oa.models.pretrained.settings"
local files = require "oa.native.files"
local options = require "oa.options"
local readConfig = require "oa.models.pretrained.config"
local readVocabulary = require "oa.models.pretrained.vocabulary"
local reading = require "oa.models.pretrained.reading"
local sampling = require "oa.models.pretrained.sampling"

local fail = reading.fail

---Gives the path of one of a model's files, or nil if the model has no such file.
---@alias oa.models.Locate fun(name: string): string?

---@class oa.models.Folder
---@field source string
---@field locate oa.models.Locate
---@field ignored oa.models.Ignored
local Folder = {}
Folder.__index = Folder

---@param name string
---@return string path
function Folder:need(name)
  return self.locate(name) or fail("%s has no %s", self.source, name)
end

---The fields of a JSON file, or none if it is absent. Its numbers are read as doubles, because `transformers` writes
---"no limit" as an integer of 31 digits.
---@param name string
---@return oa.models.Settings
function Folder:json(name)
  local path = self.locate(name)
  if not path then
    return Settings.new(name, {}, self.ignored)
  end
  local values = reading.parse(path, files.decodeJsonDoubles, oa.data.text(path))
  if type(values) ~= "table" or type(next(values)) == "number" then
    fail("%s is not a JSON object", path)
  end
  return Settings.new(path, values, self.ignored)
end

local shardRule = options.kind("the name of a file in the same folder", function(name)
  return type(name) == "string" and name:find "^[%w_-][%w._-]*$" ~= nil
end)()

---@param folder oa.models.Folder
---@return string[] paths
local function weightFiles(folder)
  local paths, seen = { folder.locate "model.safetensors" }, {}
  if paths[1] then
    return paths
  elseif not folder.locate "model.safetensors.index.json" then
    fail("%s has no model.safetensors, whole or in shards; PyTorch's .bin files are not read", folder.source)
  end
  local shards = folder:json("model.safetensors.index.json"):within "weight_map"
  for _, tensor in ipairs(options.sortedKeys(shards.values)) do
    local name = shards:need(tensor, shardRule)
    paths[#paths + 1] = not seen[name] and folder:need(name) or nil
    seen[name] = true
  end
  return paths
end

---@param folder oa.models.Folder
---@param format oa.models.FolderFormat
---@param head string
---@return table<string, oa.Matrix>
local function readTensors(folder, format, head)
  local tensors, body = {}, format.body
  for _, path in ipairs(weightFiles(folder)) do
    for name, tensor in pairs((oa.load(path, { mmap = true }))) do
      local key = (name:sub(1, #body) == body or name:sub(1, #head + 1) == head .. ".") and name or body .. name
      if tensors[key] then
        fail("%s holds the tensor %s twice", folder.source, key)
      end
      tensors[key] = not reading.matches(key, format.skipped) and tensor or nil
    end
  end
  return tensors
end

---As in `transformers`, the fields about generating in config.json count only without generation_config.json.
---@param folder oa.models.Folder
---@param settings oa.models.Settings config.json
---@param config table<string, any> receives `endTokens` and `generation`
local function readGeneration(folder, settings, config)
  config.endTokens = sampling.endTokens(settings)
  if not folder.locate "generation_config.json" then
    config.generation = sampling.fromJson(settings, true)
    return
  end
  local own = folder:json "generation_config.json"
  config.endTokens, config.generation = sampling.endTokens(own) or config.endTokens, sampling.fromJson(own, false)
  own:finish()
  sampling.pass(settings)
end

---The small files come first, so that a model is refused before its weights are downloaded.
---@param source string
---@param locate oa.models.Locate
---@param ignored oa.models.Ignored
---@return oa.models.Found
return function(source, locate, ignored)
  local folder = setmetatable({ source = source, locate = locate, ignored = ignored }, Folder)
  folder:need "config.json"
  local settings = folder:json "config.json"
  local family, format, config = readConfig(settings)
  readGeneration(folder, settings, config)
  settings:finish()
  if next(folder:json("adapter_config.json").values) then
    fail("%s has an adapter_config.json; PEFT's adapters are not supported, so merge it into the weights", source)
  end
  local tokenizer = readVocabulary(folder, settings, format.tokenizerClass)

  local layers = family.published --[[@as oa.models.Published]]
  local tensors = readTensors(folder, format, layers.head)
  local headName, embeddingName = layers.head .. ".weight", layers.embedding .. ".weight"
  local head, embedding = tensors[headName], tensors[embeddingName]
  if config.tied and head and embedding then
    -- As in `transformers`, a saved head that differs from the embedding outranks the config.
    config.tied = files.crc32(head) == files.crc32(embedding)
    tensors[headName] = not config.tied and head or nil
  elseif config.tied and head then
    tensors[embeddingName], tensors[headName] = head, nil
  end
  return {
    family = family,
    config = config,
    tensors = tensors,
    tokenizer = tokenizer,
    nameOf = function(path) return path end,
    isTransposed = function(path) return reading.matches(path, format.transposed) end,
  }
end
