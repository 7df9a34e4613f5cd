local oa = require "oa"
local hosts = require "spec.lua.host.support"

local function compile(name, options) return hosts.compile("spec/lua/host/" .. name, options) end

local function onEveryDevice(host)
  host "cpu"
  if #oa.devices() > 1 then host "vulkan" end
end

describe("a host", function()
  it("stops a kernel within one long row, channel, plane or head", function()
    compile("questions.c", { static = true, flags = "-Wl,--wrap=clock_gettime" })("spec/lua/host/interrupt_items.lua")
  end)

  it("keeps its floating-point mode, which changes no result", function() onEveryDevice(compile "float_modes.c") end)

  it("closes and computes in a forked child", function() onEveryDevice(compile "forks.c") end)

  it("gets back the matrices that a finalizer makes during lua_close", function() compile "closing.c"() end)

  it("multiplies where the address space has no room for threads or OpenBLAS", function() compile "cramped.c"() end)
end)
