-- Learning is judged by frames, never by the clock.
local game = require "spec.examples.game.support"

local FISH, play = game.FISH, game.play

local function rewardInLastSeconds(output)
  local total, seconds = 0, 0
  for second, reward in output:gmatch "second (%d+): reward (%-?%d+)" do
    if tonumber(second) > 20 then total, seconds = total + tonumber(reward), seconds + 1 end
  end
  assert.equal(20, seconds)
  return total / seconds
end

describe("the game", function()
  for seed = 1, 3 do
    it("has fish that far outdo their untrained selves within 40 seconds, with seed " .. seed, function()
      local run = ("--headless --frames 2400 --seed %d %s"):format(seed, FISH)
      local untrained, trained = rewardInLastSeconds(play("--budget 0 " .. run)), rewardInLastSeconds(play(run))
      assert(trained > untrained + 10, ("%.1f a second, untrained %.1f"):format(trained, untrained))
    end)
  end
end)
