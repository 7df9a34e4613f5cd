-- Runs busted inside oa-lua. From the project's root: build/oa-lua spec/run.lua [busted options] [spec files]
package.path = "./?.lua;./?/init.lua;" .. package.path

if not package.searchpath("busted.runner", package.path) then
  io.stderr:write("busted for Lua 5.4 is not installed; `make test` installs it (Debian's lua-busted)\n")
  os.exit(1)
end

-- Insulation would load modules anew for each spec file, and leave two copies of one with different state.
table.insert(arg, 1, "--no-auto-insulate")
table.insert(arg, 1, "--output=spec.reporter")
local exit = os.exit
require("busted.compatibility").exit = function(failures) exit(failures == 0, true) end -- a count would wrap at 256
require "busted.runner" { standalone = false }
