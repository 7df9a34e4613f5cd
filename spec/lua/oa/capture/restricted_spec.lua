-- Restricted mode has no debug library, and globals of its own.
require "oa"
local hosts = require "spec.lua.host.support"

describe("a captured step in restricted mode", function()
  it("notices Lua values, and replays otherwise", function()
    local output = hosts.compile "spec/lua/host/mod.c" [[
      local k, x, model = 1, oa.ones { 1 }, nn.Dropout(0)
      K = 1
      local inner = oa.capture(function(m) return m * k end)
      local step = oa.capture(function(m) return oa.noGrad(inner, model(m)) * math.abs(K) end)
      for _ = 1, 9 do step(x) end
      assert(step:recordings() <= 2)
      k = 2
      assert(step(x):scalar() == 2)
      K = 3
      assert(step(x):scalar() == 6)
      model.p = 0.5
      assert(step(x):scalar() ~= 6)
      for _, source in ipairs { function() return math.random() end, function() return oa.clock() end } do
        local drawn = oa.capture(function() return x * source() end)
        for _ = 1, 4 do drawn() end
        assert(drawn:recordings() == 4)
      end]]
    assert.matches("^success", output)
  end)
end)
