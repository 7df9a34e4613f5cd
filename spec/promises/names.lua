-- Lists what programs may rely on: Lua's functions and classes, the C declarations and the binary's flags.
-- After adding to them: build/oa-lua -e 'io.write(require "spec.promises.names"())' > spec/fixtures/public_names.txt
local oa = require "oa"
local support = require "spec.support"

local function addLua(add)
  for line in support.run(support.binary .. " --annotations"):gmatch "[^\n]+" do
    local isOpAsMethod = require("oa.native").ops[line:match "^function Matrix:([%w_]+)" or ""]
    add(not isOpAsMethod and line:match "^function (.*) end$" or line:match "^(oa%.[%w_.]+) = {}$")
  end
  for name in pairs(require("oa.native").methods) do add(oa[name] and "Matrix:" .. name) end
end

local function addC(add)
  local headers = support.readFile "src/include/oa/oa.h" .. support.readFile "src/include/oa/oa_lua.h"
  for declaration in headers:gmatch "\nOA_API ([^;]+)" do add("C " .. declaration:gsub("%s+", " ")) end
  for constant in headers:gmatch "\n  (OA_[%u_]+ = %d+)" do add("C " .. constant) end
  for body, name in headers:gsub("//[^\n]*", ""):gmatch "typedef struct[%w_ ]*(%b{}) ([%w_]+);" do
    local position = 0
    for field in body:sub(2):gmatch "%s*([^;]+);" do
      position = position + 1
      add(("C %s field %02d: %s"):format(name, position, field))
    end
  end
end

return function()
  local seen, lines = {}, {}
  local function add(line)
    if not line or seen[line] then return end
    seen[line], lines[#lines + 1] = true, line
  end
  addLua(add)
  addC(add)
  for flag in support.run(support.binary .. " --help"):gmatch "[ ,] ?(%-%-?%a+)" do add("oa-lua " .. flag) end
  table.sort(lines)
  return table.concat(lines, "\n") .. "\n"
end
