local oa = require "oa"
local support = require "spec.support"
local nn = oa.nn
local assertClose, assertFails = support.assertClose, support.assertFails

---The id of each vector's nearest code, one pair at a time.
local function nearestCodes(vectors, codebook)
  local ids = {}
  for n = 0, #vectors - 1 do
    local least = math.huge
    for k = 0, #codebook - 1 do
      local distance = oa.sum((vectors[n] - codebook[k]) ^ 2):scalar()
      if distance < least then least, ids[n + 1] = distance, k end
    end
  end
  return ids
end

describe("nn.VectorQuantizer", function()
  before_each(function() oa.setRngSeed(3) end)

  it("gives the nearest codes, a straight gradient and the commitment loss", function()
    local quantizer = nn.VectorQuantizer(7, 3, { commitment = 0.5 }):eval()
    local x, seed = oa.randN({ 2, 5, 3 }):requiresGrad(true), oa.randN { 2, 5, 3 }
    local quantized, ids, loss = quantizer(x)
    assert.same({ 2, 5 }, ids:shape())
    assert.same(nearestCodes(x:reshape { 10, 3 }, quantizer.codebook), ids:reshape({ 10 }):toTable())
    assert.same(ids:toTable(), quantizer:encode(x):toTable())
    assert.same(quantizer.codebook[ids:at(1, 2)]:toTable(), quantized[1][2]:toTable())
    assert.same(quantizer:decode(ids):toTable(), quantized:toTable())
    assertClose(0.5 * oa.mean((x - quantized) ^ 2), loss)
    local total = oa.sum(quantized * seed) + loss
    total:backward()
    assertClose(seed + (x - quantized) / 30, x:grad())
  end)

  it("moves each code to the moving average of its vectors", function()
    local quantizer = nn.VectorQuantizer(4, 2, { decay = 0.75, deadThreshold = 0 })
    local sums, sizes = {}, {}
    for k = 0, 3 do sums[k], sizes[k] = quantizer.codebook[k] * 1, 1 end
    for _ = 1, 3 do
      local x = oa.randN { 9, 2 }
      local ids = nearestCodes(x, quantizer.codebook)
      quantizer(x)
      for k = 0, 3 do sums[k], sizes[k] = 0.75 * sums[k], 0.75 * sizes[k] end
      for n, k in ipairs(ids) do sums[k], sizes[k] = sums[k] + 0.25 * x[n - 1], sizes[k] + 0.25 end
      for k = 0, 3 do assertClose(sums[k] / sizes[k], quantizer.codebook[k]) end
    end
  end)

  it("puts every code to use on data far from where the codes start", function()
    local quantizer = nn.VectorQuantizer(16, 2, { decay = 0.9 })
    local function batch() return oa.rand { 256, 2 } + 50 end
    for _ = 1, 60 do quantizer(batch()) end
    local _, ids, loss = quantizer(batch())
    assert.is_true(oa.moeExpertPlan(ids:unsqueeze(1), 16).counts:reduceMin():scalar() > 0)
    -- A 4 by 4 grid on the unit square errs by 1/192 per coordinate.
    assert.is_true(loss:scalar() / quantizer.commitment < 1.3 / 192)
  end)

  it("changes nothing in evaluation, and continues bit for bit from its saved state", function()
    local freeze = require("spec.lua.oa.nn.support").freeze
    local settings = { decay = 0.5, deadThreshold = 0.75 }
    local quantizer, copy = nn.VectorQuantizer(8, 2, settings), nn.VectorQuantizer(8, 2, settings)
    local x = oa.randN { 7, 2 }
    quantizer(x)
    copy:loadStateDict(quantizer:stateDict())
    quantizer:eval()(x)
    assert.same(freeze(copy:stateDict()), freeze(quantizer:stateDict()))
    quantizer:train()(x)
    copy(x)
    assert.same(freeze(copy:stateDict()), freeze(quantizer:stateDict()))
    assert.same({}, quantizer:parameters())
  end)

  it("trains its codebook by gradient with ema = false", function()
    local quantizer, x = nn.VectorQuantizer(3, 2, { ema = false }), oa.randN { 5, 2 }
    local quantized, ids, loss = quantizer(x)
    loss:backward()
    assertClose(oa.scatterAddRows((quantized - x) * 2 / 10, ids, 3), quantizer.codebook:grad())
    assert.same({ quantizer.codebook }, quantizer:parameters())
  end)

  it("refuses an input of another width, and options that would do nothing", function()
    assertFails(function() nn.VectorQuantizer(3, 2)(oa.zeros { 2, 4 }) end, "nn.VectorQuantizer", "[..., 2]", "[2, 4]")
    assertFails(function() nn.VectorQuantizer(3, 2, { ema = false, decay = 0.5 }) end, "decay", "ema = false")
  end)
end)
