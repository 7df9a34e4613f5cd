-- Standardising observations by their running mean and variance.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local spaces = require "oa.rl.spaces"
local state = require "oa.state"

local STATISTICS = { "mean", "variance", "count" }

---Gives `(x - mean) / sqrt(variance + eps)`, kept within `±clip`, for all that `update` has seen. A call changes
---nothing. The statistics are buffers, so they are saved, moved and exported with a model that holds this layer.
---@class oa.rl.Normalizer: oa.nn.Module
---@field mean oa.Matrix
---@field variance oa.Matrix
---@field count oa.Matrix `[1]`: the observations so far
---@field lost table<string, oa.Matrix> what rounding has kept from each of those three; private to the library
---@field clip number
---@field eps number
---@overload fun(shape: integer|integer[], options?: table): oa.rl.Normalizer
local Normalizer = base.Module:extend "Normalizer"

local schema = options.declare("rl.Normalizer", { clip = options.positive(10), eps = options.positive(1e-8) })
fields.declare(Normalizer --[[@as table]], schema)

---@param shape integer|integer[] of one observation
---@param given? table
function Normalizer:init(shape, given)
  shape = options.argument("rl.Normalizer", "the shape", shape, spaces.shape())
  local settings = options.check("rl.Normalizer", given, schema)
  self.clip, self.eps = settings.clip, settings.eps
  self.mean, self.variance = base.buffer(oa.zeros(shape)), base.buffer(oa.ones(shape))
  self.count = base.buffer(oa.zeros { 1 })
  self.lost = {}
  for _, name in ipairs(STATISTICS) do self.lost[name] = base.buffer(oa.zerosLike(self[name])) end
end

---@param caller string
---@param normalizer oa.rl.Normalizer
---@param x any
---@return oa.Matrix rows `[N, shape...]`
local function rowsOf(caller, normalizer, x)
  local shape, given = normalizer.mean:shape(), options.argument(caller, "the input", x, options.matrix()):shape()
  if options.showShape { table.unpack(given, math.max(1, #given - #shape + 1)) } ~= options.showShape(shape) then
    local message = "%s: the input's shape must end in %s, got %s"
    native.raise(message:format(caller, options.showShape(shape), options.show(x)))
  end
  return x:reshape { -1, table.unpack(shape) }
end

---@param x oa.Matrix `[..., shape...]`
---@return oa.Matrix
function Normalizer:forward(x)
  rowsOf("rl.Normalizer", self, x)
  return ((x - self.mean) * (self.variance + self.eps):rsqrt()):clamp(-self.clip, self.clip)
end

---Two groups' variances join as their weighted mean, plus that of their means about the joint one.
---
---After a million observations, one more moves a statistic by less than its rounding. So what each sum drops is carried
---into the next.
---@param normalizer oa.rl.Normalizer
---@param rows oa.Matrix
local function absorb(normalizer, rows)
  native.refuseWhere(rows:abs():le(spaces.LARGEST_NORMALIZED):bitwiseNot(), rows, "observation")
  local share = #rows / (normalizer.count + #rows)
  local mean = rows:reduceMean(0)
  local deviations, shift = rows - mean, mean - normalizer.mean
  local variance = (deviations * deviations):reduceMean(0) + (1 - share) * shift * shift
  local earlier = normalizer.count:gt(0)
  local changes = { mean = share * shift, variance = share * (variance - normalizer.variance), count = #rows }
  local targets, sources = {}, {}
  for _, name in ipairs(STATISTICS) do
    local before, change = normalizer[name], changes[name] + normalizer.lost[name]
    local after = name == "variance" and oa.where(earlier, (before + change):relu(), variance) or before + change
    table.move({ before, normalizer.lost[name] }, 1, 2, #targets + 1, targets)
    table.move({ after, oa.where(earlier, change - (after - before), 0) }, 1, 2, #sources + 1, sources)
  end
  state.restoreAll(targets, sources)
end

---Takes one observation, or a batch of them, into the statistics. It works inside a captured step.
---@param x oa.Matrix `[..., shape...]`
function Normalizer:update(x)
  oa.noGrad(oa.scope, function()
    local rows = rowsOf("update", self, x):cast "f32"
    if #rows > 0 then absorb(self, rows) end
  end)
end

return Normalizer
