-- The tiny published models, and copies of them to spoil.
require "oa"
local files = require "oa.native.files"
local support = require "spec.support"

local pretrained = { FIXTURES = "spec/fixtures/pretrained/" }

---Copies a model's folder, with some settings of config.json changed.
function pretrained.copy(name, changes)
  local folder = support.temporaryFolder()
  assert(select(2, support.run(("cp %s%s/* %s"):format(pretrained.FIXTURES, name, support.quote(folder)))))
  local config = files.decodeJson(support.readFile(folder .. "/config.json"))
  for key, value in pairs(changes or {}) do
    config[key] = value
  end
  support.writeFile(folder .. "/config.json", files.encodeJson(config))
  return folder
end

return pretrained
