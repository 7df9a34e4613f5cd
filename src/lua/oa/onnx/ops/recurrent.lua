-- RNN, GRU and LSTM. Those that PyTorch has too are one scan of ours. Any other goes step by step.
-- B is the batch, S the steps and H the hidden size. The gates are in our order throughout.

local oa = require "oa"
local define = require "oa.onnx.define"
local gates = require "oa.onnx.gates"
local lengthMask = require("oa.native").lengthMask
local values = require "oa.onnx.values"

local along, swapped = values.along, values.swapped

local ACTIVATIONS = { Sigmoid = oa.sigmoid, Tanh = oa.tanh, Relu = oa.relu }

---What one direction works with.
---@class oa.onnx.Cell
---@field a table
---@field weight oa.Matrix `[gates * H, H]`
---@field bias? oa.Matrix
---@field peepholes? oa.Matrix[] of the gates i, o and f
---@field [integer] fun(x: oa.Matrix): oa.Matrix the activations

---@param cell oa.onnx.Cell
---@param first integer
---@param stop integer
---@param h oa.Matrix
---@return oa.Matrix the projection of h for the gates from `first` to before `stop`
local function project(cell, first, stop, h)
  local rows = { { first * h:size(1), stop * h:size(1) } }
  return oa.linear(h, cell.weight:subscript(rows), cell.bias and cell.bias:subscript(rows))
end

