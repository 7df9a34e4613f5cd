-- nn.init: giving parameters new values.

local oa = require "oa"
local native = require "oa.native"
local options = require "oa.options"
local roles = require("oa.nn.tree").roles
local state = require "oa.state"

local raise = native.raise

---Each function fills a parameter in place, needs no `oa.noGrad`, and returns it. The formulas are PyTorch's.
---@class oa.nn.init
local init = {}

---How much each activation asks the weights before it to be scaled. A leaky ReLU's depends on its slope.
local GAINS = { linear = 1, sigmoid = 1, tanh = 5 / 3, relu = math.sqrt(2), selu = 3 / 4 }

local gainRule = options.kind('a number of at least 0, "linear", "sigmoid", "tanh", "relu" or "selu"', function(gain)
  return GAINS[gain] ~= nil or options.nonNegative().accepts(gain)
end, function(gain) return GAINS[gain] or gain end)(1)

local floatRule = options.kind("a matrix of floats", function(value)
  return oa.isMatrix(value) and value:dtype():find "f" ~= nil
end)()

---The arguments after the weight, which come by position and then in a table by name.
---@param caller string
---@param order string[] their names
---@param ... any
---@return table<string, any>
local function readSettings(caller, order, ...)
  local arguments, schema, count = { ... }, options.schemas[caller], 0
  while count < #order and not options.isPlainTable(arguments[count + 1]) do
    count = count + 1
  end
  local named = options.isPlainTable(arguments[count + 1]) and arguments[count + 1] or nil
  local taken = named and count + 1 or count
  options.noMore(caller, 1 + taken, select(taken + 1, ...))
  local settings = options.check(caller, named, schema)
  for position = 1, count do
    local name, value = order[position], arguments[position]
    if value ~= nil and named and named[name] ~= nil then
      raise(("%s: %s is given both by position and by name"):format(caller, name))
    elseif value ~= nil then
      settings[name] = options.argument(caller, name, value, schema[name])
    end
  end
  return settings
end

---Raises if filling the weight would leave the matrix that it came from as it is.
---@param caller string
---@param weight oa.Matrix
local function refuseCopy(caller, weight)
  if not native.isDerived(weight) or native.isLeaf(weight) then
    return
  end
  for matrix in pairs(roles) do -- A module may have adopted the copy, as in nn.buffer(m:transpose()).
    if native.placeOf(matrix) == native.placeOf(weight) then
      return
    end
  end
  raise(caller .. ": the weight is a copy, as slice, split and transpose give, so its source would not change; "
    .. "pass a view, such as bias[{ { 2, 4 } }] or weight:permute { 1, 0 }")
end

---@param caller string
---@param weight oa.Matrix
---@param draw fun(like: oa.Matrix, a: any, b: any): oa.Matrix
---@param a? any
---@param b? any
---@return oa.Matrix weight
local function fill(caller, weight, draw, a, b)
  refuseCopy(caller, options.argument(caller, "the weight", weight, floatRule))
  oa.noGrad(oa.scope, function() oa.assign(weight, draw(weight, a, b)) end)
  return weight
end

---For a weight `[outputs, inputs, ...]`: how many inputs an output sums, and how many outputs an input reaches.
---@param caller string
---@param weight oa.Matrix
---@return number fanIn at least 1, like the other
---@return number fanOut
local function fansOf(caller, weight)
  local shape, window = options.argument(caller, "the weight", weight, floatRule):shape(), 1
  if #shape < 2 then
    raise(("%s: the weight must have at least two axes, got %s"):format(caller, options.show(weight)))
  end
  for axis = 3, #shape do
    window = window * shape[axis]
  end
  return math.max(shape[2] * window, 1), math.max(shape[1] * window, 1)
end

options.declare("nn.init.normal", { mean = options.number(0), std = options.nonNegative(1) })

