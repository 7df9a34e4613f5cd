-- What the distributions share: reading their arguments, shapes, and computed fields. Private to the library.

local oa = require "oa"
local options = require "oa.options"
local raise = require("oa.native").raise
local state = require "oa.state"

local common = {}

---The distance from 1 to the next number, for each float dtype.
common.EPSILON = { f64 = 2 ^ -52, f32 = 2 ^ -23, f16 = 2 ^ -10, bf16 = 2 ^ -7 }

---The exponential of minus this is 0 in every dtype. Logits are kept within it where they multiply their probability,
---so that neither the product nor its gradient meets 0 times infinity.
common.LARGEST_LOGIT = 1000

common.numberOrMatrix = options.kind("a number or a matrix", function(value)
  return type(value) == "number" or oa.isMatrix(value)
end)()

---Makes the metatable of a class. A field in `computed` is worked out whenever it is read, so it is tracked by autograd
---whatever the mode was at an earlier reading.
---@param name string
---@param methods table
---@param computed table<string, fun(self: any): any>
---@return table
function common.class(name, methods, computed)
  local function names()
    local found = {}
    for _, members in ipairs { methods, computed } do
      for key in pairs(members) do found[key] = true end
    end
    return found
  end
  return {
    __name = name,
    lazyNames = names, -- for completion and help
    __index = function(self, key) return methods[key] or computed[key] and computed[key](self) end,
    __newindex = function(_, key) raise(("%s.%s cannot be assigned; make a new distribution"):format(name, key)) end,
  }
end

---Raises if a method was called with a dot.
---@param self any
---@param method string
function common.expectColon(self, method)
  if type(self) ~= "table" or getmetatable(self) == nil then
    raise(("%s: call it with a colon, as in distribution:%s()"):format(method, method))
  end
end

---A number becomes a `[1]` matrix beside `like`, if that is a matrix. Integers and masks become floats.
---@param value number|oa.Matrix
---@param like? any
---@return oa.Matrix
function common.asFloats(value, like)
  local isLikeMatrix = oa.isMatrix(like)
  local dtype = isLikeMatrix and common.EPSILON[like:dtype()] and like:dtype() or "f32"
  if type(value) == "number" then
    return state.makeOn(isLikeMatrix and like:device() or oa.device(), oa.full, { 1 }, value, dtype)
  end
  return common.EPSILON[value:dtype()] and value or value:cast(dtype)
end

---The batch of a parameter. A number is a single distribution, whose batch has no axis.
---@param parameter number|oa.Matrix
---@return integer[]
function common.batchOf(parameter)
  return type(parameter) == "number" and {} or parameter:shape()
end

---There is no rank 0, so a matrix holds a single value as `[1]`.
---@param shape integer[]
---@return integer[]
function common.storable(shape)
  return #shape > 0 and shape or { 1 }
end

---Exactly one of these is given.
---@class oa.distributions.Chances
---@field probs? oa.Matrix|number probabilities; a number is only for Bernoulli
---@field logits? oa.Matrix|number their logarithms, or for Bernoulli their log-odds

options.declare("distributions.Categorical", { probs = options.matrix(), logits = options.matrix() })
options.declare("distributions.Bernoulli", { probs = common.numberOrMatrix, logits = common.numberOrMatrix })

---@param caller string
---@param given oa.distributions.Chances|oa.Matrix|number
---@param ... any
---@return oa.Matrix? probs
---@return oa.Matrix? logits
---@return integer[] shape empty for a number
function common.readChances(caller, given, ...)
  options.noMore(caller, 1, ...)
  local named = common.numberOrMatrix.accepts(given) and { probs = given } or given --[[@as table]]
  local settings = options.check(caller, named, options.schemas[caller])
  local probs, logits = settings.probs, settings.logits
  if (probs == nil) == (logits == nil) then
    raise(("%s: give either { probs = } or { logits = }, got %s"):format(caller, probs and "both" or "neither"))
  end
  return probs and common.asFloats(probs), logits and common.asFloats(logits), common.batchOf(probs or logits)
end

---Probabilities that have a finite logarithm, as do their complements.
---@param probs oa.Matrix
---@return oa.Matrix
function common.awayFromCertainty(probs)
  local epsilon = common.EPSILON[probs:dtype()]
  return probs:clamp(epsilon, 1 - epsilon)
end

---@param first integer[]
---@param second integer[]
---@return integer[]
function common.joined(first, second)
  return table.move(second, 1, #second, #first + 1, { table.unpack(first) })
end

---The shape that two broadcast to.
---@param caller string
---@param names string of what has these shapes
---@param first integer[]
---@param second integer[]
---@return integer[]
function common.broadcast(caller, names, first, second)
  local shape, rank = {}, math.max(#first, #second)
  for axis = 1, rank do
    local one, other = first[axis - rank + #first] or 1, second[axis - rank + #second] or 1
    if one ~= other and one ~= 1 and other ~= 1 then
      raise(("%s: %s do not broadcast: %s and %s"):format(caller, names, options.showShape(first),
        options.showShape(second)))
    end
    shape[axis] = one == 1 and other or one
  end
  return shape
end

local size = options.natural()
local sampleShape = options.kind("an array of sizes", function(shape)
  if not options.array().accepts(shape) then return false end
  for _, length in ipairs(shape) do
    if not size.accepts(length) then return false end
  end
  return true
end) {}

---The shape of a draw: that of the samples, and then that of the batch.
---@param caller string
---@param batch integer[]
---@param shape? integer[]
---@param ... any
---@return integer[]
function common.drawShape(caller, batch, shape, ...)
  options.noMore(caller, 1, ...)
  return common.joined(options.argument(caller, "the shape", shape, sampleShape), batch)
end

---The argument of `logProb` as a matrix, and the shape of the result.
---@param caller string
---@param batch integer[]
---@param like oa.Matrix a parameter of the distribution
---@param value number|oa.Matrix
---@param ... any
---@return oa.Matrix
---@return integer[]
function common.readValue(caller, batch, like, value, ...)
  options.noMore(caller, 1, ...)
  options.argument(caller, "the value", value, common.numberOrMatrix)
  local matrix = value --[[@as oa.Matrix]]
  if type(value) == "number" then -- A half would round the number of a class.
    matrix = state.makeOn(like:device(), oa.full, { 1 }, value, like:dtype() == "f64" and "f64" or "f32")
  end
  return matrix, common.broadcast(caller, "the value and the batch", matrix:shape(), batch)
end

return common
