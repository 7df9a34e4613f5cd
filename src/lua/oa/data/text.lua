-- Text files.

local oa = require "oa"
local files = require "oa.native.files"
local options = require "oa.options"
local raise = require("oa.native").raise

local text = {}

---The contents of a UTF-8 file, without a byte-order mark and with every line ending as "\n".
---@param path string
---@return string
function text.read(path)
  local file, openProblem = io.open(options.argument("data.text", "the path", path, options.string()), "rb")
  if not file then
    return raise("data.text: cannot open " .. openProblem)
  end
  local contents, readProblem = file:read "a"
  file:close()
  if not contents then
    return raise(("data.text: cannot read %s: %s"):format(path, readProblem))
  end

  local valid, faultAt = utf8.len(contents)
  faultAt = valid and contents:find("\0", 1, true) or faultAt -- UTF-16 can pass for UTF-8 but for its zero bytes.
  if faultAt then
    local _, lineEnds = contents:sub(1, faultAt):gsub("\n", "\n")
    local fault = ("byte 0x%02X on line %d"):format(contents:byte(faultAt), lineEnds + 1)
    raise(("data.text: %s is not UTF-8 text (%s); if it is UTF-16 or Latin-1, save it as UTF-8"):format(path, fault))
  end
  return (contents:gsub("^\239\187\191", ""):gsub("\r\n?", "\n"))
end

local contentsRule = options.kind("a string or a matrix", function(value)
  return type(value) == "string" or oa.isMatrix(value)
end)()

---The CRC-32 of a string, or of a matrix's elements: a way to tell that a resumed run sees the same data.
---@param contents string|oa.Matrix
---@return integer
function text.checksum(contents)
  return files.crc32(options.argument("data.checksum", "the contents", contents, contentsRule))
end

return text
