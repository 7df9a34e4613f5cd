-- A name that is near no known one gets no suggestion, which would only mislead.
local oa = require "oa"
local support = require "spec.support"

describe("a name that is far from all", function()
  it("options gets the list of them", function()
    local parameters = oa.nn.Linear(1, 1):parameters()
    support.assertFails(function() oa.optim.Adam(parameters, { learningRate = 1 }) end, "it takes betas, eps, lr, ")
    support.assertFails(function() oa.nn.ReLU { inplace = true } end, "it takes none")
  end)

  it("flags is sent to the usage", function()
    local output = support.run(support.binary .. " examples/train_gpt.lua --epochs 5")
    assert.equal("train_gpt.lua: unknown flag --epochs; see --help\n", output)
  end)
end)

describe("a name of other mathematics", function()
  it("is never suggested", function()
    local hints, names = require "oa.binary.hints", require "oa.binary.names"
    for owner, absent in pairs {
      [oa] = "acosh log10 erfc nansum softmin selu conv3d relu_",
      [oa.nn] = "ReLU6 SELU GLU Conv3d BatchNorm3d Softmin",
      [oa.optim] = "Adamax NAdam RAdam ASGD",
    } do
      for name in absent:gmatch "%S+" do
        assert.is_nil(hints.likely(name, names.of(owner)), name)
      end
    end
    assert.equal("reduceMax", hints.likely("amax", names.of(oa)))
  end)
end)
