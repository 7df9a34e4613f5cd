-- Batches are mostly drawn from a view: some columns of a table, or images whose channels have been moved to the front.
local oa = require "oa"
local assertFails = require("spec.support").assertFails

require("spec.core.support").onEveryDevice("gathering a few rows of a large view", function()
  local function views()
    local x = oa.arange(4000 * 24):reshape { 4000, 4, 2, 3 }
    return {
      x:reshape({ 4000, 24 })[{ { 1, 4000 }, { 2, 11 } }], x:permute { 0, 3, 1, 2 }, x[{ {}, { 1, 4 }, {}, { 0, 2 } }],
      x:reshape({ -1, 2 })[{ {}, 1 }], x[7]:expand { 4000, 4, 2, 3 }, x:flip(0),
    }
  end

  it("gives what a dense copy gives", function()
    for _, view in ipairs(views()) do
      local rows = oa.matrix({ #view - 1, 0, 17, 17 }, "i32")
      assert.same(view:copy():gather(rows):toTable(), view:gather(rows):toTable())
      assertFails(function() view:gather(oa.matrix({ 0, #view }, "i32")):toTable() end, "index " .. #view)
    end
    local across, columns = views()[1]:permute { 1, 0 }, (oa.arange(18) * 200):reshape { 9, 2 }
    assert.same(across:copy():gatherLastDim(columns):toTable(), across:gatherLastDim(columns):toTable())
  end)

  it("does not copy the view, so that an epoch takes linear time", function()
    for _, view in ipairs(views()) do
      local rows, bytes = oa.arange(4), 0
      for _, launch in ipairs(oa.profile(view.gather, view, rows)) do
        bytes = bytes + (launch.kernel == "gather" and 0 or launch.bytes)
      end
      assert.is_true(bytes < view:size())
    end
  end)
end)
