-- However a spec file goes wrong, the run that it is part of must fail and say why.
local support = require "spec.support"

local GOOD = 'it("holds", function() end) pending "waits"'

local function runBesideGood(source)
  local folder = support.temporaryFolder()
  local good, other = support.writeFile(folder .. "/good.lua", GOOD), support.writeFile(folder .. "/a b.lua", source)
  return support.run(("%s spec/parallel.lua %s %s"):format(support.binary, good, support.quote(other)))
end

describe("the parallel runner", function()
  it("adds up the counts", function()
    local output, ok = runBesideGood(GOOD)
    assert(ok, output)
    assert.matches("\n2 pending\n2 passed, 0 failed\n$", output)
  end)

  for fault, case in pairs {
    ["a failed test"] = { 'it("breaks", function() error "no luck" end)', "no luck" },
    ["a syntax error"] = { "it(", "unexpected symbol" },
    ["a crash"] = { 'it("dies", function() os.execute "kill -KILL $PPID" end)', "status 137" },
    ["a report at the end"] = { '_G.last = setmetatable({}, { __gc = function() print "leak" end })', "leak" },
  } do
    it("fails for " .. fault, function()
      local output, ok = runBesideGood(case[1])
      assert.is_false(ok)
      assert.matches(case[2], output, 1, true)
      assert.matches("\n1 passed, 1 failed\n$", output)
    end)
  end
end)
