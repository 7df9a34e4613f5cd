-- Runs the SDL2 example, examples/embed/game/.
local support = require "spec.support"

local game = {
  POND = ('timeout 60 "$(dirname %s)/pond"'):format(support.binary),
  FISH = "examples/embed/game/fish.lua",
}

---The output of a game that must succeed.
function game.play(arguments)
  local output, ok = support.run(game.POND .. " " .. arguments)
  assert(ok, output)
  return output
end

return game
