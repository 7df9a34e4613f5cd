-- Matrix products.

local oa = require "oa"
local define = require "oa.onnx.define"
local values = require "oa.onnx.values"

local float, shaped, shapeOf = define.float, values.shaped, values.shapeOf

local ops = {}

ops.MatMul = define.op("x y", {}, function(_, x, y)
  local product = x:matmul(y)
  return #x:shape() == 1 and #y:shape() == 1 and shaped(product, {}) or product
end)

ops.Gemm = define.op("x y addend?", { alpha = float(1), beta = float(1), transA = false, transB = false },
  function(a, x, y, addend)
    if #x:shape() > 1 then return oa.gemm(x, y, addend, a.alpha, a.beta, a.transA, a.transB) end
    return oa.gemm(x:unsqueeze(0), y, addend, a.alpha, a.beta, false, a.transB):squeeze(0)
  end)

---Whether an equation leaves no axis.
---@param equation string without spaces
---@param operands oa.Matrix[]
---@return boolean
local function sumsAll(equation, operands)
  local terms, output = equation:match "^([^-]*)%-?>?(.*)$"
  local isImplicit, position = not equation:find "%->", 0
  for term in (terms .. ","):gmatch "([^,]*)," do
    position = position + 1
    local keepsDots = term:find "%." and (isImplicit or output:find "%.")
    if keepsDots and #shapeOf(operands[position]) > #term - 3 then return false end
  end
  for letter in (isImplicit and terms or output):gmatch "%a" do
    if not isImplicit or select(2, terms:gsub(letter, "")) == 1 then return false end
  end
  return true
end

ops.Einsum = define.op("...", { equation = define.required(define.STRING) }, function(a, ...)
  local result = values.as(oa.einsum(a.equation, { ... }), (...):dtype())
  return sumsAll((a.equation:gsub("%s", "")), { ... }) and shaped(result, {}) or result
end)

ops.Det = define.op("x", {}, function(_, x)
  local shape = shapeOf(x)
  return shaped(oa.linalg.det(x), values.part(shape, 0, #shape - 2))
end, { widens = true })

return ops
