-- Adds two short matrices and leaves the sum to the collector: the cost of one call.
local oa = require "oa"

return function(shape)
  local a, b = oa.randN { shape.batch }, oa.randN { shape.batch }
  return function() local _ = a + b end
end
