-- Exporters spell some layers out in many nodes. These are recognised, and take one op of ours.
--
-- A pattern is an op type with a pattern for each operand, a number, or the name of a variable. `#` marks a variable
-- that must be known. `as` names a node, to get at its attributes. The shapes are only seen when the graph runs. If
-- they do not suit, a translation returns nothing, and the original nodes run.

local oa = require "oa"
local define = require "oa.onnx.define"
local geluErf = require("oa.native").geluErf
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local shapeOf = values.shapeOf

local function either(...) return { choices = { ... } } end

---@param list? number[]
---@return number? its element if it has just one, 1 if there is no list
local function onlyNumber(list)
  if not list then return 1 end
  return #list == 1 and list[1] or nil
end

---@param a integer[]
---@param b integer[]
---@return boolean
local function areEqual(a, b) return table.concat(a, " ") == table.concat(b, " ") end

---@param axes? integer[]
---@param x oa.Matrix
---@return boolean
local function isLastAxis(axes, x)
  return axes ~= nil and #axes == 1 and (axes[1] == -1 or axes[1] == #shapeOf(x) - 1)
end

--- Attention

local function scaled(name) return either({ "Mul", name, "#" .. name .. "Scale" }, name) end
local product = { "MatMul", scaled "q", scaled "kT" }
local scores = either({ "Mul", product, "#scale" }, { "Div", product, "#divisor" }, product)
local masked = either({ "Add", scores, "bias" }, { "Where", "seen", scores, "#fill" },
  { "Where", "hidden", "#fill", scores }, scores)
local softmax = { "Softmax", masked, as = "softmax" }

---A fill this low swallows any score, so adding it is the same as putting it in the score's place.
local LOW_FILL = -1e30

