-- Returns a function that makes up to 65,535 bytes a gzip file of one stored block.
local checksum = require("oa").data.checksum

return function(bytes)
  local block = string.pack("<BI2I2", 1, #bytes, #bytes ~ 0xFFFF) .. bytes
  return "\31\139\8\0\0\0\0\0\0\3" .. block .. string.pack("<I4I4", checksum(bytes), #bytes)
end
