-- Runs case files outside busted: the big ones, or a single op's. From the project's root.
package.path = "./?.lua;./?/init.lua;" .. package.path
local conformance = require "spec.conformance"

local USAGE = "usage: oa-lua spec/conformance/run.lua [--device NAME] [--op NAME] [--mode NAME,...] CASE_FILE...\n"

local function exitWithUsage()
  io.stderr:write(USAGE)
  os.exit(2)
end

local options, files, words = { device = "cpu" }, {}, { ... }
while #words > 0 do
  local word = table.remove(words, 1)
  if word == "--device" or word == "--op" or word == "--mode" then
    options[word:sub(3)] = table.remove(words, 1) or exitWithUsage()
  else
    table.insert(files, word:sub(1, 1) ~= "-" and word or exitWithUsage())
  end
end
if #files == 0 then exitWithUsage() end

local passed, failed = 0, 0

local function runOp(op)
  for _, mode in ipairs(conformance.modes) do
    if ("," .. (options.mode or mode.name) .. ","):find("," .. mode.name .. ",", 1, true) then
      local count, failures = conformance.run(op, mode, options.device)
      for _, failure in ipairs(failures) do print(failure) end
      passed, failed = passed + count, failed + #failures
    end
  end
end

for _, file in ipairs(files) do
  for _, op in ipairs(conformance.load(file)) do
    if op.name == (options.op or op.name) then runOp(op) end
  end
end
print(("%d passed, %d failed"):format(passed, failed))
os.exit(failed == 0 and passed > 0, true)
