local support = require "spec.core.support"

describe("products on the CPU", function()
  for _, set in ipairs { "baseline", "avx2", "avx512" } do
    it(("are exact, and the same on any threads, with kernels up to %s"):format(set), function()
      local check = support.quote("require 'spec.core.cpu.products'()")
      local output, ok = support.run(("OA_CPU=%s LUA_PATH='./?.lua' %s -e %s"):format(set, support.binary, check))
      assert(ok, output)
    end)
  end
end)
