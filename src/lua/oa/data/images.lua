-- Image files.

local native = require "oa.native.images"
local options = require "oa.options"

local images = {}

local pathRule = options.kind("a file name", function(path)
  return type(path) == "string" and path ~= "" and not path:find("\0", 1, true)
end)()

---The matrix in an IDX file, plain or gzipped, on the CPU.
---@param path string
---@return oa.Matrix
function images.idx(path)
  return native["data.idx"](options.argument("data.idx", "the path", path, pathRule))
end

---Writes a PNG file, replacing an earlier one whole or not at all.
---@param path string
---@param image oa.Matrix "u8" `[H, W]`, or `[C, H, W]` for grey, grey with alpha, RGB or RGBA
function images.savePng(path, image)
  options.argument("data.savePng", "the path", path, pathRule)
  native["data.savePng"](path, options.argument("data.savePng", "the image", image, options.matrix()))
end

return images
