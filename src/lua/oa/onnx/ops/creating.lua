-- Constants, ranges and random draws. No op takes a `seed`, as our generator could not give another runtime's numbers.

local oa = require "oa"
local define = require "oa.onnx.define"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local float, shaped, shapeOf = define.float, values.shaped, values.shapeOf
local DTYPE, VARIES = define.DTYPE, { varies = true }

local ops = {}

local CONSTANT = {
  value = define.TENSOR, value_float = float(), value_floats = define.FLOATS, value_int = define.INT,
  value_ints = define.INTS,
}

ops.Constant = define.op("", CONSTANT, function(a)
  if a.value then return a.value end
  local list = a.value_floats or a.value_ints
  local elements = oa.zeros({ list and #list or 1 }, (a.value_float or a.value_floats) and "f32" or "i64")
  elements:write(list or { a.value_float or a.value_int })
  return list and elements or shaped(elements, {})
end, {
  refuses = function(a)
    return not (a.value or a.value_float or a.value_floats or a.value_int or a.value_ints) and "without a value"
  end,
})

ops.ConstantOfShape = define.op("#shape", { value = define.TENSOR }, function(a)
  local value = a.value and values.expect(values.numberIn(a.value), "the value must have one element") or 0
  return shaped(oa.full(a.shape[1] and a.shape or { 1 }, value, types.here(a.value and a.value:dtype() or "f32")),
    a.shape)
end)

-- The start is an operand as well as a number, for its dtype.
ops.Range = define.op("!start $limit $delta", { stash_type = define.STASH }, function(a, start)
  return oa.arange(values.numberIn(start) or start:scalar(), a.limit, a.delta, start:dtype())
end)

ops.EyeLike = define.op("x", { dtype = DTYPE, k = 0 }, function(a, x)
  values.expect(#shapeOf(x) == 2, "the input must have two axes, got %s", shapeOf(x))
  return oa.arange(x:size(1)):eq(oa.arange(x:size(0)):unsqueeze(1) + a.k):cast(types.here(a.dtype or x:dtype()))
end)

ops.OneHot = define.op("indices $depth !values", { axis = -1 }, function(a, indices, offAndOn)
  local shape, depth = shapeOf(indices), math.floor(a.depth)
  local axis = values.axisOf(a.axis, #shape + 1)
  table.insert(shape, axis + 1, 1)
  indices = values.asIndices(indices):reshape(shape)
  if a.opset >= 11 then indices = oa.where(indices:lt(0), indices + depth, indices) end
  return oa.where(indices:eq(values.asAxis(oa.arange(depth), axis, #shape)), offAndOn[1], offAndOn[0])
end)

---A window that is a sum of cosines.
---@param attributes table<string, any>
---@param weightsOf fun(a: table): number, number, number
---@return oa.onnx.Translation
local function window(attributes, weightsOf)
  attributes.output_datatype, attributes.periodic = DTYPE, true
  return define.op("$size", attributes, function(a)
    local angles = oa.linspace(0, 2 * math.pi, a.size, not a.periodic, oa.device() == "cpu" and "f64" or "f32")
    local level, first, second = weightsOf(a)
    return (level - first * angles:cos() + second * (2 * angles):cos()):cast(types.here(a.output_datatype or "f32"))
  end)
end

ops.HannWindow = window({}, function() return 0.5, 0.5, 0 end)
ops.BlackmanWindow = window({}, function() return 0.42, 0.5, 0.08 end)
ops.HammingWindow = window({ alpha = float(0.54), beta = float(0.46) }, function(a)
  if a.opset < 29 then return 25 / 46, 21 / 46, 0 end
  return a.alpha, a.beta, 0
end)

for name, random in pairs {
  RandomNormal = {
    attributes = function() return { dtype = DTYPE, mean = float(0), scale = float(1) } end,
    draw = function(a, like) return oa.philoxNormal(like, a.mean, a.scale) end,
  },
  RandomUniform = {
    attributes = function() return { dtype = DTYPE, low = float(0), high = float(1) } end,
    draw = function(a, like) return oa.philoxUniform(like, a.low, a.high) end,
  },
} do
  local function draw(a, shape, dtype)
    return shaped(random.draw(a, oa.empty({ values.count(shape) }, dtype)), shape)
  end
  local attributes = random.attributes()
  attributes.shape = define.required(define.INTS)
  ops[name] = define.op("", attributes, function(a) return draw(a, a.shape, a.dtype or "f32") end, VARIES)
  ops[name .. "Like"] = define.op("x", random.attributes(), function(a, x)
    return draw(a, shapeOf(x), a.dtype or x:dtype())
  end, VARIES)
end

ops.Multinomial = define.op("logits", { dtype = DTYPE, sample_size = 1 }, function(a, logits)
  return values.as(logits:detach():softmax():multinomial(a.sample_size, true), types.here(a.dtype or "i32"))
end, VARIES)

-- It drops in the module's training mode, and wherever the file itself says so.
ops.Dropout = define.op("x $ratio? $training_mode?", { ratio = float(0.5), seed = define.INT }, function(a, x)
  if not (a.training or a.training_mode == 1) then
    return x, a.outputs[2] and values.like(oa.onesLike(x, "bool"), x)
  end
  local factors = oa.onesLike(x):dropout(a.ratio)
  return values.like(x * factors, x), values.like(factors:ne(0), x)
end, {
  outputs = 2, varies = true, since = 7,
  refuses = function(a, node) return a.seed and (node.input[3] or "") ~= "" and "with a seed and a training_mode" end,
})

return ops
