local oa = require "oa"
local support = require "spec.core.capture.support"

support.onEveryDevice("oa.profile", function()
  it("counts each op's launches, operations and bytes, eager or captured, and passes the results on", function()
    local a, b = oa.ones { 3, 5 }, oa.ones { 7, 5 }
    local function twice(x) return oa.matMulNt(x, b), oa.matMulNt(x, b), x + a, "more" end
    for _, fn in ipairs { twice, oa.capture(twice) } do
      local report, first, second, sum, more = oa.profile(fn, a)
      assert.same({ 5, 5, 2, "more" }, { first:at(0, 0), second:at(0, 0), sum:at(0, 0), more })
      local rows = {}
      for _, row in ipairs(report) do rows[row.op] = { row.kernel, row.calls, row.flops, row.bytes } end
      assert.same({ matMulNt = { "gemm", 2, 420, 2 * 4 * (15 + 35 + 21) }, add = { "map", 1, 15, 4 * 45 } }, rows)
      assert.matches("GFLOP/s +GB/s\n.*matMulNt +gemm +2 .*total", tostring(report))
    end
  end)

  it("ends with an error of the function, and does not nest", function()
    assert.error_matches(function() oa.profile(error, "stop") end, "stop")
    assert.error_matches(function() oa.profile(oa.profile, print) end, "another profile")
    assert.equal(0, #oa.profile(os.clock))
  end)
end)
