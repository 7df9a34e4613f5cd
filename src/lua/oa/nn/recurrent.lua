-- Stacks of recurrent layers, with PyTorch's keys and the batch first.

local oa = require "oa"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local makeOn = require("oa.state").makeOn
local native = require "oa.native"
local options = require "oa.options"
local uniformParameter = require "oa.nn.uniform"

local raise = native.raise

---@class oa.nn.RecurrentOptions
---@field layers? integer each reads the output of the one before
---@field bias? boolean
---@field dropout? number on the output of each layer but the last, in training
---@field bidirectional? boolean each layer also runs backwards, with `_reverse` keys, and joins both outputs
---@field batchFirst? true

local schema = options.declare("nn.RNN nn.GRU nn.LSTM", {
  layers = options.count(1),
  bias = options.boolean(true),
  dropout = options.fraction(0),
  bidirectional = options.boolean(false),
  batchFirst = options.batchFirst,
})

---@class oa.nn.RecurrentCall
---@field lengths? integer[]|oa.Matrix `[batch]`: how many positions of each sequence are not padding

local callSchema = options.declare("nn.Recurrent:forward", {
  lengths = options.kind("an array or a matrix of integers", function(value)
    return oa.isMatrix(value) and value:dtype():find "^[iu]" ~= nil or options.array().accepts(value)
  end)(),
})

---@class oa.nn.Cell
---@field caller string
---@field gates integer
---@field scan function
---@field hasCellState? boolean

---`[batch, positions, inputs]` to `[batch, positions, directions·hidden]`. A state is `[layers·directions, batch,
---hidden]`, or for an LSTM an array of two such: `{h, c}`.
---@class oa.nn.Recurrent: oa.nn.Module
---@field private cell oa.nn.Cell
---@field [string] any
local Recurrent = base.Module:extend "Recurrent"
fields.declare(Recurrent, { dropout = schema.dropout }, "inputs hidden layers directions bias bidirectional")

---@param inputs integer
---@param hidden integer
---@param given? oa.nn.RecurrentOptions
function Recurrent:init(inputs, hidden, given)
  local caller = self.cell.caller
  self.inputs = options.argument(caller, "inputs", inputs, options.count())
  self.hidden = options.argument(caller, "hidden", hidden, options.count())
  local settings = options.check(caller, given, schema)
  self.layers, self.dropout, self.directions = settings.layers, settings.dropout, settings.bidirectional and 2 or 1

  local rows = self.cell.gates * self.hidden
  local function uniform(shape)
    return uniformParameter(shape, self.hidden)
  end
  self.suffixes = {} -- Of the parameters' keys, in the order of a state's rows.
  for layer = 0, self.layers - 1 do
    for direction = 1, self.directions do
      local suffix = "_l" .. layer .. (direction == 2 and "_reverse" or "")
      table.insert(self.suffixes, suffix)
      self["weight_ih" .. suffix] = uniform { rows, layer == 0 and self.inputs or self.directions * self.hidden }
      self["weight_hh" .. suffix] = uniform { rows, self.hidden }
      if settings.bias then
        self["bias_ih" .. suffix] = uniform { rows }
        self["bias_hh" .. suffix] = uniform { rows }
      end
    end
  end
end

