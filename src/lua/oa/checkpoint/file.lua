-- The checkpoint as a safetensors file: its version and its checksum. Private to the library.

local codec = require "oa.checkpoint.codec"
local files = require "oa.native.files"
local options = require "oa.options"
local raise = require("oa.native").raise
local sources = require "oa.sources"

local file = {}

local VERSION = "1"
local SECTIONS = { "objects", "values", "random" }

---@class oa.checkpoint.Contents
---@field objects table<string, any> state dicts
---@field values table<string, any>
---@field random {key: integer, count: integer}

---Covers the encoded contents and every matrix's name, dtype, shape and elements.
---@param json string
---@param matrices table<string, oa.Matrix>
---@return string
local function checksum(json, matrices)
  local crc = files.crc32(json)
  for name, matrix in pairs(matrices) do
    local heading = ("%s %s %s"):format(name, matrix:dtype(), options.showShape(matrix:shape()))
    -- Summed, so that the order of the matrices does not matter.
    crc = crc + files.crc32(matrix, files.crc32(heading))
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
---@param matrices table<string, oa.Matrix>
---@return oa.checkpoint.Contents
local function decodeContents(json, matrices)
  local tree, contents = files.decodeJson(json), {}
  for _, section in ipairs(SECTIONS) do
    contents[section] = codec.decode(tree[section], matrices)
  end
  return contents
end

---@param caller string
---@param source oa.data.Source
---@return oa.checkpoint.Contents
function file.read(caller, source)
  local function refuse(reason)
    raise(("%s: %s %s"):format(caller, sources.name(source), reason))
  end
  local matrices, metadata = sources.load(caller, source)
  if not (metadata and metadata.oaCheckpoint) then
    refuse "is not a checkpoint; read plain weights with oa.load"
  elseif metadata.oaCheckpoint ~= VERSION then
    refuse(("has format version %s, but this build reads %s"):format(options.show(metadata.oaCheckpoint), VERSION))
  elseif not metadata.contents or metadata.checksum ~= checksum(metadata.contents, matrices) then
    refuse "is damaged: its checksum does not match its contents"
  end
  local ok, contents = pcall(decodeContents, metadata.contents, matrices)
  if not ok then
    refuse("is damaged: " .. tostring(contents))
  end
  return contents
end

return file
