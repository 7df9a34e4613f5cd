-- A recurrent layer's weights are blocks of rows, one for each gate. ONNX has them in another order than our ops.

local oa = require "oa"
local expect = require("oa.onnx.values").expect

local gates = {}

---For each of our blocks, its place in ONNX: a GRU's are z, r, h there, and an LSTM's i, o, f, c.
---@type table<string, integer[]>
gates.ORDERS = { RNN = { 0 }, GRU = { 1, 0, 2 }, LSTM = { 0, 2, 3, 1 } }

---@param kind string
---@param m oa.Matrix `[directions, gates * hidden, width]`, or the two biases side by side
---@param toOnnx? boolean
---@return oa.Matrix
function gates.reordered(kind, m, toOnnx)
  local order = gates.ORDERS[kind]
  expect(#m:shape() > 1 and m:size(1) % #order == 0, "weights of shape %s do not hold %d gates", m:shape(), #order)
  local old, new = m:reshape({ #m, #m:shape() == 2 and 2 or 1, #order, -1 }):unstack(2), {}
  for ours, theirs in ipairs(order) do
    if toOnnx then new[theirs + 1] = old[ours] else new[ours] = old[theirs + 1] end
  end
  return oa.stack(new, 2):reshape(m:shape())
end

return gates
