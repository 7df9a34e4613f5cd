-- The statements of random programs. Each maker takes a variable `x` ({name, shape, dtype}) and a function that picks
-- another, and gives Lua code. Code that the library refuses is dropped, so a maker need not get every case right.
local random = math.random

local function oneOf(choices) return choices[random(#choices)] end
local function list(items) return "{" .. table.concat(items, ", ") .. "}" end
local function coin() return tostring(random(2) == 1) end

local function shuffled(items)
  for last = #items, 2, -1 do
    local other = random(last)
    items[last], items[other] = items[other], items[last]
  end
  return items
end

local function axisOf(x)
  local position = random(#x.shape)
  return position - 1, x.shape[position]
end

local function allAxes(x)
  local axes = {}
  for position = 1, #x.shape do axes[position] = position - 1 end
  return shuffled(axes)
end

local function someAxes(x) return list { table.unpack(allAxes(x), 1, random(#x.shape)) } end

local function indexOf(x)
  local entries = {}
  for position = 1, random(#x.shape) do
    local size = x.shape[position]
    local start = random(0, size // 2)
    local range = list { start, random(math.min(start + 1, size), size), random(2) }
    entries[position] = oneOf { "{}", range, range, tostring(start) }
  end
  return list(entries)
end

local function indicesBelow(limit, shape) return ("(oa.rand %s * %d):cast 'i32'"):format(list(shape), limit) end

local function call(x, op, ...) return ("%s:%s(%s)"):format(x.name, op, table.concat({ ... }, ", ")) end
local function like(x, code) return ("(%s):cast '%s'"):format(code, x.dtype) end
local function wholeNumbers(shape) return ("(oa.rand %s * 5 - 2):floor()"):format(list(shape)) end

---Another operand: a variable, a number, or a reversed view of `x` itself.
local function partner(x, pick)
  local other = pick()
  return oneOf { other.name, like(x, other.name), call(x, "flip", someAxes(x)), tostring(random(3)) }
end

local function unary(ops)
  return function(x) return call(x, oneOf(ops)) end
end

local function binary(ops)
  return function(x, pick) return call(x, oneOf(ops), partner(x, pick)) end
end

local function reduction(ops)
  return function(x) return call(x, oneOf(ops), someAxes(x), coin()) end
end

local function product(x, pick)
  local outputs = random(20)
  local weights = like(x, wholeNumbers { outputs, x.shape[#x.shape] })
  return oneOf {
    call(x, "matmul", pick().name),
    call(x, "matmul", x.name .. ":transpose()"),
    call(x, "matMulNt", pick().name),
    call(x, "matMulNt", weights),
    call(x, "linear", weights, like(x, wholeNumbers { outputs })),
  }
end

---A unary op straight after a product, which a recording may fuse.
local function activated(ops)
  return function(x, pick) return ("%s:%s()"):format(product(x, pick), oneOf(ops)) end
end

local statements = { oneOf = oneOf, list = list }

statements.views = {
  function(x) return call(x, "permute", list(allAxes(x))) end,
  function(x) return call(x, "flip", someAxes(x)) end,
  function(x) return call(x, "subscript", indexOf(x)) end,
  function(x) return call(x, "unsqueeze", random(0, #x.shape)) end,
  function(x) return call(x, "expand", list { random(3), table.unpack(x.shape) }) end,
  function(x) return call(x, "reshape", oneOf { "{-1}", list { -1, (select(2, axisOf(x))) } }) end,
  function(x) return call(x, "unstack", (axisOf(x))) .. "[1]" end,
  function(x) return call(x, "diag", random(-1, 1)) end,
  unary { "squeeze", "detach", "contiguous" },
}

---Exact on small whole numbers, and continuous on others.
statements.linear = {
  unary { "neg", "copy", "transpose" },
  binary { "add" },
  binary { "sub" },
  binary { "mul" },
  binary { "mul" },
  reduction { "reduceSum" },
  function(x) return call(x, "cumsum", (axisOf(x))) end,
  product,
  product,
  function(x, pick) return ("oa.concat({%s, %s}, %d)"):format(x.name, partner(x, pick), (axisOf(x))) end,
  function(x, pick) return ("oa.stack({%s, %s}, %d)"):format(x.name, partner(x, pick), (axisOf(x))) end,
  function(x) return call(x, "pad", 1, random(3)) end,
  function(x) return call(x, "repeatInterleave", 2, (axisOf(x))) end,
  function(x) return call(x, "band", random(0, 2), random(0, 2)) end,
  function(x) return call(x, "gather", indicesBelow(x.shape[1], { random(6) })) end,
  function(x)
    local axis, size = axisOf(x)
    return call(x, "gatherAlong", indicesBelow(size, x.shape), axis)
  end,
  function(x, pick)
    local axis, size = axisOf(x)
    return call(x, "scatterAlong", indicesBelow(size, x.shape), partner(x, pick), axis, oneOf { "'set'", "'add'" })
  end,
  function(x) return call(x, "dropout", 0.5) end,
  function(x) return like(x, wholeNumbers(x.shape)) end,
  function(x) return like(x, ("oa.arange(%d)"):format(x.shape[#x.shape])) end,
  function(x) return ("oa.matrix({%d}, '%s')"):format(random(3), x.dtype) end,
  function(x) return ("%s:to 'cpu':copy():to(oa.device())"):format(x.name) end,
}

---Exact on small whole numbers, but elsewhere a last bit may change the value or the gradient altogether.
statements.abrupt = {
  unary { "abs", "relu", "sign", "floor", "heaviside" },
  activated { "neg", "relu", "abs", "sign", "copy" },
  binary { "maximum", "minimum", "lt", "eq" },
  reduction { "reduceMax", "reduceMin" },
  function(x) return call(x, oneOf { "idiv", "mod" }, oneOf { 2, 3, -2 }) end,
  function(x) return call(x, "cast", oneOf { "'f32'", "'f16'", "'bf16'", "'i32'", "'u8'" }) end,
  function(x) return call(x, oneOf { "argMaxAlong", "argMinAlong" }, (axisOf(x))) end,
  function(x) return call(x, "sort", axisOf(x), coin()) .. oneOf { ".values", ".indices" } end,
  function(x) return call(x, "topK", random(3), (axisOf(x))) .. oneOf { ".values", ".indices" } end,
  function(x, pick) return ("oa.where(%s, %s, %s)"):format(call(x, "gt", 0), x.name, partner(x, pick)) end,
}

local SMOOTH_FUNCTIONS = { "tanh", "sigmoid", "gelu", "silu", "softplus", "mish", "sin", "cos", "erf", "exp" }

statements.smooth = {
  unary(SMOOTH_FUNCTIONS),
  unary(SMOOTH_FUNCTIONS),
  activated(SMOOTH_FUNCTIONS),
  activated(SMOOTH_FUNCTIONS),
  reduction { "reduceMean" },
  function(x) return call(x, oneOf { "softmax", "logSoftmax" }, (axisOf(x))) end,
  function(x, pick) return ("%s / (%s * %s + 1)"):format(pick().name, x.name, x.name) end,
  function(x) return call(x, "rmsNorm", like(x, "oa.rand " .. list { x.shape[#x.shape] }), 0.5) end,
  function(x, pick) return call(x, "mseLoss", partner(x, pick)) end,
  function(x) return like(x, "oa.randN " .. list(x.shape)) end,
}

local function write(x, op, ...) return ("oa.noGrad(oa.%s, %s)"):format(op, table.concat({ x.name, ... }, ", ")) end

---These give no value.
statements.effects = {
  function(x, pick) return write(x, oneOf { "addInPlace", "subInPlace" }, partner(x, pick)) end,
  function(x, pick) return write(x, "assign", partner(x, pick), oneOf { "nil", indexOf(x) }) end,
  function(x) return write(x, oneOf { "fillInPlace", "addScalarInPlace", "fillDiagonal" }, random(3)) end,
  function() return oneOf { "w:zeroGrad()", "u:zeroGrad()" } end,
  function(x) return ("%s:sum():backward()"):format(x.name) end,
  function(x) return ("(%s * %s):sum():backward()"):format(x.name, like(x, wholeNumbers(x.shape))) end,
}

---Saves one input for a gradient and writes into another, which is an error in a call where they are the same.
function statements.hazard()
  local saved, written = table.unpack(shuffled { "a", "b", "s" })
  return ("local loss = (%s * w:sum():cast(a:dtype())):sum() %s loss:backward()"):format(
    saved, write({ name = written }, "addScalarInPlace", 1))
end

return statements
