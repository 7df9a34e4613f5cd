-- The default number of threads under a container's quota. Each run sees a made-up tree of control groups.
local support = require "spec.support"

local function threadsUnder(groups, files)
  local folder = support.temporaryFolder()
  support.writeFile(folder .. "/groups", groups)
  for path, contents in pairs(files) do
    assert(os.execute(("mkdir -p %s"):format(support.quote(folder .. "/" .. (path:match("(.*)/") or "")))))
    support.writeFile(folder .. "/" .. path, contents)
  end
  local script = [[mount --bind "$1" /sys/fs/cgroup && mount --bind "$1/groups" /proc/$$/cgroup &&
    exec env -u OA_THREADS "$2" -e 'print(require("oa").threads())']]
  local pipe = assert(io.popen(("unshare -rm sh -c %s sh %s %s 2> /dev/null"):format(
    support.quote(script), support.quote(folder), support.binary)))
  local threads = pipe:read "n"
  pipe:close()
  return threads
end

describe("the default number of threads", function()
  local unlimited = threadsUnder("0::/\n", { ["cpu.max"] = "max 100000\n" })
  if not unlimited or unlimited < 2 then return pending "needs two processors and the right to make a namespace" end

  it("follows the quota of the group, rounded up", function()
    assert.equal(1, threadsUnder("0::/\n", { ["cpu.max"] = "50000 100000\n" }))
    assert.equal(2, threadsUnder("0::/\n", { ["cpu.max"] = "150000 100000\n" }))
    assert.equal(unlimited, threadsUnder("0::/\n", { ["cpu.max"] = "90000000 100000\n" }))
  end)

  it("follows the least quota of the groups above", function()
    assert.equal(1, threadsUnder("0::/a/b\n", { ["a/cpu.max"] = "1000 1000\n", ["a/b/cpu.max"] = "4000 1000\n" }))
  end)

  it("follows the first version of control groups too", function()
    local groups = "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n0::/\n"
    local files = { ["cpu/cpu.cfs_quota_us"] = "100000\n", ["cpu/cpu.cfs_period_us"] = "100000\n" }
    assert.equal(1, threadsUnder(groups, files))
    files["cpu/cpu.cfs_quota_us"] = "-1\n"
    assert.equal(unlimited, threadsUnder(groups, files))
  end)
end)
