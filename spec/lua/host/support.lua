-- Builds and runs the C and C++ hosts of this folder, against the libraries beside the running binary.
local support = require "spec.support"

local hosts = {}

hosts.build = support.run("dirname " .. support.binary):gsub("\n$", "")
hosts.static = hosts.build .. "/liboa-lua.a"
hosts.shared = hosts.build .. "/liboa-lua.so.1"

local function succeeds(command)
  local output, ok, status = support.run(command)
  if not ok then error(("%s\nfailed with status %d:\n%s"):format(command, status, output), 0) end
  return output
end
hosts.succeeds = succeeds

---Compiles a host, with the `CFLAGS` of the build. Returns a function that runs it with arguments and gives its output.
---A host that hangs, such as one whose deadline fails, is killed.
---@param source string
---@param options? { static?: boolean, flags?: string }
function hosts.compile(source, options)
  options = options or {}
  local program = support.temporaryFolder() .. "/host"
  local library = options.static and support.quote(hosts.static)
    or ("%s -Wl,-rpath,%s"):format(support.quote(hosts.shared), support.quote(hosts.build))
  succeeds(table.concat({
    source:find("%.cpp$") and "${CXX:-c++} -std=c++11" or "${CC:-cc} -std=c11",
    "-D_GNU_SOURCE -Wall -Wextra -Wpedantic -Werror $CFLAGS -Isrc/include $(pkg-config --cflags lua5.4)",
    source, library, options.flags or "", "@" .. support.quote(hosts.build .. "/host-link"),
    "-o", program,
  }, " "))
  return function(...)
    -- The C library counts the blocks in its per-thread cache as in use.
    local words = { "GLIBC_TUNABLES=glibc.malloc.tcache_count=0 timeout 60", program }
    for _, word in ipairs { ... } do words[#words + 1] = support.quote(word) end
    return succeeds(table.concat(words, " "))
  end
end

return hosts
