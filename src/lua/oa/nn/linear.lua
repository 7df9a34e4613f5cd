-- Affine maps and look-up tables.

local oa = require "oa"
local adopt = require "oa.nn.adopt"
local base = require "oa.nn.module"
local fields = require "oa.nn.fields"
local native = require "oa.native"
local options = require "oa.options"
local roles = require("oa.nn.tree").roles
local uniformParameter = require "oa.nn.uniform"

local linear, lookUp, isMatrix = oa.linear, native["nn.Embedding"], oa.isMatrix

---`[..., inputs]` to `[..., outputs]`.
---@class oa.nn.Linear: oa.nn.Module
---@field weight oa.Matrix `[outputs, inputs]`, which may be quantized
---@field bias? oa.Matrix `[outputs]`
---@field rowOrder? oa.Matrix for outputs in another order than the publisher's, the index of each in that order
local Linear = base.Module:extend "Linear"

local linearSchema = options.declare("nn.Linear", { bias = options.boolean(true) })
fields.declare(Linear, { bias = fields.parameter }, "inputs outputs")

---@param inputs integer
---@param outputs integer
---@param given? {bias?: boolean}
function Linear:init(inputs, outputs, given)
  inputs = options.argument("nn.Linear", "inputs", inputs, options.count())
  outputs = options.argument("nn.Linear", "outputs", outputs, options.count())
  local settings = options.check("nn.Linear", given, linearSchema)
  self.weight = base.parameter(adopt.initialWeight(oa.randXavier, { outputs, inputs }))
  if settings.bias then
    self.bias = uniformParameter({ outputs }, inputs)
  end
end

---@param x oa.Matrix
---@return oa.Matrix
function Linear:forward(x)
  local weight, bias = self.weight, self.bias
  if roles[weight] == "parameter" or isMatrix(weight) then
    return linear(x, weight, bias)
  end
  local product = oa.matMulNt(x, weight)
  return bias and product + bias or product
end

---Ids `[...]` to their rows, `[..., width]`.
---@class oa.nn.Embedding: oa.nn.Module
---@field weight oa.Matrix `[count, width]`
---@field paddingIdx? integer the id whose row starts as zeros and gets no gradient
local Embedding = base.Module:extend "Embedding"

local embeddingSchema = options.declare("nn.Embedding", { paddingIdx = options.integer() })
fields.declare(Embedding, {}, "count width paddingIdx")

---@param count integer
---@param width integer
---@param given? {paddingIdx?: integer} a negative one counts from the end
function Embedding:init(count, width, given)
  count = options.argument("nn.Embedding", "count", count, options.count())
  width = options.argument("nn.Embedding", "width", width, options.count())
  local padding = options.check("nn.Embedding", given, embeddingSchema).paddingIdx
  if padding and (padding < -count or padding >= count) then
    native.raise(("nn.Embedding: paddingIdx is %d, but there are only %d ids"):format(padding, count))
  end
  self.paddingIdx = padding and padding % count
  self.weight = base.parameter(adopt.initialWeight(function(shape)
    local rows = oa.randN(shape)
    if padding then
      rows[padding % count] = 0
    end
    return rows
  end, { count, width }))
end

---@param ids oa.Matrix
---@return oa.Matrix
function Embedding:forward(ids)
  local rows = lookUp(self.weight, ids, self.paddingIdx)
  local shape = ids:shape()
  shape[#shape + 1] = rows:size(1)
  return rows:reshape(shape)
end

return { Linear = Linear, Embedding = Embedding }
