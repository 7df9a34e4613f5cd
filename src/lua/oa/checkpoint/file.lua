-- The checkpoint as a safetensors file: its version, its checksum, and reading it a matrix at a time.
-- Private to the library.

local oa = require "oa"
local codec = require "oa.checkpoint.codec"
local files = require "oa.native.files"
local options = require "oa.options"
local raise = require("oa.native").raise
local sources = require "oa.sources"
local state = require "oa.state"

local file = {}

local VERSION = "1"
local SECTIONS = { "objects", "values", "random" }

---@class oa.checkpoint.Contents
---@field objects table<string, any> state dicts
---@field values table<string, any>
---@field random {key: integer, count: integer}

---A matrix that is still in the file.
---@class oa.checkpoint.Tensor
---@field dtype string
---@field shape integer[]
local Tensor = {}

---@param value any
---@return boolean
function file.isTensor(value)
  return getmetatable(value) == Tensor
end

---Covers the encoded contents and every matrix's name, dtype, shape and elements.
---@param json string
---@param matrices table<string, any> matrices or, with `handle`, the tensors of that open file
---@param handle? userdata
---@return string
local function checksum(json, matrices, handle)
  local crc = files.crc32(json)
  for name, m in pairs(matrices) do
    local dtype, shape = handle and m.dtype or m:dtype(), handle and m.shape or m:shape()
    local heading = files.crc32(("%s %s %s"):format(name, dtype, options.showShape(shape)))
    -- Summed, so that the order of the matrices does not matter.
    crc = crc + (handle and files.storedCrc32(handle, m, heading) or files.crc32(m, heading))
  end
  return ("%08x"):format(crc % 0x100000000)
end

---What `oa.save` and `oa.serialize` take.
---@param subject string starts an error
---@param contents oa.checkpoint.Contents
---@return table<string, oa.Matrix> matrices
---@return table<string, string> metadata
function file.encode(subject, contents)
  local encoder = codec.encoder(function(reason)
    raise(("%s: %s"):format(subject, reason))
  end)
  local members = {}
  for index, section in ipairs(SECTIONS) do
    members[index] = ('"%s":%s'):format(section, encoder:encode(contents[section], section, 0))
  end
  local json = "{" .. table.concat(members, ",") .. "}"
  return encoder.matrices, { oaCheckpoint = VERSION, contents = json, checksum = checksum(json, encoder.matrices) }
end

---@param json string
---@param tensors table<string, oa.checkpoint.Tensor>
---@return oa.checkpoint.Contents
local function decodeContents(json, tensors)
  local tree, contents = files.decodeJson(json), {}
  for _, section in ipairs(SECTIONS) do
    contents[section] = codec.decode(tree[section], tensors)
  end
  return contents
end

---@param subject string starts an error
---@param handle userdata
---@param tensors table<string, oa.checkpoint.Tensor>
---@param metadata table<string, string> nil for an .npy file
---@return oa.checkpoint.Contents
local function verify(subject, handle, tensors, metadata)
  local function refuse(reason)
    raise(("%s %s"):format(subject, reason))
  end
  local _, any = next(metadata and tensors or {})
  if not (metadata and metadata.oaCheckpoint) or type(any) == "userdata" then -- GGUF has metadata too.
    refuse "is not a checkpoint; a Lua program reads plain weights with oa.load"
  elseif metadata.oaCheckpoint ~= VERSION then
    refuse(("has format version %s, but this build reads %s"):format(options.show(metadata.oaCheckpoint), VERSION))
  elseif not metadata.contents or metadata.checksum ~= checksum(metadata.contents, tensors, handle) then
    refuse "is damaged: its checksum does not match its contents"
  end
  for _, tensor in pairs(tensors) do
    setmetatable(tensor, Tensor)
  end
  local ok, contents = sources.try(decodeContents, metadata.contents, tensors)
  if not ok then
    refuse("is damaged: " .. tostring(contents))
  end
  return contents
end

---Checks the whole file, and returns what `use` makes of it. The contents have tensors in the place of matrices. The
---file stays open meanwhile, so a save that replaces it goes unnoticed.
---@generic T
---@param caller string
---@param source oa.data.Source
---@param use fun(contents: oa.checkpoint.Contents, handle: userdata): T
---@return T
function file.open(caller, source, use)
  sources.check(caller, source)
  local origin = sources.name(source)
  local bytes = type(source) == "table" and source.bytes or nil
  local handle, tensors, metadata = files.openStored { caller, origin, bytes = bytes }
  local ok, result = pcall(function()
    return use(verify(caller .. ": " .. origin, handle, tensors, metadata), handle)
  end)
  files.closeStored(handle)
  if not ok then
    error(result, 0)
  end
  return result
end

---A copy of a part of the contents, with its tensors read into new matrices on the CPU.
---@param handle userdata
---@param value any
---@param matrices table<oa.checkpoint.Tensor, oa.Matrix> those that were read before, which this adds to
---@return any
function file.fetch(handle, value, matrices)
  if file.isTensor(value) then
    if not matrices[value] then
      matrices[value] = state.makeOn("cpu", oa.zeros, value.shape, value.dtype)
      files.fillFromStored(handle, { matrices[value] }, { value }, {})
    end
    return matrices[value]
  elseif not options.isPlainTable(value) then
    return value
  end
  local copy = {}
  for key, field in pairs(value) do
    copy[key] = file.fetch(handle, field, matrices)
  end
  return copy
end

---The contents with their matrices.
---@param caller string
---@param source oa.data.Source
---@param wanted? string[] the only objects to read
---@return oa.checkpoint.Contents
function file.read(caller, source, wanted)
  return file.open(caller, source, function(contents, handle)
    if wanted then
      local objects = {}
      for _, name in ipairs(wanted) do
        objects[name] = contents.objects[name]
      end
      contents.objects = objects
    end
    return file.fetch(handle, contents, {})
  end)
end

return file
