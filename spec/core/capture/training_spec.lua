-- A captured step does to matrices exactly what the function would.
local oa = require "oa"
local support = require "spec.core.capture.support"
local freeze = require("spec.lua.oa.nn.support").freeze
local assertAsEager, unchanged = support.assertAsEager, support.unchanged
local nn, optim, models = oa.nn, oa.optim, oa.models

local CLASSES, IMAGES = 7, { 4, 1, 8, 8 }

local function ids(shape) return (oa.rand(shape) * CLASSES):cast "i32" end
local function languageLoss(model) return oa.crossEntropy(model(ids { 4, 9 }), ids { 4, 9 }) end
local function imageLoss(model) return oa.crossEntropy(model(oa.randN(IMAGES)), ids { 4 }) end

local function language(config)
  config.vocabulary, config.width, config.blocks, config.dropout = CLASSES, 8, 2, 0.1
  return { config, languageLoss }
end

local MODELS = {
  GPT = language { context = 9, heads = 2 },
  MoEGPT = language { context = 9, heads = 2, rotary = true },
  Mamba = language { dState = 8 },
  LSTM = language {},
  CNN = { { size = 8, classes = CLASSES, widths = { 3, 4 }, hidden = { 9 }, batchNorm = true }, imageLoss },
  VQVAE = { { hidden = 4, codes = 5, width = 3 }, function(model) return (model:loss(oa.rand(IMAGES))) end },
}