---@private
---@param state any
---@param batch integer
---@return oa.Matrix h
---@return oa.Matrix? c
function Recurrent:unpackState(state, batch)
  local caller, shape = self.cell.caller, { #self.suffixes, batch, self.hidden }
  local parts = { state }
  if self.cell.hasCellState then
    parts = options.argument(caller, "the state {h, c}", state, options.tuple(2, options.matrix()))
  end
  for _, part in ipairs(parts) do
    if not options.hasShape(part, shape) then
      raise(("%s: the state must have shape %s, got %s"):format(caller, options.showShape(shape), options.show(part)))
    end
  end
  return parts[1], parts[2]
end

---@param caller string
---@param lengths integer[]|oa.Matrix
---@param x oa.Matrix
---@return oa.Matrix mask `[batch, positions]`, which is false at the padding
local function maskOf(caller, lengths, x)
  local batch, positions = x:size(0), x:size(1)
  local isArray = type(lengths) == "table"
  if isArray and #lengths ~= batch or not (isArray or options.hasShape(lengths, { batch })) then
    local got = isArray and #lengths or options.show(lengths)
    raise(("%s: a batch of %d needs as many lengths, got %s"):format(caller, batch, got))
  elseif isArray then
    local rule, integers = options.between(0, positions), {}
    for index, length in ipairs(lengths) do
      integers[index] = options.argument(caller, "each length", length, rule)
    end
    lengths = makeOn(x:device(), oa.matrix, integers, "i32")
  end
  return native.lengthMask(lengths, positions):to(x:device())
end

---Whether the argument in the place of the state is the options, even misspelt ones.
---@param value any
---@return boolean
local function isCallOptions(value)
  if not options.isPlainTable(value) then
    return false
  end
  local key = next(value)
  return key == nil or value.lengths ~= nil or type(key) == "string" and options.meant(key, { "lengths" }) ~= nil
end

---One layer in one direction, which starts from row `row` of the state.
---@private
---@param row integer
---@param x oa.Matrix
---@param h? oa.Matrix
---@param c? oa.Matrix
---@param mask? oa.Matrix
---@return {out: oa.Matrix, hFinal: oa.Matrix, cFinal?: oa.Matrix}
function Recurrent:scan(row, x, h, c, mask)
  local suffix = self.suffixes[row + 1]
  local projected = oa.linear(x, self["weight_ih" .. suffix], self["bias_ih" .. suffix])
  local weight, bias = self["weight_hh" .. suffix], self["bias_hh" .. suffix]
  local rest = { h0 = h and h[row], c0 = c and c[row], mask = mask }
  return self.cell.scan(projected, weight, self.hidden, x:size(1), x:size(0), bias, rest)
end

---@param x oa.Matrix
---@param state? oa.Matrix|oa.Matrix[] `[layers·directions, batch, hidden]`, for an LSTM `{h, c}`; zeros by default
---@param given? oa.nn.RecurrentCall which may also take the place of the state
---@return oa.Matrix output of the last layer, with zeros at the padding
---@return oa.Matrix|oa.Matrix[] state after the last position of each sequence
function Recurrent:forward(x, state, given)
  if not oa.isMatrix(x) or #x:shape() ~= 3 or x:size(2) ~= self.inputs or x:size(1) == 0 then
    local message = "%s: the input must be [batch, positions, %d] with at least one position, got %s"
    raise(message:format(self.cell.caller, self.inputs, options.show(x)))
  end
  if given == nil and isCallOptions(state) then
    state, given = nil, state --[[@as table]]
  end
  local lengths = given ~= nil and options.check(self.cell.caller, given, callSchema).lengths
  local mask = lengths and maskOf(self.cell.caller, lengths, x) or nil
  if mask then -- The scan skips the padding, but a NaN there would reach the gradient of weight_ih.
    x = oa.where(mask:unsqueeze(2), x, 0)
  end
  local h, c
  if state ~= nil then
    h, c = self:unpackState(state, x:size(0))
  end
  local finalH, finalC = {}, {}
  local function run(input, taken)
    local row = #finalH
    local result = self:scan(row, input, h, c, taken)
    finalH[row + 1], finalC[row + 1] = result.hFinal, result.cFinal
    return result.out
  end
  for layer = 1, self.layers do
    if layer > 1 and self.training and self.dropout > 0 then
      x = oa.dropout(x, self.dropout)
    end
    local out = run(x, mask)
    -- Backwards, the padding comes first, and a sequence holds its initial state until that is over.
    x = self.directions == 2 and oa.concat({ out, run(x:flip(1), mask and mask:flip(1)):flip(1) }, 2) or out
  end
  return x, self.cell.hasCellState and { oa.stack(finalH), oa.stack(finalC) } or oa.stack(finalH)
end

---@param name string
---@param cell table
---@return oa.nn.Recurrent
local function define(name, cell)
  local class = Recurrent:extend(name)
  cell.caller, class.cell = "nn." .. name, cell
  return class
end

---PyTorch's RNN with tanh and the batch first, `[batch, positions, inputs]` to `[batch, positions, directions·hidden]`.
---@class oa.nn.RNN: oa.nn.Module

---PyTorch's GRU with the batch first, `[batch, positions, inputs]` to `[batch, positions, directions·hidden]`.
---@class oa.nn.GRU: oa.nn.Module

---PyTorch's LSTM with the batch first, `[batch, positions, inputs]` to `[batch, positions, directions·hidden]`.
---@class oa.nn.LSTM: oa.nn.Module

return {
  RNN = define("RNN", { gates = 1, scan = oa.rnnScan }),
  GRU = define("GRU", { gates = 3, scan = oa.gruScan }),
  LSTM = define("LSTM", { gates = 4, scan = oa.lstmScan, hasCellState = true }),
}
