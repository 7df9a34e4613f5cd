local support = require "spec.support"

describe("the README's example", function()
  it("learns exclusive or", function()
    local printed
    local environment = setmetatable({ print = function(value) printed = value end }, { __index = _G })
    local code = assert(support.readFile("README.md"):match "```lua\n(.-)```")
    require("oa").setRngSeed(1)
    assert(load(code, "=README.md", "t", environment))()
    support.assertClose({ { 1, 0 }, { 0, 1 }, { 0, 1 }, { 1, 0 } }, printed, 0.05)
  end)
end)
