-- What the binary makes of Ctrl-C, of other signals and of output that cannot be written.
local support = require "spec.support"

-- The process signals itself, at once or from a shell that waits first.
local PRELUDE = [[
  local oa = require "oa"
  local cli = oa.cli
  local function send(signal) io.popen("kill -" .. signal .. " $PPID"):close() end
  local function sendSoon(signal) _G.sender = io.popen("sleep 0.05; kill -" .. signal .. " $PPID") end
]]

local function run(code, shell)
  local command = ("timeout -s KILL 60 %s -e %s"):format(support.binary, support.quote(PRELUDE .. code))
  return support.run((shell or "%s"):format(command))
end

describe("one Ctrl-C", function()
  for place, work in pairs {
    ["Lua code"] = "while true do end",
    ["an op"] = "while true do oa.matmul(x, x) end",
    ["a backward pass"] = "x:requiresGrad(true) while true do x:matmul(x):sum():backward() end",
    ["a replay"] = "local step = oa.capture(function() return x:matmul(x) end) while true do step() end",
    ["a wrapped coroutine"] = "coroutine.wrap(function() while true do oa.matmul(x, x) end end)()",
    ["a read that raises"] = "for _ in io.popen('exec sleep 0.4'):lines() do end while true do end",
  } do
    it("raises once in " .. place .. ", so that the save after a pcall runs", function()
      local path = support.temporaryFolder() .. "/run"
      local code = [[
        local x = oa.ones { 600, 600 }
        print(pcall(function() sendSoon "INT" %s end))
        oa.saveCheckpoint(%q, { x = x:detach() * 2 })
        print "saved"
      ]]
      assert.same({ "false\tinterrupted\nsaved\n", true, 0 }, { run(code:format(work, path)) })
    end)
  end
end)

describe("after cli.trapInterrupt", function()
  it("every request to stop only sets the flag, and none cuts another short", function()
    local code = [[
      for _, signal in ipairs { "INT", "TERM", "HUP", "USR1", "USR2", "XCPU", "ALRM", "VTALRM", "PIPE" } do
        cli.trapInterrupt()
        assert(not cli.interrupted())
        send(signal)
        assert(cli.interrupted(), signal)
      end
      for _, signal in ipairs { "TERM", "TERM", "HUP", "HUP", "USR1", "TERM", "INT" } do send(signal) end
      print "alive"
    ]]
    assert.same({ "alive\n", true, 0 }, { run(code, "exec env --default-signal %s") })
  end)

  it("a signal that is ignored stays ignored", function()
    local code = 'cli.trapInterrupt() send "HUP" print(cli.interrupted())'
    local command = "nohup %s -e %s"
    assert.equal("false\n", (support.run(command:format(support.binary, support.quote(PRELUDE .. code)))))
  end)

  it("output that is closed or full sets the flag", function()
    local code = 'cli.trapInterrupt() repeat %s until cli.interrupted() io.open(%q, "w"):close()'
    for shell, write in pairs {
      ["%s | true"] = "", ["%s 2>&1 > /dev/null | true"] = "", ["%s > /dev/full"] = "print(1)", ["%s >&-"] = "print(1)",
    } do
      local folder = support.temporaryFolder()
      run(code:format(write, folder .. "/saved"), shell)
      assert.same({ "saved" }, support.listFolder(folder))
    end
  end)
end)

describe("output that cannot be written", function()
  it("fails the script, however that writes and ends", function()
    for _, code in ipairs { "print(1)", "io.write(1)", "io.write(1) os.exit(0)", "print(1) os.exit(true, true)" } do
      assert.same({ "oa-lua: standard output could not be written\n", false, 1 }, { run(code, "%s > /dev/full") })
    end
    assert.equal(1, select(3, run("io.stderr:write(1)", "%s 2> /dev/full")))
    assert.equal(7, select(3, run("print(1) os.exit(7)", "%s > /dev/full")))
    assert.equal(0, select(3, run("", "%s > /dev/full")))
    assert.matches("cannot write to standard output: No space", (run('cli.write "a" os.exit(7)', "%s > /dev/full")))
  end)

  it("never goes into a file that the script has opened", function()
    local path = support.temporaryFolder() .. "/file"
    local code = ('local file = io.open(%q, "w") print "stray" io.stderr:write "stray" file:write "own"'):format(path)
    for shell, status in pairs { ["%s >&-"] = 1, ["%s 2>&-"] = 0 } do
      assert.equal(status, select(3, run(code, shell)))
      assert.equal("own", support.readFile(path))
    end
  end)
end)

describe("cli.run", function()
  local cli = require("oa").cli

  it("refuses a command with a field or a flag that it would drop", function()
    local flag = { name = "size", help = "" }
    local function refuses(command, ...)
      support.assertFails(function() cli.run(command, print) end, ...)
    end
    refuses({ summary = "", flags = {}, usage = "" }, "usage")
    refuses({ summary = "", flags = { flag, flag } }, "two flags are named --size")
    refuses({ summary = "", flags = { { name = "help", help = "" } } }, "two flags are named --help")
    refuses({ summary = "", flags = { { name = "a", type = "boolean", choices = { "x" }, help = "" } } }, "no choices")
  end)
end)
