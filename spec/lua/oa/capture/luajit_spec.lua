-- Under LuaJIT, whose instructions differ, a captured step depends on the same Lua values.
local support = require "spec.support"

describe("a captured step under LuaJIT", function()
  it("notices the values that change, and no others", function()
    local script = support.writeFile(support.temporaryFolder() .. "/script.lua", [[
      local oa = require "oa"
      local cases = dofile "spec/lua/oa/capture/values.lua"
      local function run(source)
        local globals = setmetatable({ oa = oa, nn = oa.nn, optim = oa.optim }, { __index = _G })
        return assert(load(source, "=case", "t", globals))()
      end
      for kind, check in pairs { changing = "Changing", unrepeatable = "Unrepeatable", harmless = "Harmless" } do
        for name, source in pairs(cases[kind]) do
          local ok, problem = pcall(cases["check" .. check], run, source)
          if not ok then print(name, problem) end
        end
      end]])
    local command = "LUA_CPATH=\"$(dirname %s)/luajit/?.so;;\" ${LUAJIT:-luajit} %s"
    local output, ok = support.run(command:format(support.binary, script))
    assert.same({ "", true }, { output, ok })
  end)
end)
