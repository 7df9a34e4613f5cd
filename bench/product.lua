-- A square matMulNt, of which one element is read to wait for it. product.py is its twin.
local oa = require "oa"

---@param size integer
---@param dtype string
---@return fun(): number step
return function(size, dtype)
  local x, weight = oa.randN({ size, size }, dtype), oa.randN({ size, size }, dtype)
  return function()
    local y <close> = oa.matMulNt(x, weight)
    return y:at(0, 0)
  end
end
