-- The CPU's attention takes rows in groups and blocks, and its first block of queries overwrites dk and dv.
local oa = require "oa"

local WIDTH, VALUE_WIDTH = 17, 33

local function outcomes(attend, dtype, dy, ...)
  local inputs = {}
  for i, m in ipairs { ... } do inputs[i] = m:cast(dtype):detach():requiresGrad(true) end
  local y = attend(table.unpack(inputs))
  return { y:detach(), table.unpack(oa.grad(y, inputs, { gradient = dy:cast(dtype) })) }
end

-- A result that is left unwritten then shows. A NaN would not, as its row would be computed again.
local function soilMemory(operands)
  oa.scope(function()
    for _, m in ipairs(operands) do oa.full(m:shape(), 1e3) end
  end)
end

describe("attention on the CPU", function()
  for _, sizes in ipairs { { 2, 5 }, { 5, 5 }, { 17, 17 }, { 23, 131 }, { 25, 25 }, { 50, 67 }, { 131, 263 } } do
    local queries, keys = table.unpack(sizes)

    it(("follows the formula for %d queries and %d keys"):format(queries, keys), function()
      oa.setRngSeed(1)
      local operands = {
        oa.randN { 2, 2, queries, VALUE_WIDTH },
        oa.randN { 2, 2, queries, WIDTH },
        oa.randN { 2, 1, keys, WIDTH },
        oa.randN { 2, 1, keys, VALUE_WIDTH },
      }
      local ahead = oa.arange(keys) - oa.arange(queries):reshape { -1, 1 } - (keys - queries)
      for _, options in ipairs { {}, { causal = true }, { causal = true, window = 3 } } do
        local hidden = ahead:gt(options.causal and 0 or keys) | ahead:le(-(options.window or keys))
        local expected = outcomes(function(q, k, v)
          local scores = q:matmul(k:transpose()) / math.sqrt(WIDTH)
          return scores:maskedFill(hidden, -math.huge):softmax():matmul(v)
        end, "f64", table.unpack(operands))
        local function byKernel(q, k, v) return oa.attention(q, k, v, options) end
        soilMemory(operands)
        local actual = outcomes(byKernel, "f32", table.unpack(operands))
        for i, m in ipairs(expected) do assert.is_true((actual[i]:cast "f64" - m):abs():max():scalar() < 1e-5) end
      end
    end)
  end
end)
