-- Reading data sets and cutting them into batches.

local batches = require "oa.data.batches"
local images = require "oa.data.images"
local text = require "oa.data.text"
local windows = require "oa.data.windows"

---@class oa.data
local data = {
  batches = batches,
  idx = images.idx,
  savePng = images.savePng,
  text = text.read,
  checksum = text.checksum,
  randomWindows = windows.random,
  windows = windows.consecutive,
}

return data
