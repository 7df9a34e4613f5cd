-- What holds for every agent, whatever it learns.
local oa = require "oa"
local games = require "spec.lua.oa.rl.support"
local hosts = require "spec.lua.host.support"
local support = require "spec.support"

local assertFails, bytesOf, play, NAN = support.assertFails, games.bytesOf, games.play, 0 / 0

local function started(kind, changes)
  oa.setRngSeed(1)
  return games.new(kind, changes)
end

for kind in pairs(games.KINDS) do
  describe(kind, function()
    for _, count in ipairs { 1, 3 } do
      local config = { count = count, normalize = count > 1 }

      it("resumes bit for bit, with count " .. count, function()
        local agent = started(kind, config)
        play(agent, 1, 23, count)
        play(agent, 24, 24, count, function() agent:train(0) end) -- An update is under way,
        games.act(agent, 25, count) -- and so is an action.
        local saved = oa.serializeCheckpoint { agent = agent }
        local function continued(which)
          games.observe(which, 25, count)
          play(which, 26, 70, count)
          return bytesOf(which)
        end
        local expected, resumed = continued(agent), games.new(kind, config)
        oa.loadCheckpoint({ bytes = saved }, { agent = resumed })
        assert(expected == continued(resumed))
        assert(agent:statistics().updates > 10)
        assert.same(agent:statistics(), resumed:statistics())
      end)

      it("allocates no matrix memory in warm frames, with count " .. count, function()
        local agent = started(kind, config)
        local function train() for _ = 1, 50 do agent:train(0.01) end end
        play(agent, 1, 60, count)
        play(agent, 61, 120, count, train)
        collectgarbage()
        collectgarbage "stop"
        local before = oa.memory()
        play(agent, 121, 240, count, train)
        agent:train(math.huge)
        local after = oa.memory()
        collectgarbage "restart"
        assert.equal(before.live + before.cached, after.live + after.cached)
      end)
    end

    it("leaves little garbage in a frame of a hundred creatures", function()
      local agent, seen, rewards = started(kind, { count = 100 }), oa.randN { 100, 2 }, oa.randN { 100 }
      local function frame()
        agent:act(seen)
        agent:observe(rewards, seen)
      end
      for _ = 1, 5 do oa.scope(frame) end
      collectgarbage "stop"
      local before = collectgarbage "count"
      oa.scope(frame)
      local kibibytes = collectgarbage "count" - before
      collectgarbage "restart"
      assert(kibibytes < 2, kibibytes)
    end)

    it("takes any finite observation, unless it must normalize it", function()
      local agent = started(kind, { count = 2 })
      agent:act(oa.zeros { 2, 2 })
      agent:observe({ 0, 0 }, oa.full({ 2, 2 }, 3e38))
      assert.equal(2, agent:statistics().steps)
      agent = started(kind, { normalize = true })
      local message = "with normalize it must be a number within ±1e18"
      assertFails(function() agent:act { 0, 1e20 } end, message)
      assertFails(function() agent:act(oa.matrix { 0, -1e20 }) end, message)
      for frame = 1, 30 do
        agent:act { frame % 2 == 0 and 9.9e17 or -9.9e17, 0 }
        agent:observe(0, { 0, 0 })
      end
      assert.equal(1, agent.policy.normalizer.variance:isFinite():all():scalar())
    end)

    it("keeps its memories and the game's matrix from networks that write into their inputs", function()
      local function learned(halve)
        local Halving = oa.nn.Module:extend "Halving"
        function Halving:init(inputs, outputs) self.layer = oa.nn.Linear(inputs, outputs) end
        function Halving:forward(x, actions)
          return self.layer(actions and oa.concat({ halve(x), actions }, 1) or halve(x))
        end
        oa.setRngSeed(1)
        local algorithm, changes = games.KINDS[kind][1], { count = 3 }
        changes.network = Halving(2, games.KINDS[kind].actions == 3 and 3 or 2)
        changes.critic = algorithm == "PPO" and Halving(2, 1) or nil
        changes.critics = algorithm == "SAC" and { Halving(4, 1), Halving(4, 1) } or nil
        local agent, seen = games.new(kind, changes), oa.ones { 3, 2 }
        agent:act(seen, { deterministic = true })
        assert.equal(6, seen:sum():scalar())
        play(agent, 1, 20, 3)
        return bytesOf(agent)
      end
      local function halveInPlace(x)
        x:mulInPlace(0.5)
        return x
      end
      assert(learned(halveInPlace) == learned(function(x) return x * 0.5 end))
    end)

    it("learns the same in slices, and acts only by whole updates", function()
      local whole, policies = started(kind, { hidden = { 40, 40 } }), {}
      local function policyOf(agent) return oa.serialize(agent.policy:stateDict()) end
      policies[policyOf(whole)] = true
      play(whole, 1, 30, 1, function() policies[whole:train(math.huge) and policyOf(whole)] = true end)
      local sliced = started(kind, { hidden = { 40, 40 } })
      play(sliced, 1, 30, 1, function()
        repeat
          sliced:train(0)
          assert(policies[policyOf(sliced)], "it acts by a policy that no whole update gave")
        until not sliced.running and (sliced.counters.stage or 0) == 0
      end)
      assert(bytesOf(whole) == bytesOf(sliced))
    end)

    it("trains inside noGrad, and follows a schedule", function()
      local rates = {}
      local agent = started(kind, { lr = function(steps) rates[steps] = true return 0 end })
      local before = oa.serialize(agent.policy:stateDict())
      oa.noGrad(play, agent, 1, 12, 1)
      assert(rates[12] and agent:statistics().updates > 0 and before == oa.serialize(agent.policy:stateDict()))
    end)

    it("is left as it was by bad input", function()
      local agent, good = started(kind, { count = 2 }), oa.ones { 2, 2 }
      play(agent, 1, 20, 2)
      agent:act(good)
      local before = oa.serializeCheckpoint { agent = agent }
      for message, call in pairs {
        ["the observation must have the shape [2, 2], got [2, 3]"] = { "act", oa.ones { 2, 3 } },
        ["the observation must have the shape [2, 2], got [2]"] = { "act", { 1, 2 } },
        ["NaN at [1, 0] of the observation"] = { "act", { { 1, 2 }, { NAN, 3 } } },
        ["the observation must be an array of numbers or a matrix, got nil"] = { "act" },
        ['unknown option "greedy"'] = { "act", good, { greedy = true } },
        [agent.policy.low and "take no mask" or "allows no action in row 1"] = {
          "act", 2 * good, { mask = { { 1, 0, 0 }, { 0, 0, 0 } } },
        },
        ["element 2 of the reward is NaN"] = { "observe", { 1, NAN }, good },
        ["row 0 of the reward is inf"] = { "observe", oa.matrix { math.huge, 1 }, good },
        ["the reward must have 2 values, got 1"] = { "observe", 1, good },
        ["element 1 of terminated is 2"] = { "observe", { 1, 1 }, good, { 2, 0 } },
        ["inf at [0, 0] of the next observation"] = { "observe", { 1, 1 }, good / 0 },
        ["0] of the actions"] = { "imitate", good, oa.full(agent.policy.low and { 2, 2 } or { 2 }, 11) },
        ["at least 0, got -1"] = { "train", -1 },
        ["agent like this one"] = { "loadStateDict", {} },
        ["an array of 2 environments, got 1"] = { "learn", oa.rl.CartPole(), { steps = 1 } },
      } do
        assertFails(function() agent[call[1]](agent, table.unpack(call, 2, 4)) end, message)
        assert(before == oa.serializeCheckpoint { agent = agent }, message)
      end
      agent:act(oa.ones { 5, 2 }, { deterministic = true })
      assert(before == oa.serializeCheckpoint { agent = agent })
      agent:observe({ 1, 1 }, good)
      assertFails(function() agent:observe({ 1, 1 }, good) end, "no action awaits its outcome")
    end)

    it("loads for another number of creatures, and exports the same policy", function()
      local school, path = started(kind, { count = 3, normalize = true }), support.temporaryFolder() .. "/policy.onnx"
      play(school, 1, 30, 3)
      local one, x = games.new(kind, { normalize = true }), oa.randN { 6, 2 }
      one:loadStateDict((oa.deserialize(bytesOf(school))))
      local expected = school:act(x, { deterministic = true }):toTable()
      support.assertClose({ expected[4] }, oa.matrix { one:act(x[3]:toTable(), { deterministic = true }) })
      one:export(path)
      support.assertClose(expected, (oa.onnx.load(path)(x)):cast "f32")
      local heir = games.new(kind, { network = oa.onnx.load(path) })
      support.assertClose(expected, heir:act(x, { deterministic = true }):cast "f32")
      play(one, 1, 30, 1)
      assert(one:statistics().updates > school:statistics().updates)
    end)

    it("says so when its network has diverged", function()
      local agent = started(kind)
      agent.policy:parameters()[2]:assign(NAN)
      assertFails(function() agent:act { 1, 1 } end, "the network gives NaN")
      assertFails(function() agent:act({ 1, 1 }, { deterministic = true }) end, "the network gives NaN")
    end)
  end)
