-- Fashion-MNIST, which Debian packages as dataset-fashion-mnist, for the examples that learn from it.

local oa = require "oa"
local cli, data = oa.cli, oa.data

local dataset = {}

---@type oa.cli.Flag
dataset.flag = {
  name = "data",
  placeholder = "FOLDER",
  default = "/usr/share/datasets/fashion-mnist",
  help = "the IDX files",
}

---@param path string of an IDX file, which may also be there with ".gz" added
---@return oa.Matrix
local function readIdx(path)
  for _, candidate in ipairs { path .. ".gz", path } do
    local file = io.open(candidate, "rb")
    if file then
      file:close()
      return data.idx(candidate)
    end
  end
  return cli.fail("cannot read %s.gz; run `apt-get install dataset-fashion-mnist`, or name a folder with --data", path)
end

---@param folder string
---@param part "train"|"t10k"
---@return oa.Matrix[] set the images `[N, H, W]` and their labels `[N]`, on the current device
function dataset.read(folder, part)
  local stem = folder .. "/" .. part
  local images, labels = readIdx(stem .. "-images-idx3-ubyte"), readIdx(stem .. "-labels-idx1-ubyte")
  if #images:shape() ~= 3 or #labels:shape() ~= 1 or #images ~= #labels or images:size() == 0 then
    local shapes = { table.concat(images:shape(), ", "), table.concat(labels:shape(), ", ") }
    cli.fail("%s-* must hold images [N, H, W] and N labels, got [%s] and [%s]", stem, shapes[1], shapes[2])
  end
  return { images:to(oa.device()), labels:to(oa.device()) }
end

---Bytes `[N, H, W]` to `[N, 1, H, W]` in [-1, 1].
---@param images oa.Matrix
---@return oa.Matrix
function dataset.prepare(images)
  return (images:cast "f32" / 127.5 - 1):unsqueeze(1)
end

return dataset