---@param m oa.Matrix
---@param shape integer[]
---@return boolean
local function broadcastsTo(m, shape)
  local sizes = m:shape()
  for axis, size in ipairs(sizes) do
    if size ~= 1 and size ~= shape[axis + #shape - #sizes] then return false end
  end
  return #sizes <= #shape
end

local ATTENTION = define.op("q kT v bias? seen? hidden? #qScale? #kTScale? #scale? #divisor? #fill?", {},
  function(a, q, kT, v, bias, seen, hidden)
    local shape, factors = q:shape(), { onlyNumber(a.qScale), onlyNumber(a.kTScale), onlyNumber(a.scale) }
    local rank, divisor, fill = #shape, onlyNumber(a.divisor), onlyNumber(a.fill)
    local batch = values.part(shape, 0, rank - 2)
    local function sharesBatch(m)
      return #m:shape() == rank and areEqual(values.part(m:shape(), 0, rank - 2), batch) and m:size() > 0
    end
    local mask, axis = bias or seen or hidden, a.softmax.axis or a.opset >= 13 and -1 or 1
    if not (rank >= 3 and rank <= 4 and sharesBatch(q) and sharesBatch(kT) and sharesBatch(v)
      and isLastAxis({ axis }, q)
      and factors[1] and factors[2] and factors[3] and divisor and fill and (not a.fill or fill <= LOW_FILL)
      and (not mask or broadcastsTo(mask, values.joined(batch, { q:size(-2), kT:size(-1) })))) then
      return nil
    end
    mask = a.fill and values.as(oa.where(mask, seen and 0 or fill, seen and fill or 0), q:dtype()) or mask
    local function byHeads(m) return rank == 3 and m:unsqueeze(0) or m end
    local scale = factors[1] * factors[2] * factors[3] / divisor
    local y = oa.attention(byHeads(q), byHeads(values.swapped(kT, -1, -2)), byHeads(v), { scale = scale, mask = mask })
    return rank == 3 and y:squeeze(0) or y
  end)

-- The newer of PyTorch's exporters swaps the keys' last two axes by way of three. As a view, that copies nothing.
local SWAP = define.op("x", {}, function(a, x)
  local shape = shapeOf(x)
  local rank, flat, swapped = #shape, a.merge.shape, a.split.shape
  if rank < 2 or not (flat and swapped and areEqual(a.swap.perm or {}, { 0, 2, 1 })) then return nil end
  local y = values.swapped(x, -1, -2)
  return #flat == 3 and flat[2] == shape[rank - 1] and flat[3] == shape[rank] and areEqual(swapped, y:shape()) and y
    or nil
end)

--- Layer norm

local centred = { "Sub", "x", { "ReduceMean", "x", as = "mean" } }
local variance = { "ReduceMean", either({ "Pow", centred, 2 }, { "Mul", centred, centred }), as = "variance" }
local standardised = { "Div", centred, { "Sqrt", { "Add", variance, "#epsilon" } } }

local LAYER_NORM = define.op("x weight? bias? #epsilon", {}, function(a, x, weight, bias)
  local function suits(m) return not m or areEqual(shapeOf(m), { x:size(-1) }) end
  local function isOverRows(mean) return mean.keepdims and isLastAxis(mean.axes, x) end
  local epsilon = onlyNumber(a.epsilon)
  if not (isOverRows(a.mean) and isOverRows(a.variance) and suits(weight) and suits(bias)) then return nil end
  return epsilon and epsilon >= 0 and x:size() > 0 and oa.layerNorm(x, weight, bias, epsilon) or nil
end)

--- GELU, as x / 2 times 1 plus a function that goes from -1 to 1

---@param rising table
---@return table
local function halfOfXTimes(rising)
  local gate = { "Add", rising, 1 }
  return either({ "Mul", { "Mul", "x", gate }, 0.5 }, { "Mul", "x", { "Mul", gate, 0.5 } },
    { "Mul", { "Mul", "x", 0.5 }, gate })
end

local erf = { "Erf", either({ "Div", "x", math.sqrt(2) }, { "Mul", "x", math.sqrt(0.5) }) }
local cube = either({ "Pow", "x", 3 }, { "Mul", "x", { "Mul", "x", "x" } })
local tanh = { "Tanh", { "Mul", { "Add", "x", { "Mul", cube, 0.044715 } }, math.sqrt(2 / math.pi) } }

---@param op function
---@return oa.onnx.Translation
local function unary(op)
  return define.op("x", {}, function(_, x) return not values.isScalar(x) and op(x) or nil end)
end

--- A linear layer

local LINEAR = define.op("x weight bias", {}, function(_, x, weight, bias)
  local suits = types.isFloat(x) and #x:shape() > 1 and #weight:shape() == 2
    and areEqual(shapeOf(bias), { weight:size(1) })
  return suits and weight:size() > 0 and oa.linear(x, values.swapped(weight, 0, 1), bias) or nil
end)

---@type {type: string, pattern: table, translation: oa.onnx.Translation}[]
return {
  {
    type = "attention", translation = ATTENTION,
    pattern = { "MatMul", either({ "Where", { "IsNaN", softmax }, 0, softmax }, softmax), "v" },
  },
  {
    type = "swap", translation = SWAP,
    pattern = { "Reshape", { "Transpose", { "Reshape", "x", as = "merge" }, as = "swap" }, as = "split" },
  },
  {
    type = "layer norm", translation = LAYER_NORM,
    pattern = either({ "Add", { "Mul", standardised, "weight" }, "bias" }, { "Mul", standardised, "weight" },
      standardised),
  },
  { type = "GELU", translation = unary(geluErf), pattern = halfOfXTimes(erf) },
  { type = "GELU", translation = unary(oa.gelu), pattern = halfOfXTimes(tanh) },
  { type = "SiLU", translation = unary(oa.silu), pattern = { "Mul", "x", { "Sigmoid", "x" } } },
  { type = "linear", translation = LINEAR, pattern = { "Add", { "MatMul", "x", "weight" }, "bias" } },
}
