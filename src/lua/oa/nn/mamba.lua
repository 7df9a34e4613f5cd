-- The Mamba-3 block, in the letters of docs/reference/ops/ssm.md.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local makeOn = require("oa.state").makeOn
local uniformParameter = require "oa.nn.uniform"

local raise = native.raise

local NAME = "nn.Mamba3"

---The Mamba-3 state-space block, `[B, L, dModel]` to the same, causally. It has no residual connection or input norm.
---@class oa.nn.Mamba3: oa.nn.Module
---@field inProj oa.Matrix `[W, dModel]`
---@field outProj oa.Matrix `[dModel, dInner]`
local Mamba3 = base.Module:extend "Mamba3"

---@class oa.nn.Mamba3Options
---@field dModel integer
---@field dState? integer
---@field headDim? integer
---@field expand? integer
---@field nGroups? integer
---@field mimoRank? integer above 1 selects the MIMO form
---@field ropeFraction? number the share of the state that is rotated
---@field dtMin? number the step sizes start between `dtMin` and `dtMax`
---@field dtMax? number
---@field dtInitFloor? number
---@field aFloor? number
---@field outNorm? boolean

local schema = options.declare("nn.Mamba3", {
  dModel = options.required(options.count()),
  dState = options.count(128),
  headDim = options.count(64),
  expand = options.count(2),
  nGroups = options.count(1),
  mimoRank = options.count(1),
  ropeFraction = options.probability(0.5),
  dtMin = options.positive(0.001),
  dtMax = options.positive(0.1),
  dtInitFloor = options.nonNegative(1e-4),
  aFloor = options.nonNegative(1e-4),
  outNorm = options.boolean(false),
})
fields.declare(Mamba3, {}, "heads rank angles mimo " .. table.concat(options.sortedKeys(schema), " "))

---What one block remembers of the tokens that it has seen. Its matrices are made on first use.
---@class oa.nn.Mamba3State
---@field ssm? oa.Matrix
---@field angle? oa.Matrix
---@field k? oa.Matrix
---@field v? oa.Matrix
---@field spoiled? boolean private to the library: a call has begun to advance it, and has not returned

local stateMetatable = { __name = "Mamba3 state" }
---The block whose tokens each state has seen.
---@type table<oa.nn.Mamba3State, oa.nn.Mamba3>
local owners = setmetatable({}, { __mode = "kv" })
local stateRule = options.kind("a result of newState()", function(x) return getmetatable(x) == stateMetatable end)()

---@param shape integer[]
---@param value number
---@return oa.Matrix
local function filled(shape, value)
  return base.parameter(oa.full(shape, value))
end

---@param outputs integer
---@param inputs integer
---@return oa.Matrix
local function projection(outputs, inputs)
  return uniformParameter({ outputs, inputs }, inputs)
end

---The inverse softplus of step sizes that are uniform in their logarithm.
---@param heads integer
---@param settings table<string, any>
---@return oa.Matrix
local function stepBias(heads, settings)
  local lowest, highest = math.log(settings.dtMin), math.log(settings.dtMax)
  local dt = (lowest + oa.rand { heads } * (highest - lowest)):exp():clampMin(settings.dtInitFloor)
  return dt + oa.log(-oa.elu(-dt, 1)) -- below 0, elu is e^x - 1 without the cancellation
end

---@param given oa.nn.Mamba3Options
function Mamba3:init(given)
  local settings = options.check(NAME, given, schema)
  local inner, groups = settings.expand * settings.dModel, settings.nGroups
  local headDim, dState, rank = settings.headDim, settings.dState, settings.mimoRank
  local heads = math.floor(inner / headDim)
  if inner % headDim ~= 0 then
    raise(("%s: expand * dModel, %d, is not a multiple of the headDim %d"):format(NAME, inner, headDim))
  elseif heads % groups ~= 0 then
    raise(("%s: the %d heads are not a multiple of the %d nGroups"):format(NAME, heads, groups))
  elseif settings.dtMin > settings.dtMax then
    raise(("%s: dtMin must not exceed dtMax, got %g and %g"):format(NAME, settings.dtMin, settings.dtMax))
  end
  self.dModel, self.heads, self.headDim, self.dState, self.rank = settings.dModel, heads, headDim, dState, rank
  self.angles = math.floor(dState * settings.ropeFraction / 2)
  self.mimo = rank > 1 or settings.outNorm
  self.layout = {
    dInner = inner,
    dState = dState,
    nGroups = groups,
    mimoRank = rank,
    dtMin = 0,
    dtMax = math.huge,
    aFloor = settings.aFloor,
  }

  self.inProj = projection(2 * inner + 2 * rank * groups * dState + 3 * heads + self.angles, self.dModel)
  self.dtBias = base.parameter(oa.scope(stepBias, heads, settings))
  self.bNorm, self.cNorm = filled({ dState }, 1), filled({ dState }, 1)
  self.bBias, self.cBias = filled({ heads, rank, dState }, 1), filled({ heads, rank, dState }, 1)
  if rank > 1 then
    local shape = { heads, rank, headDim }
    self.mimoX, self.mimoZ, self.mimoO = filled(shape, 1 / rank), filled(shape, 1), filled(shape, 1 / rank)
  elseif self.mimo then
    local ones = base.buffer(oa.ones { heads, 1, headDim }, { persistent = false })
    self.mimoX, self.mimoZ, self.mimoO = ones, ones, ones
  end
  self.d = filled({ heads }, 1)
  if settings.outNorm then
    self.normWeight = filled({ heads, headDim }, 1)
  end
  self.outProj = projection(self.dModel, inner)
