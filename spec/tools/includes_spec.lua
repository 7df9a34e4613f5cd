-- The check of `make lint` that keeps the folders of the sources depending one way.
local support = require "spec.support"

---Runs the check on a tree that holds one file with one line.
local function check(path, line)
  local tree = support.temporaryFolder()
  local inTree = "cd " .. support.quote(tree)
  assert(select(2, support.run(("%s && mkdir -p shaders $(dirname %s)"):format(inTree, path))))
  support.writeFile(tree .. "/" .. path, line .. "\n")
  return support.run(('script=$PWD/src/tools/checks/includes.sh; %s && "$script"'):format(inTree))
end

describe("the include check", function()
  for path, line in pairs {
    ["src/core/storage.c"] = '#include "core/capture/capture.h"',
    ["src/core/kernels/map.h"] = '#include "core/cpu/cpu.h"',
    ["src/core/context.c"] = "#include <zlib.h>",
    ["src/core/matrix.c"] = '#include "unistd.h"',
    ["src/core/os/posix/clock.c"] = '#include "core/context.h"',
    ["src/core/cpu/float/gemm.c"] = "#  include <pthread.h>",
    ["src/core/ops/map.c"] = '#include "core/../formats/json.h"',
    ["src/gpu/queue.c"] = '#include "core/ops/ops.h"',
    ["src/formats/csv/csv.c"] = "#include <sys/stat.h>",
    ["src/elsewhere/new.c"] = "#include <stdio.h>",
  } do
    it(("refuses %s in %s"):format(line, path), function()
      local output, passed = check(path, line)
      assert.is_false(passed)
      assert.matches(path .. ":1: ", output, 1, true)
    end)
  end

  for path, line in pairs {
    ["src/core/os/posix/threads.c"] = "#include <pthread.h>",
    ["src/core/storage.c"] = "#include <stdlib.h>",
    ["src/core/ops/map.c"] = '#include "core/kernels/general.h"',
    ["src/formats/images/png.c"] = "#include <png.h>",
  } do
    it(("allows %s in %s"):format(line, path), function() assert.same({ "", true, 0 }, { check(path, line) }) end)
  end
end)
