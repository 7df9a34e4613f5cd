-- The step that runs a model without gradients, and reads its outputs into a Lua array. inference.py is its twin.
local oa = require "oa"

---@param model table
---@param prepare fun(fn: function): function `oa.capture`, or a function that returns its argument
---@param inputs oa.Matrix
---@return fun(): number step
return function(model, prepare, inputs)
  model:eval()
  local infer, outputs = prepare(function(x) return oa.noGrad(model, x) end), {}

  local function inferAndRead() return infer(inputs):read(outputs)[1] end
  return function() return oa.scope(inferAndRead) end
end
