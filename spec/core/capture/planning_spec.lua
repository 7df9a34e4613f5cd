-- The planner removes launches, and changes no bit.
local oa = require "oa"
local graphs = require "spec.core.capture.graphs"
local support = require "spec.core.capture.support"
local nn, unchanged = oa.nn, support.unchanged

---How often a replay launches each kernel. Its results must be those of `fn`.
---@return table<string, integer>
local function launches(fn, ...)
  local function values(...)
    local all = { ... }
    for i, m in ipairs(all) do all[i] = m:toTable() end
    return all
  end
  local step, counts = oa.capture(fn), {}
  assert.same(values(fn(...)), values(step(...)))
  for _, row in ipairs((oa.profile(step, ...))) do counts[row.kernel] = (counts[row.kernel] or 0) + row.calls end
  return counts
end

support.onEveryDevice("a planned step", function(device)
  it("gives the eager bits on random graphs", function()
    for seed = 1, device == "cpu" and 150 or 2 do -- each chain is a pipeline to compile
      local length = device == "cpu" and 5 + seed % 40 or 12
      assert.same(graphs.run(seed, length, unchanged), graphs.run(seed, length, oa.capture), "graph " .. seed)
    end
  end)

  it("runs element-wise steps as one chain, past other steps, with each rounding of a half", function()
    local w = oa.randN { 37 }
    assert.same({ chain = 1, reduce = 1 }, launches(function(x)
      local early = (x * w + 0.1):cast "bf16"
      local total = w:sum()
      return early * 3 + x, early:gt(0), total
    end, oa.randN { 59, 37 }))
  end)

  it("gives a product the steps after it, and keeps what came before the activation", function()
    local layer = nn.Linear(12, 36)
    assert.same({ gemm = 1 }, launches(function(x, residual)
      local before = oa.noGrad(layer, x)
      return before:tanh() * 0.5 + residual, before
    end, oa.randN { 3, 23, 12 }, oa.randN { 3, 23, 36 }))
  end)

  it("gives a reduction the steps before it", function()
    for _, width in ipairs(device == "cpu" and { 3, 37, 1028, 40001 } or { 37, 1028 }) do
      local w = oa.randN { width }
      assert.same({ reduce = 1 }, launches(function(x) return (x * w + 1):tanh():sum(1) end, oa.randN { 5, width }))
    end
    local huge = oa.matrix { 1.5e38, 1.5e38, -1.5e38, -1e38 } -- the sum overflows on the way
    assert.same({ reduce = 1 }, launches(function(x) return (x * 2):sum() end, huge))
  end)

  it("lets attention write its gradients where they are joined", function()
    local joined = oa.randN({ 2, 5, 3, 1, 16 }):requiresGrad(true)
    local counts = launches(function(seed)
      local q, k, v = table.unpack((joined * 2):permute({ 2, 0, 3, 1, 4 }):unstack(0))
      return oa.grad((oa.attention(q, k, v) * seed):sum(), { joined })[1]
    end, oa.randN { 2, 1, 5, 16 })
    assert.same({ 3 }, { counts.map, counts.chain }) -- the doubling, its gradient and that of the weighting: no copies
  end)
end)

describe("a planned step", function()
  it("gives a convolution its batch norm, residual and activation", function()
    local convolution, norm = nn.Conv2d(5, 5, 3, { padding = 1 }), nn.BatchNorm2d(5)
    norm(oa.randN { 4, 5, 3, 3 } * 3 + 1)
    norm:eval()
    local function block(x) return (norm(convolution(x)) + x):relu() end
    local counts = launches(function(x) return oa.noGrad(block, x) end, oa.randN { 2, 5, 9, 7 })
    assert.same({ convolve = 1, map = 1 }, counts) -- the map gives each channel's scale
  end)

  it("gives the eager bits where operands are long, repeat and are cut among threads", function()
    local w = oa.randN { 1100, 70 }
    for _, shape in ipairs { { 1100 }, { 301, 1 }, { 7, 1, 1100 }, { 1 } } do
      local factor = oa.randN(shape)
      launches(function(x)
        local y = oa.matMulNt(x, w)
        if shape[1] == 7 then y = y:reshape { 7, 43, 1100 } end
        local z = (y * factor):silu() - y
        return z:sum(0), (z:cumsum(0) * factor + 1):sum(0)
      end, oa.randN { 301, 70 })
    end
  end)

  it("gives a product the gradient of the ReLU before it, whatever its shape", function()
    for _, size in ipairs { { 13, 40, 1 }, { 101, 67, 33 }, { 301, 333, 530 }, { 7, 9, 2000 }, { 2, 64, 64 } } do
      local rows, hidden, outputs = table.unpack(size)
      local x, w = oa.randN { rows, hidden }:requiresGrad(true), oa.randN { outputs, hidden }
      local counts = launches(function(seed)
        local y = oa.matMulNt(x:relu(), w)
        return y, oa.grad((y * seed):sum(), { x })[1]:sum(0)
      end, oa.randN { rows, outputs })
      assert.same({ 2, 2 }, { counts.gemm, counts.map }) -- the maps are the ReLU and the gradient of the weighting
    end
  end)

  it("computes no gradient that it drops again", function()
    local actor, critic = nn.Linear(4, 3), nn.Linear(3, 2)
    local counts = launches(function(x)
      actor:zeroGrad()
      critic:zeroGrad()
      critic(actor(x)):sum():backward()
      critic:zeroGrad()
      return actor.weight:grad()
    end, oa.randN { 5, 4 })
    assert.equal(2, counts.gemm) -- the gradients of the actor's output and of its weight
  end)

  it("still raises the error of a step whose result nobody reads", function()
    local rows = oa.randN { 3, 2 }
    local step = oa.capture(function(indices) rows:gather(indices + 1) end)
    step(oa.matrix({ 1 }, "i32"))
    assert.error_matches(function() step(oa.matrix({ 2 }, "i32")) end, "outside")
  end)

  it("still finds a cache full that does not outlive the step", function()
    local function overfill(x)
      local cache = nn.KVCache(1)
      for _ = 1, 2 do cache:attendRotated(x, x, x) end
    end
    local step = oa.capture(function(x)
      overfill(x)
      collectgarbage()
      return x + 1
    end)
    assert.error_matches(function() step(oa.ones { 1, 1, 1, 4 }):toTable() end, "is outside")
  end)

  it("keeps each outside write on its side of a step that fails", function()
    support.assertAsEager(function(wrap)
      local before, after, rows = oa.ones { 2 }, oa.ones { 2 }, oa.ones { 3 }
      local step = wrap(function(indices)
        local doubled = before * 2
        before:assign(doubled)
        rows:gather(indices)
        after:assign(doubled + 1)
      end)
      step(oa.matrix({ 1 }, "i32"))
      assert.is_false((pcall(step, oa.matrix({ 3 }, "i32"))))
      return { before:toTable(), after:toTable() }
    end)
  end)

  it("is named in a profile after its op, or as fused", function()
    local step, x = oa.capture(function(m) return (m * 2):tanh(), m:sum() * 2 * 3 end), oa.ones { 3 }
    step(x)
    local names = {}
    for _, row in ipairs((oa.profile(step, x))) do names[row.op] = row.kernel end
    assert.same({ fused = "chain", sum = "reduce", mul = "chain" }, names)
  end)
end)
