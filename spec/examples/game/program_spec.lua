local game = require "spec.examples.game.support"
local support = require "spec.support"

local POND, FISH, play = game.POND, game.FISH, game.play

-- A script whose `act` runs `code`, which may use `calls`, and whose `save` gives its name.
local function version(name, code)
  return ([[
    local calls = 0
    function start(_, inherited) print("%s follows " .. tostring(inherited)) end
    function act() calls = calls + 1 %s end
    function learn() end
    function save() return "%s" end
  ]]):format(name, code, name)
end

describe("the game", function()
  it("gives one result for a seed", function()
    local function seeded(seed) return play(("--headless --frames 240 --seed %d %s"):format(seed, FISH)) end
    assert.equal(seeded(7), seeded(7))
    assert.not_equal(seeded(7), seeded(8))
  end)

  it("draws, and reports its frame times", function()
    local output, ok = support.run(("SDL_VIDEODRIVER=dummy %s --frames 10 %s"):format(POND, FISH))
    assert(ok, output)
    assert.matches("10 frames, [%d.]+ per second\nwork in a frame: median [%d.]+ ms, 99%% ", output)
  end)

  it("reloads a changed script, and keeps the old one if the new one is broken", function()
    local path = support.writeFile(support.temporaryFolder() .. "/script.lua", version("first", "print 'first acts'"))
    local pond <close> = assert(io.popen(("%s --headless %s 2>&1"):format(POND, path)))
    local function expect(text)
      repeat local line = assert(pond:read(), "the game ended before: " .. text) until line:find(text, 1, true)
    end
    local function change(source) assert(os.rename(support.writeFile(path .. ".new", source), path)) end

    expect "first follows nil"
    for source, message in pairs {
      ["function ("] = "script.lua:1: <name> expected",
      ["local nothing"] = "the script defines no function start",
      ["io.open 'x'"] = "script.lua:1: attempt to index a nil value",
      [version("late", "assert(calls < 20, 'worn out')")] = "script.lua:3: worn out",
      [version("greedy", "oa.zeros { 2 ^ 28 }")] = "script.lua:3: zeros: ",
      [version("endless", "while true do end")] = "deadline",
    } do
      change(source)
      expect(message)
      expect "first acts"
    end
    assert(os.remove(path))
    expect("cannot read " .. path)
    expect "first acts"
    change(version("second", "print 'second acts'"))
    expect "second follows first"
    expect "second acts"
  end)

  it("lists its flags, and refuses bad arguments and a script that it cannot start", function()
    for arguments, expected in pairs {
      ["--help"] = { 0, "usage: pond" },
      [""] = { 2, "usage: pond" },
      ["--seed 1.5 " .. FISH] = { 2, "expected a whole number from 0 to 2147483647, got '1.5'" },
      ["--headless absent.lua"] = { 1, "cannot read absent.lua" },
    } do
      local output, _, status = support.run(POND .. " " .. arguments)
      assert.equal(expected[1], status)
      assert.matches(expected[2], output, 1, true)
    end
  end)
end)