---Draws from a normal distribution. The settings may also go by position: `normal(weight, mean, std)`.
---@param weight oa.Matrix
---@param given? {mean?: number, std?: number}|number
---@return oa.Matrix weight
function init.normal(weight, given, ...)
  local settings = readSettings("nn.init.normal", { "mean", "std" }, given, ...)
  return fill("nn.init.normal", weight, oa.philoxNormal, settings.mean, settings.std)
end

options.declare("nn.init.uniform", { low = options.number(0), high = options.number(1) })

---Draws uniformly from `[low, high)`. The settings may also go by position: `uniform(weight, low, high)`.
---@param weight oa.Matrix
---@param given? {low?: number, high?: number}|number
---@return oa.Matrix weight
function init.uniform(weight, given, ...)
  local settings = readSettings("nn.init.uniform", { "low", "high" }, given, ...)
  if settings.low > settings.high then
    raise(("nn.init.uniform: low is %s, which is above high, %s"):format(settings.low, settings.high))
  end
  return fill("nn.init.uniform", weight, oa.philoxUniform, settings.low, settings.high)
end

---Uniform draws with this mean and deviation.
---@param like oa.Matrix
---@param mean number
---@param std number
---@return oa.Matrix
local function drawUniform(like, mean, std)
  return oa.philoxUniform(like, mean - math.sqrt(3) * std, mean + math.sqrt(3) * std)
end

options.declare("nn.init.xavierUniform nn.init.xavierNormal nn.init.orthogonal", { gain = gainRule })

---@param caller string
---@param draw function
---@param weight oa.Matrix
---@param ... any the settings
---@return oa.Matrix weight
local function xavier(caller, draw, weight, ...)
  local fanIn, fanOut = fansOf(caller, weight)
  return fill(caller, weight, draw, 0, readSettings(caller, { "gain" }, ...).gain * math.sqrt(2 / (fanIn + fanOut)))
end

---Draws uniformly within `±gain * sqrt(6 / (fanIn + fanOut))`. The gain may go by position, and name an activation.
---@param weight oa.Matrix `[outputs, inputs, ...]`
---@param given? {gain?: number|string}|number|string
---@return oa.Matrix weight
function init.xavierUniform(weight, given, ...)
  return xavier("nn.init.xavierUniform", drawUniform, weight, given, ...)
end

---Draws from a normal distribution with the deviation `gain * sqrt(2 / (fanIn + fanOut))`.
---@param weight oa.Matrix `[outputs, inputs, ...]`
---@param given? {gain?: number|string}|number|string
---@return oa.Matrix weight
function init.xavierNormal(weight, given, ...)
  return xavier("nn.init.xavierNormal", oa.philoxNormal, weight, given, ...)
end

options.declare("nn.init.kaimingNormal nn.init.kaimingUniform", {
  a = options.number(0),
  mode = options.oneOf({ "fanIn", "fanOut" }, "fanIn"),
  nonlinearity = options.oneOf({ "leakyRelu", "relu", "linear", "sigmoid", "tanh", "selu" }, "leakyRelu"),
})

---@param caller string
---@param draw function
---@param weight oa.Matrix
---@param ... any the settings
---@return oa.Matrix weight
local function kaiming(caller, draw, weight, ...)
  local fanIn, fanOut = fansOf(caller, weight)
  local settings = readSettings(caller, { "a", "mode", "nonlinearity" }, ...)
  if settings.a ~= 0 and settings.nonlinearity ~= "leakyRelu" then
    raise(('%s: a is the slope of "leakyRelu", but the nonlinearity is "%s"'):format(caller, settings.nonlinearity))
  end
  local gain = GAINS[settings.nonlinearity] or math.sqrt(2 / (1 + settings.a ^ 2))
  return fill(caller, weight, draw, 0, gain / math.sqrt(settings.mode == "fanIn" and fanIn or fanOut))
end

---Draws from a normal distribution with the deviation `gain / sqrt(fan)`, for the gain of the nonlinearity. `a` is the
---slope of a leaky ReLU.
---@param weight oa.Matrix `[outputs, inputs, ...]`
---@param given? {a?: number, mode?: "fanIn"|"fanOut", nonlinearity?: string}|number
---@return oa.Matrix weight
function init.kaimingNormal(weight, given, ...)
  return kaiming("nn.init.kaimingNormal", oa.philoxNormal, weight, given, ...)
