-- PyTorch's usual initialisation. Private to the library.

local oa = require "oa"
local parameter = require("oa.nn.module").parameter

---A parameter that is uniform within `±1 / sqrt(fanIn)`.
---@param shape integer[]
---@param fanIn number how many inputs each output sums
---@return oa.Matrix
return function(shape, fanIn)
  local bound = 1 / math.sqrt(fanIn)
  return parameter(oa.philoxUniform(oa.empty(shape), -bound, bound))
end
