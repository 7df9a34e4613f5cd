-- Runs spec files side by side, each in a process of its own, one per core. From the project's root:
-- build/oa-lua spec/parallel.lua FILE...
local support = require "spec.support"

local logs = support.temporaryFolder()
local passed, failed, pending, problems = 0, 0, 0, {}

-- Reads the output of spec/reporter.lua. Without its counts at the end, the process crashed or a sanitizer objected.
local function report(file, status, log)
  local line, rest, good, bad = log:match "^([^\n]*)\n(.-)(%d+) passed, (%d+) failed\n$"
  if not line or line == "" or (bad == "0") ~= (status == "0") then
    line, good, bad = ("%-44sFAILED"):format(file), 0, 1
    rest = ("\nFAILED: %s ended with status %s\n%s"):format(file, status, log)
  end
  passed, failed, pending = passed + good, failed + bad, pending + (line:match "(%d+) pending" or 0)
  if bad ~= "0" then table.insert(problems, rest) end
  print(line)
  io.stdout:flush()
end

local jobs = {}
for index, file in ipairs(arg) do jobs[index] = index .. " " .. support.quote(file) end
local job = ('%s spec/run.lua "$1" > %s/"$0" 2>&1; echo "$0" $?'):format(support.binary, support.quote(logs))
local command = "printf '%%s\\0' %s | xargs -0 -n 2 -P $(nproc) sh -c %s"
local ended = assert(io.popen(command:format(table.concat(jobs, " "), support.quote(job))))
for line in ended:lines() do
  local index, status = line:match "(%d+) (%d+)"
  report(arg[tonumber(index)], status, support.readFile(logs .. "/" .. index))
end
assert(ended:close())

print(table.concat(problems) .. (pending > 0 and ("\n%d pending"):format(pending) or ""))
print(("%d passed, %d failed"):format(passed, failed))
os.exit(failed == 0, true)
