-- Image files.

local oa = require "oa"
local native = require "oa.native.images"
local options = require "oa.options"
local raise = require("oa.native").raise
local sources = require "oa.sources"
local state = require "oa.state"

local images = {}

local LUMA = { 0.299, 0.587, 0.114 } -- ITU-R BT.601, as JPEG has it
local WHITE = { u8 = 0xFF, i32 = 0xFFFF }
local WIDE_ADVICE = 'pass {dtype = "f32"} for 0 to 1, or "i32" for 0 to 65535'

local schema = options.declare("data.image", {
  channels = options.kind("1, 3 or 4", function(value) return value == 1 or value == 3 or value == 4 end)(),
  dtype = options.oneOf({ "u8", "i32", "f32" }, "u8"),
})

---The matrix in an IDX file, plain or gzipped, on the CPU.
---@param source oa.data.Source
---@return oa.Matrix
function images.idx(source, ...)
  options.noMore("data.idx", 1, ...)
  return native["data.idx"](source)
end

---@param image oa.Matrix `[C, H, W]`, with 1 to 4 channels
---@param channels integer 1, 3 or 4
---@return oa.Matrix
local function withChannels(image, channels)
  local dtype, height, width = image:dtype(), image:size(1), image:size(2)
  local colour = image:subscript { { 0, #image < 3 and 1 or 3 } }
  if channels == 1 and #colour == 3 then
    local luma = colour[0]:cast "f32" * LUMA[1] + colour[1]:cast "f32" * LUMA[2] + colour[2]:cast "f32" * LUMA[3]
    return (luma + 0.5):cast(dtype):reshape { 1, height, width }
  end
  colour = colour:expand { math.min(channels, 3), height, width }
  if channels < 4 then
    return colour:copy()
  end
  local alpha = #image % 2 == 0 and image[#image - 1] or oa.full({ height, width }, WHITE[dtype], dtype)
  return oa.concat({ colour, alpha:reshape { 1, height, width } }, 0)
end

---@param source oa.data.Source
---@param settings table<string, any>
---@return oa.Matrix
local function decode(source, settings)
  local image = native["data.image"](source)
  if image:dtype() == "i32" and settings.dtype == "u8" then
    raise(("data.image: %s has 16 bits a sample; %s"):format(sources.name(source), WIDE_ADVICE))
  end
  if settings.channels and settings.channels ~= #image then
    image = withChannels(image, settings.channels)
  end
  if settings.dtype == "f32" then
    return image:cast "f32" / WHITE[image:dtype()]
  end
  return image:dtype() == settings.dtype and image or image:cast(settings.dtype)
end

---A PNG or JPEG image as `[C, H, W]` on the CPU, turned upright as its EXIF orientation says.
---@param source oa.data.Source
---@param given? {channels?: 1|3|4, dtype?: "u8"|"i32"|"f32"} "f32" scales the samples to [0, 1]
---@return oa.Matrix
function images.read(source, given, ...)
  options.noMore("data.image", 2, ...)
  return oa.scope(state.makeOn, "cpu", decode, source, options.check("data.image", given, schema))
end

---A mask is black and white.
---@param image any
---@return any
local function asSamples(image)
  return oa.isMatrix(image) and image:dtype() == "bool" and image:cast "u8" * WHITE.u8 or image
end

---Writes a PNG file, replacing an earlier one whole or not at all.
---@param path string
---@param image oa.Matrix "u8" or "bool" `[H, W]`, or `[C, H, W]` for grey, grey with alpha, RGB or RGBA
function images.savePng(path, image, ...)
  options.noMore("data.savePng", 2, ...)
  native["data.savePng"](path, asSamples(image))
end

---The bytes that `savePng` would write.
---@param image oa.Matrix
---@return string
function images.encodePng(image, ...)
  options.noMore("data.encodePng", 1, ...)
  return native["data.encodePng"](asSamples(image))
end

return images
