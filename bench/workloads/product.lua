-- matMulNt by a square weight. One element is read, to wait for it.
local oa = require "oa"

return function(shape)
  local x = oa.randN({ shape.batch, shape.size }, shape.dtype)
  local weight = oa.randN({ shape.size, shape.size }, shape.dtype)

  local function step()
    local y <close> = oa.matMulNt(x, weight)
    return y:at(0, 0)
  end
  return step, shape.batch * shape.size * shape.size
end