end

---Draws uniformly within `±gain * sqrt(3 / fan)`. It has the settings of `kaimingNormal`.
---@param weight oa.Matrix `[outputs, inputs, ...]`
---@param given? {a?: number, mode?: "fanIn"|"fanOut", nonlinearity?: string}|number
---@return oa.Matrix weight
function init.kaimingUniform(weight, given, ...)
  return kaiming("nn.init.kaimingUniform", drawUniform, weight, given, ...)
end

---Gram-Schmidt in place, by halves, so that nearly all of the work is large products.
---@param rows oa.Matrix `[count, length]`, with `1 <= count <= length`
local function orthonormalize(rows)
  local count = rows:size(0)
  if count == 1 then
    rows:divInPlace((rows * rows):sum():sqrt())
    return
  end
  local upper, lower = rows[{ { 0, math.floor(count / 2) } }], rows[{ { math.floor(count / 2), count } }]
  oa.scope(orthonormalize, upper)
  lower:subInPlace(oa.matmul(oa.matMulNt(lower, upper), upper))
  oa.scope(orthonormalize, lower)
end

---Gram-Schmidt turns normal draws into the Q of their QR decomposition whose R has a positive diagonal, and that is
---uniform among the orthogonal matrices. Its error grows with the draws' condition number. So it runs in "f64", which
---only the CPU has, and a second time, when that number is about 1.
---@param like oa.Matrix
---@param gain number
---@return oa.Matrix
local function drawOrthogonal(like, gain)
  if like:size() == 0 then
    return like
  end
  local rows, columns = like:size(0), math.floor(like:size() / like:size(0))
  local draws = state.makeOn("cpu", oa.randN, { math.min(rows, columns), math.max(rows, columns) }, "f64")
  draws:addInPlace(2 ^ -60) -- A short row could be all zeros, and have no direction.
  orthonormalize(draws)
  orthonormalize(draws)
  local values = (rows > columns and draws:permute { 1, 0 } or draws) * gain
  return values:reshape(like:shape()):cast(like:dtype()):to(like:device())
end

---Draws orthonormal rows, or columns if those are fewer, and multiplies them by the gain. The axes after the first
---count as one. The gain may go by position, and name an activation.
---@param weight oa.Matrix `[outputs, inputs, ...]`
---@param given? {gain?: number|string}|number|string
---@return oa.Matrix weight
function init.orthogonal(weight, given, ...)
  local caller = "nn.init.orthogonal"
  fansOf(caller, weight)
  return fill(caller, weight, drawOrthogonal, readSettings(caller, { "gain" }, given, ...).gain)
end

---@param caller string
---@param weight oa.Matrix
---@param value number
---@return oa.Matrix weight
local function fillWith(caller, weight, value)
  refuseCopy(caller, options.argument(caller, "the weight", weight, options.matrix()))
  oa.noGrad(oa.fillInPlace, weight, value)
  return weight
end

---Fills with 0.
---@param weight oa.Matrix
---@return oa.Matrix weight
function init.zeros(weight, ...)
  options.noMore("nn.init.zeros", 1, ...)
  return fillWith("nn.init.zeros", weight, 0)
end

---Fills with 1.
---@param weight oa.Matrix
---@return oa.Matrix weight
function init.ones(weight, ...)
  options.noMore("nn.init.ones", 1, ...)
  return fillWith("nn.init.ones", weight, 1)
end

---Fills with one number.
---@param weight oa.Matrix
---@param value number
---@return oa.Matrix weight
function init.constant(weight, value, ...)
  options.noMore("nn.init.constant", 2, ...)
  options.argument("nn.init.constant", "the value", value, options.number())
  return fillWith("nn.init.constant", weight, value)
end

return { init = init }
