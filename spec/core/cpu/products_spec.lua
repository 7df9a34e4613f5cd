local instructionSets = require "spec.core.cpu.instruction_sets"

instructionSets.describeEach("products", function(set)
  it("are exact, and the same on any threads", function()
    instructionSets.runLua(set, "require 'spec.core.cpu.products'()")
  end)
end)
