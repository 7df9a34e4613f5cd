-- Random graphs of the steps that the planner fuses, moves and drops. Every matrix has 120 elements or broadcasts to as
-- many, so that steps of different shapes meet.
local oa = require "oa"

local graphs = {}

local SHAPES = { { 120 }, { 10, 12 }, { 12, 10 }, { 2, 5, 12 }, { 4, 30 }, { 2, 3, 4, 5 }, { 120, 1 } }
local UNARY = { "tanh", "relu", "neg", "sigmoid", "gelu", "silu", "abs", "sin", "exp", "sqrt", "sign", "floor" }
local BINARY = { "add", "add", "mul", "mul", "sub", "div", "maximum", "swiglu" }
local IN_PLACE = { "addInPlace", "mulInPlace", "subInPlace", "assign" }
local NUMBERS = { 0.1, 3, -0.0, 0, 1.5, -2 }

---What one call of a graph has to hand.
---@class spec.Builder
---@field pool oa.Matrix[] what the call has got or made so far
---@field kept table what outlives the call
local Builder = {}
Builder.__index = Builder

function Builder:below(limit)
  self.seed = self.seed * 48271 % 2147483647
  return math.floor(self.seed / 7) % limit
end

function Builder:choose(list) return list[1 + self:below(#list)] end

---Mostly one of the latest, which makes chains.
function Builder:any() return self.pool[#self.pool - self:below(self:below(3) > 0 and 3 or #self.pool)] end

---An operand for `x`: a number, a matrix of its shape, or a part of one that broadcasts.
function Builder:partner(x)
  local kind = self:below(8)
  if kind == 0 then return self:choose(NUMBERS) end
  local other = self:any():reshape(x:shape())
  if kind > 2 then return other end
  local index = {}
  for axis, size in ipairs(x:shape()) do
    local at = self:below(size)
    index[axis] = self:below(2) == 0 and {} or { at, at + 1 }
  end
  return other[index]
end

function Builder:single(shape) return self:any():cast("f32"):reshape(shape) end

local STEPS = {}
local function step(weight, build)
  for _ = 1, weight do STEPS[#STEPS + 1] = build end
end

step(5, function(b) return oa[b:choose(UNARY)](b:any()) end)
step(8, function(b)
  local x, name = b:any(), b:choose(BINARY)
  local other = b:partner(x)
  if name == "swiglu" then other = b:any():reshape(x:shape()):cast(x:dtype()) end
  if name == "maximum" and type(other) == "number" then name = "clampMin" end
  return oa[name](x, other)
end)
step(2, function(b) return b:any():reshape(b:choose(SHAPES)) end)
step(2, function(b) return b:any():cast(b:choose(b.dtypes)) end)
step(1, function(b) return (b:any() * 4):cast(b:choose { "i32", "u8" }):cast "f32" end)
step(1, function(b) return oa.full(b:choose(SHAPES), b:choose(NUMBERS)) * 2 end)
step(1, function(b) return oa.randN(b:choose(SHAPES)) end)
step(1, function(b) return b:any():reshape { 10, 12 }:permute { 1, 0 } end)
step(1, function(b) return b:any():reshape { 2, 3, 4, 5 }:permute { 2, 0, 3, 1 } end)
step(1, function(b)
  local x = b:any()
  return oa.where(x:gt(b:partner(x)), x, b:partner(x))
end)
step(1, function(b)
  local x = b:any()
  return x - oa[b:choose { "sum", "mean", "max" }](b:any() * 0.5)
end)
step(1, function(b)
  local x, axis = b:any():reshape { 4, 5, 6 }, b:below(3)
  return x + (x * b:partner(x)):sum(axis)
end)
step(1, function(b)
  local parts = b:any():reshape { 10, 12 }:split({ 4, 8 }, 1)
  return oa.concat({ parts[2] * 2, parts[1]:tanh() }, 1)
end)
step(3, function(b)
  local width = b:choose { 12, 10, 60 }
  return oa[b:choose { "linear", "linearRelu" }](b:single { 120 / width, width }, b.weights[width], b.weights[width][0])
end)
step(1, function(b) return oa.conv2d(b:single { 2, 3, 4, 5 }, b.filters, nil, 1, 1) end)
step(1, function(b) return oa.layerNorm(b:single { 10, 12 }, b.weights[12][1], b.weights[12][2]) end)
step(4, function(b) -- in place: all of a matrix, or some columns from their neighbours
  local target, name = b:any(), b:choose(IN_PLACE)
  if b:below(3) > 0 or target:size(-1) < 3 or #target:shape() ~= 2 then
    target[name](target, b:partner(target))
    return target
  end
  local width = 1 + b:below(target:size(1) - 1)
  local function columns()
    local first = b:below(target:size(1) - width + 1)
    return target[{ {}, { first, first + width } }]
  end
  for _ = 1, 2 do oa[name](columns(), b:below(2) == 0 and columns() or columns() * 0.5) end
  return target
end)
step(1, function(b)
  b.kept.latest = b:any() + 1
  return b.kept.latest
end)

local function hexadecimal(m)
  local numbers = m:cast("f32"):read {}
  for i, number in ipairs(numbers) do numbers[i] = number ~= number and "nan" or ("%a"):format(number) end
  return table.concat(numbers, " ")
end

---Calls graph number `seed` a few times, wrapped as `wrap` does, and returns all that a script could see.
---@param length integer steps of the graph
---@param wrap fun(fn: function): function
---@return string[]
function graphs.run(seed, length, wrap)
  oa.setRngSeed(seed)
  local dtypes = oa.device() == "cpu" and { "f32", "f32", "f16", "bf16", "f64" } or { "f32", "f32", "f16", "bf16" }
  local weights = { [10] = oa.randN { 10, 10 }, [12] = oa.randN { 12, 12 }, [60] = oa.randN { 60, 60 } }
  local filters, state, batches, kept = oa.randN { 3, 3, 3, 3 }, oa.randN { 10, 12 }, oa.randN { 241 }, {}
  local graph = wrap(function(x, y)
    local b = setmetatable({ seed = seed * 7919, pool = { state, x, y }, kept = kept }, Builder)
    b.dtypes, b.weights, b.filters = dtypes, weights, filters
    for _ = 1, length do table.insert(b.pool, (b:choose(STEPS)(b))) end
    return b.pool[#b.pool], b:any(), b:any()
  end)

  local seen = {}
  for call, first in ipairs { 0, 120, 61, 0, 3 } do -- the arguments move, and in the end overlap others
    local x = batches[{ { first, first + 120 } }]:reshape { 10, 12 }
    local y = call == 4 and state:reshape { 120 } or call == 5 and batches[{ { 0, 120 } }] or oa.randN { 120 }
    local results = { graph(x, y) }
    for _, m in ipairs { results[1], results[2], results[3], state, batches, y, kept.latest } do
      seen[#seen + 1] = hexadecimal(m)
    end
    state:assign(oa.randN { 10, 12 })
    batches:assign(oa.randN { 241 })
  end
  return seen
end

return graphs
