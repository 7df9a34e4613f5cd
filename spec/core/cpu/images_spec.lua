local instructionSets = require "spec.core.cpu.instruction_sets"

instructionSets.describeEach("convolutions, pools and batch norms", function(set)
  it("are right by every method, and the same on any threads", function()
    instructionSets.run(set, "spec/core/cpu/images.lua")
  end)
end)