support.onEveryDevice("captured training", function()
  for name, case in pairs(MODELS) do
    it(("gives the eager losses and state of models.%s, with a schedule and clipping"):format(name), function()
      local step
      assertAsEager(function(wrap)
        oa.setRngSeed(1)
        local model = models[name](case[1])
        local optimizer, losses = optim.AdamW(model:parameters()), {}
        step = wrap(function()
          optimizer:zeroGrad()
          local loss = case[2](model)
          loss:backward()
          optim.clipGradNorm(model:parameters(), 1)
          optimizer:step()
          return loss
        end)
        for index = 1, 5 do
          optimizer:setLr(0.1 / index)
          losses[index] = step()
        end
        return { freeze(losses), freeze(model:stateDict()), oa.rand({ 1 }):scalar() }
      end)
      assert.is_true(step:recordings() <= 2)
    end)
  end

  for name, settings in pairs { SGD = { momentum = 0.9, dampening = 0.1 }, RMSprop = {}, Adam = {} } do
    it("follows " .. name .. " and records once", function()
      assertAsEager(function(wrap)
        local train, model = support.training(optim[name], settings)
        local step = wrap(train)
        for _ = 1, 4 do step(support.batch()) end
        return freeze(model:stateDict())
      end)
      local step, runs = support.counted((support.training(optim[name], settings)))
      for _ = 1, 4 do step(support.batch()) end
      assert.equal(1, runs())
    end)
  end

  it("accumulates gradients for an optimizer outside, and for one in another capture", function()
    for _, both in ipairs { false, true } do
      assertAsEager(function(wrap)
        local _, model, optimizer = support.training()
        local add = wrap(function(x, labels) oa.crossEntropy(model(x), labels):backward() end)
        local update = (both and wrap or unchanged)(function()
          optimizer:step()
          optimizer:zeroGrad()
        end)
        local seen = {}
        for index = 1, 9 do
          add(support.batch())
          seen[index] = model[1].weight:grad():toTable()
          if index % 3 == 0 then update() end
        end
        assert.is_nil(model[1].weight:grad())
        return { seen, freeze(model:stateDict()) }
      end)
    end
  end)

  it("leaves each call's gradients to those who took them", function()
    assertAsEager(function(wrap)
      local train, model = support.training()
      local step, gradients = wrap(train), {}
      for index = 1, 3 do
        step(support.batch())
        gradients[index] = model[4].bias:grad()
      end
      return freeze(gradients)
    end)
  end)

  it("gives gradients to arguments that are leaves, and through a graph built outside", function()
    assertAsEager(function(wrap)
      local step = wrap(function(x) (x * x):sum():backward() end)
      local a, b = support.leaf { 1, 2 }, support.leaf { 3, 4 }
      for _ = 1, 3 do
        step(a)
        step(b)
        step(a * b)
      end
      return { a:grad():toTable(), b:grad():toTable() }
    end)
  end)

  it("follows train and eval, without recording again at each switch", function()
    local forward
    assertAsEager(function(wrap)
      local _, model = support.training()
      local seen, x = {}, support.batch()
      forward = wrap(function(input) return model(input) end)
      for index = 1, 6 do
        model:train(index % 2 == 0)
        seen[index] = forward(x):toTable()
      end
      return seen
    end)
    assert.equal(2, (forward:recordings()))
  end)

  it("follows freezing, loaded optimizer settings, a rate set inside and a seed set inside", function()
    assertAsEager(function(wrap)
      local train, model, optimizer = support.training()
      local step, rate = wrap(train), 0.1
      local scheduled = wrap(function(...)
        optimizer:setLr(rate)
        return train(...)
      end)
      local seeded = wrap(function()
        oa.setRngSeed(3)
        return oa.rand { 2 }
      end)
      local saved, draws = optimizer:stateDict(), {}
      saved.groups[1].settings.betas = { 0.5, 0.6 }
      for index = 1, 9 do
        rate = rate / 2
        model[1].weight:requiresGrad(index < 3 or index > 5)
        if index == 8 then optimizer:loadStateDict(saved) end
        step(support.batch())
        scheduled(support.batch())
        draws[index] = { seeded():toTable(), oa.rand({ 1 }):scalar() }
      end
      return { draws, freeze(model:stateDict()) }
    end)
  end)

  it("leaves the model in the mode that it sets", function()
    assertAsEager(function(wrap)
      local _, model = support.training()
      local seen, x = {}, support.batch()
      local forward = wrap(function(training) return model:train(training)(x) end)
      for index = 1, 6 do seen[index] = { forward(index % 2 == 0):toTable(), model.training } end
      return seen
    end)
  end)

  it("updates a parameter that is thawed after an optimizer was captured by itself", function()
    assertAsEager(function(wrap)
      local _, model, optimizer = support.training()
      local update = wrap(function()
        optimizer:step()
        optimizer:zeroGrad()
      end)
      for index = 1, 4 do
        model[1].weight:requiresGrad(index > 2)
        model((support.batch())):sum():backward()
        update()
      end
      return freeze(model:stateDict())
    end)
  end)

  for _, dtype in ipairs { "f32", "bf16" } do
    it(("trains tied %s weights with Muon, a custom op and quantized weights, in scopes"):format(dtype), function()
      local cube = oa.customOp {
        forward = function(context, x)
          context.x = x
          return x ^ 3
        end,
        backward = function(context, dy) return dy * 3 * context.x ^ 2 end,
      }
      assertAsEager(function(wrap)
        oa.setRngSeed(2)
        local w, frozen = nn.parameter(oa.randN({ 32, 32 }):cast(dtype)), oa.quantize(oa.randN { 3, 32 }, "q8")
        local optimizer, losses = optim.Muon { w }, {}
        local function lossOf(x, weights)
          local hidden = cube(x:cast(dtype):matmul(w):tanh())
          local out = hidden:matMulNt(w)
          hidden:free()
          assert(not pcall(oa.matmul, out, oa.ones { 5, 5 }))
          return out:cast("f32"):matMulNt(weights):abs():sum()
        end
        local step = wrap(function(...)
          optimizer:zeroGrad()
          local loss = oa.scope(lossOf, ...)
          loss:backward()
          optimizer:step()
          return loss
        end)
        for index, rows in ipairs { 4, 4, 0, 4, 0 } do
          losses[index] = coroutine.wrap(oa.scope)(step, oa.randN { rows, 32 }, frozen)
        end
        return { freeze(losses), w:toTable() }
      end)
    end)
  end

  it("resumes from a checkpoint between two calls, whatever the collector does", function()
    local path = support.temporaryFolder() .. "/run.safetensors"
    finally(function()
      collectgarbage "incremental"
      collectgarbage "restart"
    end)
    for _, mode in ipairs { "generational", "stop" } do
      collectgarbage(mode)
      local train, model, optimizer = support.training()
      local step, objects = oa.capture(train), { model = model, optimizer = optimizer }
      local function losses() return { step(support.batch()):scalar(), step(support.batch()):scalar() } end
      losses()
      oa.saveCheckpoint(path, objects)
      local first = losses()
      oa.loadCheckpoint(path, objects)
      assert.same(first, losses())
    end
  end)

  it("follows a model that moves", function()
    local device = oa.device()
    assertAsEager(function(wrap)
      local model, seen = select(2, support.training()):eval(), {}
      local forward = wrap(function() return model[1].weight:sum() end)
      for index, target in ipairs { device, device, "cpu", "cpu", device } do
        model:to(target)
        oa.noGrad(oa.scaleInPlace, model[1].weight, 2)
        seen[index] = { forward():device(), forward():scalar() }
      end
      return seen
    end)
  end)

  it("serves every decoded token from one recording", function()
    local step
    local function decode(wrap)
      oa.setRngSeed(2)
      local layer = nn.MultiheadAttention(8, 4, { kvHeads = 2, causal = true, rotary = true })
      local cache, seen = nn.KVCache(7), {}
      step = wrap(function(x) return oa.noGrad(layer, x, { cache = cache }) end)
      for _ = 1, 2 do
        cache:reset()
        for _, positions in ipairs { 2, 1, 1, 2, 1 } do
          table.insert(seen, step(oa.randN { 2, positions, 8 }):toTable())
        end
        assert.equal(7, cache:length())
      end
      local overflow = wrap == unchanged and "exceed the capacity of 7" or "is outside %[0, [78]%)"
      assert.error_matches(function() return step(oa.randN { 2, 1, 8 }):toTable() end, overflow)
      return seen
    end
    support.assertClose(decode(unchanged), decode(oa.capture), 1e-6)
    assert.equal(3, (step:recordings())) -- one that makes the cache's storage, and one for each shape
  end)

  it("rotates into a cache in one launch, with the bits of separate ops, and leaves a full cache as it is", function()
    for _, interleaved in ipairs { false, true } do
      local fused, apart = nn.KVCache(9), nn.KVCache(9)
      local step = oa.capture(function(q, k, v)
        return fused:attendRotated(q, k, v, { causal = true }, 50, interleaved)
      end)
      local stepApart = oa.capture(function(q, k, v)
        local start = apart:position()
        q, k = oa.rope(q, start, 50, interleaved), oa.rope(k, start, 50, interleaved)
        return apart:attend(q, k, v, { causal = true })
      end)
      local function heads(count)
        return oa.randN { 3, 4, count, 22 }, oa.randN { 3, 2, count, 22 }, oa.randN { 3, 2, count, 7 }
      end
      for call, positions in ipairs { 1, 3, 1, 3 } do
        local q, k, v = heads(positions)
        local report, attended = oa.profile(step, q, k, v)
        assert.equal(stepApart(q, k, v):copyToHost(), attended:copyToHost())
        local launches = 0
        for _, row in ipairs(report) do launches = launches + (row.kernel == "map" and 0 or row.calls) end
        assert.is_true(call == 1 or launches == 2)
      end
      assert.error_matches(function() step(heads(3)):toTable() end, "is full: position 8 is outside %[0, 7%)")
      assert.equal(8, fused:length())
    end
  end)

  it("takes no memory once warm", function()
    local step, x, labels = oa.capture((support.training())), support.batch()
    local function held()
      for _ = 1, 5 do oa.scope(function() step(x, labels) end) end
      local memory = oa.memory()
      return memory.live + memory.cached
    end
    assert.equal(held(), held())
  end)
end)
