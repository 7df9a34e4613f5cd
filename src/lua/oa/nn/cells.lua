-- Single steps of recurrent layers, with PyTorch's keys, for a loop that the script writes.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local makeOn = require("oa.state").makeOn
local options = require "oa.options"
local raise = require("oa.native").raise
local tree = require "oa.nn.tree"
local uniformParameter = require "oa.nn.uniform"

local linear = oa.linear

local ACTIVATIONS = { tanh = oa.tanh, relu = oa.relu }
local SIZES = "inputs hidden bias"

local schema = options.declare("nn.GRUCell nn.LSTMCell", { bias = options.boolean(true) })
local rnnSchema = options.declare("nn.RNNCell", {
  bias = schema.bias,
  nonlinearity = options.oneOf({ "tanh", "relu" }, "tanh"),
})
local pairRule = options.tuple(2, options.matrix())

---@class oa.nn.RecurrentCell: oa.nn.Module
---@field inputs integer
---@field hidden integer
---@field weight_ih oa.Matrix `[gates·hidden, inputs]`
---@field weight_hh oa.Matrix `[gates·hidden, hidden]`
---@field bias_ih? oa.Matrix `[gates·hidden]`
---@field bias_hh? oa.Matrix

---@param cell oa.nn.RecurrentCell
---@param caller string
---@param gates integer
---@param inputs integer
---@param hidden integer
---@param withBias boolean
local function addWeights(cell, caller, gates, inputs, hidden, withBias)
  cell.inputs = options.argument(caller, "inputs", inputs, options.count())
  cell.hidden = options.argument(caller, "hidden", hidden, options.count())
  local rows = gates * cell.hidden
  cell.weight_ih = uniformParameter({ rows, cell.inputs }, cell.hidden)
  cell.weight_hh = uniformParameter({ rows, cell.hidden }, cell.hidden)
  if withBias then
    cell.bias_ih = uniformParameter({ rows }, cell.hidden)
    cell.bias_hh = uniformParameter({ rows }, cell.hidden)
  end
end

---Checks the arguments of a step, and projects its input.
---@param cell oa.nn.RecurrentCell
---@param x oa.Matrix
---@param ... oa.Matrix? the parts of the state
---@return oa.Matrix projected `[batch, gates·hidden]`, or without the batch if `x` has none
---@return integer? batch
local function project(cell, x, ...)
  local shape = oa.isMatrix(x) and x:shape() or {}
  if #shape > 2 or shape[#shape] ~= cell.inputs then
    raise(("%s: the input must be [batch, %d], got %s"):format(tree.nameOf(cell), cell.inputs, options.show(x)))
  end
  shape[#shape] = cell.hidden
  for index = 1, select("#", ...) do
    local part = select(index, ...)
    if part ~= nil and not options.hasShape(part, shape) then
      local message = "%s: the state must have shape %s, got %s"
      raise(message:format(tree.nameOf(cell), options.showShape(shape), options.show(part)))
    end
  end
  return linear(x, cell.weight_ih, cell.bias_ih), shape[2] and shape[1]
end

---A scan of one position.
---@param cell oa.nn.RecurrentCell
---@param scan function
---@param x oa.Matrix
---@param h? oa.Matrix
---@param c? oa.Matrix
---@return oa.Matrix h
---@return oa.Matrix c nil unless the scan is an LSTM's
local function step(cell, scan, x, h, c)
  local projected, batch = project(cell, x, h, c)
  if not batch then
    projected, h, c = projected:unsqueeze(0), h and h:unsqueeze(0), c and c:unsqueeze(0)
  end
  local after = scan(projected, cell.weight_hh, cell.hidden, 1, batch or 1, cell.bias_hh, h, c)
  if batch then
    return after.hFinal, after.cFinal
  end
  return after.hFinal[0], after.cFinal and after.cFinal[0]
end

---One step of an RNN: `nonlinearity(linear(x) + linear(h))`.
---@class oa.nn.RNNCell: oa.nn.RecurrentCell
---@field nonlinearity string
local RNNCell = base.Module:extend "RNNCell"
fields.declare(RNNCell, { nonlinearity = rnnSchema.nonlinearity }, SIZES)

---@param inputs integer
---@param hidden integer
---@param given? {bias?: boolean, nonlinearity?: "tanh"|"relu"}
function RNNCell:init(inputs, hidden, given)
  local settings = options.check("nn.RNNCell", given, rnnSchema)
  self.nonlinearity = settings.nonlinearity
  addWeights(self, "nn.RNNCell", 1, inputs, hidden, settings.bias)
end

---@param x oa.Matrix `[batch, inputs]` or `[inputs]`
---@param h? oa.Matrix `[batch, hidden]` or `[hidden]`; zeros by default
---@return oa.Matrix h
function RNNCell:forward(x, h)
  local projected = project(self, x, h)
  h = h or makeOn(x:device(), oa.zeros, projected:shape(), projected:dtype())
  return ACTIVATIONS[self.nonlinearity](projected + linear(h, self.weight_hh, self.bias_hh))
end

---One step of a GRU.
---@class oa.nn.GRUCell: oa.nn.RecurrentCell
local GRUCell = base.Module:extend "GRUCell"
fields.declare(GRUCell, {}, SIZES)

---@param inputs integer
---@param hidden integer
---@param given? {bias?: boolean}
function GRUCell:init(inputs, hidden, given)
  addWeights(self, "nn.GRUCell", 3, inputs, hidden, options.check("nn.GRUCell", given, schema).bias)
end

---@param x oa.Matrix `[batch, inputs]` or `[inputs]`
---@param h? oa.Matrix `[batch, hidden]` or `[hidden]`; zeros by default
---@return oa.Matrix h
function GRUCell:forward(x, h)
  return (step(self, oa.gruScan, x, h))
end

---One step of an LSTM: `h, c = cell(x, {h, c})`.
---@class oa.nn.LSTMCell: oa.nn.RecurrentCell
local LSTMCell = base.Module:extend "LSTMCell"
fields.declare(LSTMCell, {}, SIZES)

---@param inputs integer
---@param hidden integer
---@param given? {bias?: boolean}
function LSTMCell:init(inputs, hidden, given)
  addWeights(self, "nn.LSTMCell", 4, inputs, hidden, options.check("nn.LSTMCell", given, schema).bias)
end

---@param x oa.Matrix `[batch, inputs]` or `[inputs]`
---@param state? oa.Matrix[] `{h, c}`, each `[batch, hidden]` or `[hidden]`; zeros by default, or if both are nil
---@return oa.Matrix h
---@return oa.Matrix c
function LSTMCell:forward(x, state)
  if state == nil or options.isPlainTable(state) and next(state) == nil then
    return step(self, oa.lstmScan, x)
  end
  state = options.argument("nn.LSTMCell", "the state {h, c}", state, pairRule)
  return step(self, oa.lstmScan, x, state[1], state[2])
end

return { RNNCell = RNNCell, GRUCell = GRUCell, LSTMCell = LSTMCell }