---@param m oa.Matrix `[B, count * H]`
---@param count integer
---@return oa.Matrix ...
local function blocksOf(m, count) return table.unpack(m:reshape({ #m, count, -1 }):unstack(1)) end

---@alias oa.onnx.Step fun(cell: oa.onnx.Cell, projected: oa.Matrix, h: oa.Matrix, c: oa.Matrix): oa.Matrix, oa.Matrix?

---@type table<string, {scan: function, activations: string[], attributes: table, step: oa.onnx.Step}>
local KINDS = {
  RNN = {
    scan = oa.rnnScan, activations = { "Tanh" }, attributes = {},
    step = function(cell, projected, h) return cell[1](projected + project(cell, 0, 1, h)) end,
  },
  GRU = {
    scan = oa.gruScan, activations = { "Sigmoid", "Tanh" }, attributes = { linear_before_reset = false },
    step = function(cell, projected, h)
      local reset, update, candidate = blocksOf(projected, 3)
      reset, update = cell[1](reset + project(cell, 0, 1, h)), cell[1](update + project(cell, 1, 2, h))
      local recalled = cell.a.linear_before_reset and reset * project(cell, 2, 3, h) or project(cell, 2, 3, reset * h)
      return (1 - update) * cell[2](candidate + recalled) + update * h
    end,
  },
  LSTM = {
    scan = oa.lstmScan, activations = { "Sigmoid", "Tanh", "Tanh" }, attributes = { input_forget = false },
    step = function(cell, projected, h, c)
      local input, forget, candidate, output = blocksOf(projected + project(cell, 0, 4, h), 4)
      local function gate(sum, peephole)
        return cell[1](cell.peepholes and sum + cell.peepholes[peephole] * c or sum)
      end
      input = gate(input, 1)
      c = (cell.a.input_forget and 1 - input or gate(forget, 3)) * c + input * cell[2](candidate)
      return gate(output, 2) * cell[3](c), c
    end,
  },
}

---The same fields as a scan gives.
---@param step oa.onnx.Step
---@param cell oa.onnx.Cell
---@param projected oa.Matrix `[B, S, gates * H]`
---@param start {h0?: oa.Matrix, c0?: oa.Matrix, mask?: oa.Matrix}
---@return table
local function stepThrough(step, cell, projected, start)
  local zeros = oa.zeros({ #projected, cell.weight:size(1) }, projected:dtype())
  local h, c, outs = start.h0 or zeros, start.c0 or zeros, {}
  for time, row in ipairs(projected:unstack(1)) do
    local taken = start.mask and along(start.mask, 1, { time - 1, time })
    local function choose(new, old) return taken and oa.where(taken, new, old) or new end
    local newH, newC = step(cell, row, h, c)
    outs[time], h, c = choose(newH, 0), choose(newH, h), newC and choose(newC, c) or c
  end
  return { out = oa.stack(outs, 1), hFinal = h, cFinal = c }
end

---Gives the cell its activations.
---@param cell oa.onnx.Cell
---@param usual string[]
---@param direction integer from 0
---@return boolean isUsual
local function activate(cell, usual, direction)
  local a = cell.a
  local isUsual = not (a.clip or a.input_forget or a.linear_before_reset == false or cell.peepholes)
  for position, default in ipairs(usual) do
    local name = a.activations and a.activations[direction * #usual + position] or default
    local clips = a.clip and position < 3 -- An LSTM's third is of its state, which is no gate.
    cell[position] = clips and function(x) return ACTIVATIONS[name](x:clamp(-a.clip, a.clip)) end or ACTIVATIONS[name]
    isUsual = isUsual and name == default
  end
  return isUsual
end

---@param a table
---@return string?
local function refusedActivation(a)
  for _, name in ipairs(a.activations or {}) do
    if not ACTIVATIONS[name] then return "with the activation " .. name end
  end
end

---@param results table[] one for each direction
---@param field string
---@param axis integer
---@return oa.Matrix
local function byDirection(results, field, axis)
  return results[2] and oa.stack({ results[1][field], results[2][field] }, axis) or results[1][field]:unsqueeze(axis)
end

---The weights, biases and states of a node. Each has one row for each direction.
---@alias oa.onnx.Layer table<"input"|"hidden"|"biases"|"peepholes"|"h0"|"c0", oa.Matrix?>

---@param kind table
---@param a table
---@param layer oa.onnx.Layer
---@param direction integer from 0
---@param x oa.Matrix `[B, S, inputs]`
---@param mask? oa.Matrix `[B, S]`
---@return table the fields of a scan
local function runDirection(kind, a, layer, direction, x, mask)
  local function inTurn(m) return m and (direction == 1 or a.direction == "reverse") and m:flip(1) or m end
  local function rows(m, count) return m and m[direction]:reshape({ count, -1 }):unstack(0) end
  local function state(m) return m and along(m, a.layout and 1 or 0, direction) end
  local biases = rows(layer.biases, 2) or {}
  local cell = { a = a, weight = layer.hidden[direction], bias = biases[2], peepholes = rows(layer.peepholes, 3) }
  local projected = oa.linear(inTurn(x), layer.input[direction], biases[1])
  local start = { h0 = state(layer.h0), c0 = state(layer.c0), mask = inTurn(mask) }
  local result = activate(cell, kind.activations, direction)
    and kind.scan(projected, cell.weight, cell.weight:size(1), x:size(1), #x, cell.bias, start)
    or stepThrough(kind.step, cell, projected, start)
  result.out = inTurn(result.out)
  return result
end

local ops = {}

for name, kind in pairs(KINDS) do
  local attributes = kind.attributes
  attributes.activations, attributes.clip, attributes.hidden_size = define.STRINGS, define.float(), define.INT
  attributes.direction, attributes.layout = { "forward", "reverse", "bidirectional" }, false
  local signature = "x input hidden biases? lengths? !h0?" .. (name == "LSTM" and " !c0? peepholes?" or "")

  ops[name] = define.op(signature, attributes, function(a, x, input, hidden, biases, lengths, h0, c0, peepholes)
    local directions = a.direction == "bidirectional" and 2 or 1
    values.expect(#x:shape() == 3 and #hidden == directions and (a.hidden_size or hidden:size(-1)) == hidden:size(-1),
      "the input %s and the weights %s do not suit its direction or hidden_size", x:shape(), hidden:shape())
    local layer = { h0 = h0, c0 = c0, peepholes = peepholes }
    for key, m in pairs { input = input, hidden = hidden, biases = biases } do
      layer[key] = a.isReordered and m or gates.reordered(name, m)
    end
    x = a.layout and x or swapped(x, 0, 1)
    local mask = lengths and lengthMask(lengths, x:size(1))
    x = mask and oa.where(mask:unsqueeze(2), x, 0) or x -- A NaN in the padding would reach the weights' gradient.
    local results = {}
    for direction = 1, directions do results[direction] = runDirection(kind, a, layer, direction - 1, x, mask) end
    local y, stateAxis = byDirection(results, "out", 2), a.layout and 1 or 0 -- y is [B, S, directions, H].
    return a.layout and y or y:permute { 1, 2, 0, 3 }, byDirection(results, "hFinal", stateAxis),
      name == "LSTM" and byDirection(results, "cFinal", stateAxis)
  end, { outputs = name == "LSTM" and 3 or 2, widens = true, refuses = refusedActivation })
end

return ops
