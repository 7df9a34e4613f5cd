-- Writes the inputs that fuzzing starts from into a folder for each target: oa-lua spec/fuzz/seeds.lua FOLDER

local lfs = require "lfs"
local oa = require "oa"
local gzip = require "spec.formats.gzip"
local support = require "spec.support"

local root = assert(arg[1], "name the folder")
local count = 0

local function add(target, bytes)
  count = count + 1
  lfs.mkdir(root .. "/" .. target)
  support.writeFile(("%s/%s/%d"):format(root, target, count), bytes)
end

local function addFixtures(target, ...)
  for _, name in ipairs { ... } do
    add(target, support.readFile("spec/fixtures/" .. name))
  end
end

local numbers = oa.arange(6):reshape { 2, 3 }

addFixtures("safetensors", "python.safetensors")
add("safetensors", oa.serialize({ w = numbers }, { k = "v" }))
addFixtures("npy", "files/version1.npy", "files/version2.npy", "files/objects.npy")
add("npy", (oa.serialize(numbers):gsub("False,", "True, "):gsub("<i4", ">u4")))
addFixtures("npz", "files/plain.npz", "files/compressed.npz", "files/zip64.npz")
addFixtures("gguf", "python.gguf")

for _, name in ipairs { "mlp", "gru" } do
  local model, inputsAt = require("spec.onnx.samples")[name]()
  oa.onnx.export(root .. "/model.onnx", model, inputsAt(1))
  add("onnx", support.readFile(root .. "/model.onnx"))
end

for code, size in pairs { [0x08] = 1, [0x0B] = 2, [0x0E] = 8 } do
  local idx = string.pack(">I2BBI4I4", 0, code, 2, 2, 3) .. ("\200"):rep(6 * size)
  add("idx", idx)
  add("idx", gzip(idx))
end

-- The first bytes of these choose options; see readers.c.
for _, text in ipairs {
  "a,b\n1,2.5\n-3e2,inf\n",
  '\u{FEFF}Title;;\r\n\r\nb;a;c\r\n1.234,5;"x";NA\r\n\u{2212}2\u{A0}000;"y\n""z""";\r\n',
  "sep=\t\n1'000\tx\n16777217\tX.\n3\tx",
  '0,1,2\n"1,234",5,6\n',
} do
  add("csv", "\0\0\0" .. text)
  add("csv", "\1\4\12" .. text)
end
add("tokens", "\0\0\1\3" .. oa.serialize(oa.arange(6)))
add("tokens", "\2\2\1\3" .. ("\1\2"):rep(6))

for name, bytes in pairs(oa.load "spec/fixtures/files/images.safetensors") do
  if not name:find "%.pixels$" then add("image", oa.copyToHost(bytes)) end
end

-- Each op, with operands of 4 to 1 dims.
local position = 0
for _ in pairs(require("oa.native").ops) do
  for fewerDims = 0, 3 do
    add("ops", string.pack(">I2B", position, fewerDims) .. ("\0"):rep(96))
  end
  position = position + 1
end
