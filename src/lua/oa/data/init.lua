local images = require "oa.data.images"
local loader = require "oa.data.loader"
local text = require "oa.data.text"
local tokens = require "oa.data.tokens"
local windows = require "oa.data.windows"

---A path, or a file's contents as `{bytes = contents}`.
---@alias oa.data.Source string|{bytes: string}

---Reading data sets and cutting them into batches.
---@class oa.data
local data = {
  batches = loader.batches,
  loader = loader.new,
  csv = text.csv,
  text = text.read,
  checksum = text.checksum,
  idx = images.idx,
  image = images.read,
  savePng = images.savePng,
  encodePng = images.encodePng,
  tokens = tokens.open,
  saveTokens = tokens.save,
  randomWindows = windows.random,
  windows = windows.consecutive,
}

return data
