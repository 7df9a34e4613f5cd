-- Runs a graph that was exported for one example on a whole batch at once, where that provably gives each example what
-- it would get alone.
--
-- A *batched* value has the batch where the example has a first axis of size 1. Shapes are measured as the example's,
-- so all other values are just those of one example. A node that reads a batched value must be known to keep its rows
-- apart.

local values = require "oa.onnx.values"

local batches = {}

---@class oa.onnx.Batch
---@field size integer
---@field has table<oa.Matrix, true> the batched values

---@param axes? integer[]
---@param rank integer
---@return boolean
local function spareRows(axes, rank)
  for _, axis in ipairs(axes or {}) do
    if axis == 0 or axis == -rank then return false end
  end
  return axes ~= nil and axes[1] ~= nil
end

local function always() return true end
local function alongAxis(a, rank) return spareRows({ a.axis or a.opset >= 13 and -1 or 1 }, rank) end
local function alongAxes(a, rank) return spareRows(a.axes, rank) end

---For the ops whose first operand alone may be batched: whether a node keeps its rows apart, given their rank.
---@type table<string, fun(a: table, rank: integer): boolean>
local KEEPS_ROWS = {
  Gemm = function(a, rank) return rank > 1 and not a.transA end,
  MaxPool = function(a) return not a.outputs[2] end,
  Transpose = function(a) return a.perm and a.perm[1] == 0 end,
  Unsqueeze = function(a, rank) return spareRows(a.axes, rank + #a.axes) end,
  Reshape = function(a) return a.shape[1] and a.shape[1] <= 1 end,
}
for rule, names in pairs {
  [always] = "AveragePool BatchNormalization Conv ConvTranspose Dropout GlobalAveragePool GlobalMaxPool Identity "
    .. "InstanceNormalization Multinomial RandomNormalLike RandomUniformLike GELU SiLU",
  [alongAxis] = "ArgMax ArgMin Flatten Gather LayerNormalization LogSoftmax Softmax Split TopK",
  [alongAxes] = "ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum Slice Squeeze",
} do
  for name in names:gmatch "%S+" do KEEPS_ROWS[name] = rule end
end

---The ops that line their operands up by their last axes, so that several may be batched.
local ALIGNS = { Clip = always, Expand = always, Concat = alongAxis, GatherElements = alongAxis }

---The products by a weight on the right, and the norm of the last axis.
local MAPS_LAST_AXIS = { MatMul = true, linear = true, ["layer norm"] = true }

---@param node oa.onnx.Node
---@param a table its attributes and settings
---@param operands table<integer, oa.Matrix>
---@param result oa.Matrix
---@param batch oa.onnx.Batch
---@return boolean
local function keepsRows(node, a, operands, result, batch)
  local rank, aligns = #result:shape(), node.translation.elementwise and always or ALIGNS[node.type]
  for position, operand in pairs(operands) do
    local isBatched, reachesRows = batch.has[operand] == true, #operand:shape() == rank
    local linesUp = isBatched and reachesRows or not isBatched and not (reachesRows and #operand > 1)
    if aligns and not linesUp or not aligns and isBatched ~= (position == 1) then return false end
  end
  if aligns then return aligns(a, rank) and not (node.type == "Expand" and #a.shape == rank and a.shape[1] ~= 1) end
  rank = #operands[1]:shape()
  if MAPS_LAST_AXIS[node.type] then return rank > 1 and (not operands[2] or #operands[2]:shape() <= 2) end
  if node.type == "Gemm" and operands[3] and #operands[3]:shape() >= rank and #operands[3] > 1 then return false end
  return KEEPS_ROWS[node.type] ~= nil and KEEPS_ROWS[node.type](a, rank)
end

---Does the work of a node's translation in a run on a batch. It raises if the examples might not stay apart.
---@param node oa.onnx.Node
---@param a table
---@param operands table<integer, oa.Matrix>
---@param batch oa.onnx.Batch
---@return table results
function batches.translate(node, a, operands, batch)
  local isBatched = node.translation.varies
  for _, operand in pairs(operands) do isBatched = isBatched or batch.has[operand] end
  if isBatched and node.translation.measures then
    return { node.translation.run(a, operands[1]:subscript { { 0, 1 } }) }
  end
  local given = a
  if isBatched and node.type == "Reshape" and a.shape[1] == 1 then
    given = setmetatable({ shape = { batch.size, table.unpack(a.shape, 2) } }, { __index = a })
  end
  local results = { node.translation.run(given, table.unpack(operands, 1, #node.operands)) }
  for _, result in pairs(isBatched and results or {}) do
    if result then
      values.expect(operands[1] and #result == batch.size and keepsRows(node, a, operands, result, batch),
        "it mixes rows")
      batch.has[result] = true
    end
  end
  return results
end

return batches