end

---A state that has seen no token.
---@return oa.nn.Mamba3State
function Mamba3.newState()
  return setmetatable({}, stateMetatable)
end

---Makes the matrices of a new state, and checks those of a used one.
---@param block oa.nn.Mamba3
---@param state oa.nn.Mamba3State
---@param projected oa.Matrix
local function prepare(block, state, projected)
  options.argument(NAME, "the state", state, stateRule)
  local batch, heads, rank = #projected, block.heads, block.rank
  if projected:requiresGrad() then
    raise(NAME .. ": a state passes no gradient; call the block inside oa.noGrad")
  elseif state.spoiled then
    raise(NAME .. ": an earlier call failed after it had begun to advance the state; make a new one")
  elseif (owners[state] or block) ~= block then
    raise(NAME .. ": the state belongs to another block; make one for each")
  elseif state.ssm and #state.ssm ~= batch then
    raise(("%s: the state holds a batch of %d, got a batch of %d"):format(NAME, #state.ssm, batch))
  elseif state.ssm then
    return
  end
  local function zeros(shape)
    local matrix = makeOn(projected:device(), oa.zeros, shape, projected:dtype() == "f64" and "f64" or "f32")
    matrix:keep()
    return matrix
  end
  owners[state] = block
  state.angle = block.angles > 0 and zeros { batch, heads, block.angles } or nil
  state.k = zeros(block.mimo and { batch, heads, rank, block.dState } or { batch, heads, block.dState })
  state.v = zeros(block.mimo and { batch, heads, rank, block.headDim } or { batch, heads, block.headDim })
  state.ssm = zeros { batch, heads, block.headDim, block.dState }
end

---Runs the scan that suits the block.
---@param block oa.nn.Mamba3
---@param p table<string, oa.Matrix> the fields of mamba3Preprocess, `[B, L, width]`
---@param state? oa.nn.Mamba3State
---@return oa.Matrix y `[B, L, H, P]`
local function scan(block, p, state)
  local batch, length = p.x:size(0), p.x:size(1)
  local runs = block.rank * block.layout.nGroups
  local byHead, byRun = { batch, length, block.heads, block.headDim }, { batch, length, runs, block.dState }
  local c, b = p.ch:reshape(byRun) * block.cNorm, p.bh:reshape(byRun) * block.bNorm
  local x, z, angle = p.x:reshape(byHead), p.z:reshape(byHead), p.angle and p.angle:tanh() * math.pi
  local s = state or {}
  if block.mimo then
    local op = state and native.mamba3MimoSteps or oa.mamba3Mimo
    return op(c, b, x, z, p.adt, p.dt, p.trap, angle, block.cBias, block.bBias, block.d,
      block.mimoX, block.mimoZ, block.mimoO, block.normWeight, s.ssm, s.angle, s.k, s.v)
  end
  local op = state and native.mamba3SisoSteps or oa.mamba3Siso
  return op(c, b, x, z, p.adt, p.dt, p.trap, angle, block.cBias:squeeze(1), block.bBias:squeeze(1), block.d,
    s.ssm, s.angle, s.k, s.v)
end

---@param block oa.nn.Mamba3
---@param projected oa.Matrix `[B, L, W]`
---@param state? oa.nn.Mamba3State
---@return oa.Matrix `[B, L, dModel]`
local function mix(block, projected, state)
  local y = scan(block, oa.mamba3Preprocess(projected, block.dtBias, block.layout), state)
  return oa.linear(y:reshape { y:size(0), y:size(1), block.layout.dInner }, block.outProj)
end

---Given a state, the tokens continue those that it has seen, and advance it.
---@param u oa.Matrix `[B, L, dModel]`
---@param state? oa.nn.Mamba3State
---@return oa.Matrix
function Mamba3:forward(u, state)
  local shape = oa.isMatrix(u) and u:shape() or {}
  if #shape ~= 3 or shape[3] ~= self.dModel or shape[2] == 0 then
    raise(("%s: the input must be [batch, tokens, %d] with at least one token, got %s"):format(
      NAME, self.dModel, options.show(u)))
  end
  local projected = oa.linear(u, self.inProj)
  if state == nil then
    return mix(self, projected)
  end
  prepare(self, state, projected)
  state.spoiled = true
  local result = mix(self, projected, state)
  state.spoiled = nil
  return result
end

return { Mamba3 = Mamba3 }