end

describe("an agent", function()
  it("names what is wrong with one creature's input", function()
    local agent = started "DQN"
    assertFails(function() agent:act { 1, 2, 3 } end, "act: the observation must have 2 numbers, got 3")
    assertFails(function() agent:act { 1, 1e39 } end, "element 2 of the observation is 1e+39")
    assertFails(function() agent:act({ 1, 2 }, { mask = { true } }) end, "the mask must have the shape [3], got [1]")
    assert.equal("integer", math.type(agent:act { 1, 2 }))
    assertFails(function() agent:observe(NAN, { 1, 2 }) end, "observe: the reward is NaN")
    assertFails(function() agent:act({ 1, 2 }, nil, nil, 5) end, "act: it takes 2 arguments, but argument 4 is 5")
    assertFails(function() agent:observe(1, { 1, 2 }, nil, nil, nil, 5) end, "but argument 6 is 5")
    assertFails(function() agent:train(math.huge, nil, 5) end, "train: it takes one argument, but argument 3 is 5")
    assertFails(function() agent:imitate({ { 1, 2 } }, { 1 }, { mask = { 1, 0, 1 } }) end, "the mask forbids")
  end)

  it("refuses actions and networks that do not suit it", function()
    assertFails(function() oa.rl.SAC { observations = 2, actions = 2 } end, "use PPO or DQN")
    assertFails(function() games.new("DQN", { actions = { low = { 0 }, high = { 1 } } }) end, "use SAC or PPO")
    assertFails(function() games.new("SAC", { actions = { low = { 1 }, high = { 1 } } }) end, "each low below its high")
    assertFails(function() games.new("DQN", { network = oa.nn.Linear(2, 4) }) end, "must give f32 [2, 3], got")
    assertFails(function() games.new("DQN", { network = oa.nn.Linear(5, 3) }) end, "the network fails on")
    assertFails(function() games.new("DQN", { network = games.new("DQN").policy }) end, "no parameter to train")
    assertFails(function() games.new("DQN").lr = 1 end, "the option lr is fixed")
  end)

  it("refuses the state of one with other bounds or another activation", function()
    local saved, narrow = games.new("SAC"):stateDict(), { low = { -1, 0 }, high = { 2, 10 } }
    assertFails(function() games.new("SAC", { actions = narrow }):loadStateDict(saved) end, "low is { -1.0, 0.0 }")
    assertFails(function() games.new("SAC", { activation = "tanh" }):loadStateDict(saved) end, "activation.tanh")
  end)

  it("refuses guidedUpdates for PPO", function()
    local agent = started "discrete PPO"
    assertFails(function() agent:imitate({ { 0, 0 } }, { 1 }, { guidedUpdates = 5 }) end, "is for SAC and DQN")
  end)

  it("ends a round of PPO early at targetKl", function()
    local agent = started("discrete PPO", { targetKl = 1e-9, lr = 0.1 })
    play(agent, 1, 12, 1)
    assert.equal(2, agent:statistics().updates) -- The first batch meets the policy that played it.
  end)

  local EVERY_KIND = [[
    for _, kind in ipairs { "discrete PPO", "continuous PPO", "SAC", "DQN" } do
      for count = 1, 3, 2 do
        oa.setRngSeed(1)
        local agent = games.new(kind, { count = count, normalize = true })
        games.play(agent, 1, 30, count)
        agent:loadStateDict((oa.deserialize(games.bytesOf(agent))))
        print(("%.4f"):format(agent.policy:parameters()[2]:sum():scalar()))
        games.play(agent, 31, 50, count, function() agent:train(0.05) end)
      end
    end]]
  local SCRIPT = 'local oa, games = require "oa", dofile "spec/lua/oa/rl/support.lua"\n' .. EVERY_KIND

  it("learns the same under LuaJIT and in restricted mode", function()
    local expected, script = support.runLua(SCRIPT), support.writeFile(support.temporaryFolder() .. "/a.lua", SCRIPT)
    assert.matches("^" .. ("%-?[%d.]+\n"):rep(8) .. "$", expected)
    local command = "LUA_CPATH=\"$(dirname %s)/luajit/?.so;;\" ${LUAJIT:-luajit} %s"
    assert.equal(expected, (support.run(command:format(support.binary, script))))
    local mod = ("local games = (function() %s end)()\n"):format(support.readFile "spec/lua/oa/rl/support.lua")
    local learns = "\noa.rl.PPO { observations = 4, actions = 2 }:learn(oa.rl.CartPole(), { steps = 100 })"
    assert.equal(expected .. "success: \n", hosts.compile "spec/lua/host/mod.c" (mod .. EVERY_KIND .. learns))
  end)
end)
