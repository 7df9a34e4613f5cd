local oa = require "oa"
local Module = require("oa.nn.module").Module
local fields = require "oa.nn.fields"
local options = require "oa.options"

---In training, zeroes each element with probability `p` and scales the others by `1 / (1 - p)`.
---@class oa.nn.Dropout: oa.nn.Module
local Dropout = Module:extend "Dropout"
fields.declare(Dropout, { p = options.fraction() }, "rate dropout")

---@param p? number 0.5 by default
function Dropout:init(p)
  self.p = options.argument("nn.Dropout", "p", p, options.fraction(0.5))
end

---@param x oa.Matrix
---@return oa.Matrix
function Dropout:forward(x)
  if self.p > 0 and self.training then
    return oa.dropout(x, self.p)
  end
  return x
end

return { Dropout = Dropout }
