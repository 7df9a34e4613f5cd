local oa = require "oa"
local support = require "spec.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local nn, optim = oa.nn, oa.optim
local assertClose, assertFails = support.assertClose, support.assertFails

describe("a checkpoint", function()
  local path
  before_each(function() path = support.temporaryFolder() .. "/run.safetensors" end)

  local function roundTrip(value)
    oa.saveCheckpoint(path, { value = value })
    return oa.loadCheckpoint(path).value
  end

  it("returns numbers bit for bit, and of the same kind", function()
    local numbers = { 1, 1.0, -0.0, 0.1, 1e308, 5e-324, 2 ^ 53, math.maxinteger, math.mininteger, 1 / 0, -1 / 0 }
    for index, loaded in ipairs(roundTrip(numbers)) do
      assert.equal(("%q"):format(numbers[index]), ("%q"):format(loaded))
    end
    assert.equal("(0/0)", ("%q"):format(roundTrip(0 / 0)))
  end)

  it("returns strings, booleans and tables with any keys", function()
    local value = {
      "", "i:1", "日本語 🙂", "\0", "\255\254 \237\160\128", 'a "quoted"\n\\ line', false, true, {},
      [0] = { [1.5] = 1, [false] = 2, ["\255"] = 3, ["1"] = 4, [1] = 5, [100] = { { {} } } },
    }
    assert.same(value, roundTrip(value))
    assert.is_false(roundTrip(false))
  end)

  it("returns matrices, also views and those whose paths collide", function()
    local value = { ["a.b"] = oa.arange(6):reshape({ 2, 3 }):permute { 1, 0 }, a = { b = oa.ones({ 1 }, "bf16") } }
    value["\255"] = oa.zeros { 0, 2 }
    assert.same(freeze(value), freeze(roundTrip(value)))
  end)

  it("refuses what it cannot return, and leaves the earlier file", function()
    local loop = {}
    loop[1], loop[2] = loop, loop
    roundTrip "earlier"
    assertFails(function() roundTrip { hook = print } end, "checkpoint_spec.lua:", path, "value.hook is a function")
    assertFails(function() roundTrip { [{}] = 1 } end, "as a key")
    assertFails(function() roundTrip { nn.ReLU() } end, "value.1 is a table with a metatable")
    assertFails(function() roundTrip(loop) end, "holds itself")
    assertFails(function() oa.saveCheckpoint(path, nn.ReLU()) end, "{model = model}")
    assert.equal("earlier", oa.loadCheckpoint(path).value)
  end)

  it("restores the random generator, unless only its values are read", function()
    oa.saveCheckpoint(path, {})
    local first = oa.rand({ 4 }):toTable()
    oa.loadCheckpoint(path)
    assert.not_same(first, oa.rand({ 4 }):toTable())
    oa.loadCheckpoint(path, {})
    assert.same(first, oa.rand({ 4 }):toTable())
  end)

  it("saves any object with stateDict and loadStateDict", function()
    local function counter(count)
      return {
        count = count,
        stateDict = function(self) return { count = self.count } end,
        loadStateDict = function(self, state) self.count = state.count end,
      }
    end
    oa.saveCheckpoint(path, { counter = counter(oa.matrix { 7 }), step = 3 })
    local loaded = counter(0)
    assert.same({ step = 3 }, oa.loadCheckpoint(path, { counter = loaded }))
    assertClose({ 7 }, loaded.count, 0)
  end)

  it("changes nothing when one object does not fit", function()
    local saved, model = nn.Linear(2, 2), nn.Linear(2, 2)
    oa.saveCheckpoint(path, { model = saved, optimizer = optim.SGD(saved:parameters()) })
    local objects = { model = model, optimizer = optim.Adam(model:parameters()) }
    local function everything()
      return freeze { model:stateDict(), objects.optimizer:stateDict(), require("oa.native").rngState() }
    end
    oa.rand { 1 }
    local before = everything()
    assertFails(function() oa.loadCheckpoint(path, objects) end, "checkpoint_spec.lua:", path, '"optimizer"', "for SGD")
    assertFails(function() oa.loadCheckpoint(path, { model = model, critic = model }) end, 'no object "critic"')
    assertFails(function() oa.loadCheckpoint(path, { model = model, step = 0 }) end, "plain values are returned")
    assert.same(before, everything())
  end)

  it("changes nothing either when the objects share a layer, or one cannot give its state", function()
    local function agent(actions)
      local trunk = nn.Linear(1, 1)
      return { actor = nn.Sequential(trunk), critic = nn.Sequential(trunk, nn.Linear(1, actions)) }
    end
    oa.saveCheckpoint(path, agent(1))
    local misshapen, broken = agent(2), agent(1)
    function broken.critic.stateDict() error "no state" end
    for problem, objects in pairs { misshapen = misshapen, ["no state"] = broken } do
      local before = freeze(objects.actor:stateDict())
      assertFails(function() oa.loadCheckpoint(path, objects) end, problem)
      assert.same(before, freeze(objects.actor:stateDict()))
    end
  end)

  it("reports a flipped bit anywhere, and every truncation", function()
    oa.saveCheckpoint(path, { model = nn.Linear(2, 1), step = 12 })
    local whole = support.readFile(path)
    local function assertRefused(bytes)
      support.writeFile(path, bytes)
      assertFails(function() oa.loadCheckpoint(path) end, path)
    end
    for index = 1, #whole do
      assertRefused(whole:sub(1, index - 1) .. string.char(whole:byte(index) ~ 1) .. whole:sub(index + 1))
      assertRefused(whole:sub(1, index - 1))
    end
  end)

  it("tells other files and later versions from damage", function()
    oa.save(path, { weight = oa.ones { 1 } })
    assertFails(function() oa.loadCheckpoint(path) end, path, "not a checkpoint")
    oa.save(path, {}, { oaCheckpoint = "2" })
    assertFails(function() oa.loadCheckpoint(path) end, path, 'version "2"')
  end)

  it("resumes bit for bit in a new process, with dropout, shuffling, AdamW and a schedule", function()
    local script = [[
      local oa = require "oa"
      local nn, optim = oa.nn, oa.optim
      local path, resume, last = %q, %s, %d
      if not resume then oa.setRngSeed(5) end
      local model = nn.Sequential { nn.Embedding(50, 8), nn.Dropout(0.3), nn.Linear(8, 50) }
      local optimizer = optim.AdamW(model:parameters())
      local schedule = optim.cosineSchedule(0.1, 20, { warmup = 3 })
      local loader = oa.data.loader({ oa.data.windows(oa.arange(49), 16, 3)() }, 3, { shuffle = true })
      local run = { model = model, optimizer = optimizer, loader = loader }
      for step = (resume and oa.loadCheckpoint(path, run).step or 0) + 1, last do
        local inputs, targets = loader:next()
        optimizer:setLr(schedule(step))
        optimizer:zeroGrad()
        oa.crossEntropy(model(inputs), targets):backward()
        optimizer:step()
      end
      run.step = last
      oa.saveCheckpoint(path, run)
    ]]
    local function train(resume, last)
      assert.same({ "", true, 0 }, { support.runLua(script:format(path, resume, last)) })
      return support.readFile(path)
    end
    local straight = train(false, 20)
    assert.is_true(straight ~= train(false, 10))
    assert.is_true(straight == train(true, 20))
  end)
end)
