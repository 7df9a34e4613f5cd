-- Reading data sets and cutting them into batches.

local text = require "oa.data.text"
local windows = require "oa.data.windows"

---@class oa.data
local data = {
  text = text.read,
  checksum = text.checksum,
  randomWindows = windows.random,
  windows = windows.consecutive,
}

return data
