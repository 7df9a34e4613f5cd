local support = require "spec.support"

local function oaLua(words)
  return support.run(support.binary .. " " .. words)
end

local function withInput(input, words)
  return support.run(("printf %%s %s | %s %s"):format(support.quote(input), support.binary, words or ""))
end

local function script(text)
  return support.writeFile(support.temporaryFolder() .. "/script.lua", text)
end

local function assertOutput(expected, output, ok)
  assert.equal(expected, output)
  assert.is_true(ok)
end

local function assertFailure(pattern, output, ok)
  assert.matches(pattern, output)
  assert.is_false(ok)
end

describe("the command line", function()
  it("prints the version, the help and the devices", function()
    assertOutput("oa-lua 0.1.0 (Lua 5.4)\n", oaLua "--version")
    assertOutput("oa-lua 0.1.0 (Lua 5.4)\n", oaLua "-v")
    assert.matches("^usage: oa%-lua", (oaLua "--help"))
    assert.matches("^cpu +%S", (oaLua "--devices"))
  end)

  it("refuses an unknown option and a missing argument", function()
    assertFailure("unrecognized option '%-%-fast'", oaLua "--fast")
    assertFailure("'%-e' needs an argument", oaLua "-e")
    assertFailure("'%-l' needs an argument", oaLua "-l -v")
  end)

  it("sets arg and ... as lua does", function()
    local path = script "print(arg[-2], arg[-1], arg[0], #arg, ...)"
    assertOutput(("-e\tx=1\t%s\t3\ta b\t-v\t\n"):format(path), oaLua(("-e x=1 %s 'a b' -v ''"):format(path)))
    assertOutput("-e\t2\n", oaLua "-e 'print(arg[1], #arg)'")
  end)

  it("runs -e and -l in order", function()
    assertOutput("nil\n3\ttrue\n", oaLua [[-e 'print(oa)' -loa -l m=oa -e 'print(oa.ones{3}:size(), m == oa)']])
  end)

  it("ends the options at -- and reads the script from standard input at -", function()
    assertOutput("-e\n", oaLua(("-- %s -e"):format(script "print(...)")))
    assertOutput("a\tnil\n", withInput("print(..., oa)", "- a"))
  end)

  it("skips a script's #! line", function()
    assertOutput("ran\n", oaLua(script "#!/usr/bin/env oa-lua\nprint 'ran'"))
  end)

  it("obeys LUA_INIT and LUA_PATH unless told -E", function()
    local command = [[LUA_INIT='x = 1' LUA_PATH=/nowhere %s %s -e 'print(x, package.path == "/nowhere")']]
    assertOutput("1\ttrue\n", support.run(command:format(support.binary, "")))
    assertOutput("nil\tfalse\n", support.run(command:format(support.binary, "-E")))
    assertOutput("2\n", support.run(("LUA_INIT_5_4=@%s %s -e 'print(x)'"):format(script "x = 2", support.binary)))
  end)

  it("shows warnings after -W", function()
    assertOutput("Lua warning: two\n", oaLua [[-e 'warn "one"' -W -e 'warn "two"']])
    assertOutput("Lua warning: @offa\n", oaLua [[-W -e 'warn("@off", "a") warn "@other" warn "@off" warn("b", "c")']])
  end)

  it("reports an error with the script's line and none of its own frames", function()
    local output, ok, status = oaLua(script "\nerror 'broken'")
    assertFailure("^oa%-lua: .*script.lua:2: broken\nstack traceback:.*script.lua:2: in main chunk\n$", output, ok)
    assert.equal(1, status)
    assertFailure("^oa%-lua: described", support.runLua [[
      error(setmetatable({}, { __tostring = function() return "described" end }))]])
  end)

  it("reports a missing script and a syntax error in one line", function()
    assertFailure("^oa%-lua: cannot open no%-such.lua[^\n]*\n$", oaLua "no-such.lua")
    assertFailure("^oa%-lua: [^\n]*script.lua:1:[^\n]*\n$", oaLua(script "x = = 1"))
  end)

  it("has the library built in, so it runs from any folder", function()
    local code = support.quote [[print(require("oa").nn.Linear(2, 3).weight:size())]]
    assertOutput("6\n", support.run(("cd %s && %s -e %s"):format(support.temporaryFolder(), support.binary, code)))
  end)
end)

describe("the REPL", function()
  it("prints expressions, and has oa, nn and optim", function()
    assertOutput("3\n1\tnil\ntrue\n", withInput "1 + 2\n1, nil\nx = 5\nnn == oa.nn and optim == oa.optim\n")
  end)

  it("reads on until an entry is whole", function()
    assertOutput("1\n2\n7\n", withInput "for i = 1, 2 do\nprint(i)\nend\nmath.max(3,\n7)\n")
    assertOutput("3\n", withInput "1 +\n2\n")
    assertFailure("'end' expected near <eof>", withInput "do\n")
  end)

  it("keeps an entry's locals", function()
    local entries = "local a, b = 1, 2\nlocal function f() return a end\nlocal b\nlocal c <const> = 3\nf(), b, c\n"
    assertOutput("1\tnil\t3\n", withInput(entries))
  end)

  it("outlives the standard globals", function()
    assertOutput("{1}\n", withInput "type, table, string, load, next, print = 1\nlocal t = {1}\nt\n")
  end)

  it("prompts after -i, and outlives errors", function()
    local output, ok = withInput("error 'first'\nx = = 1\ndo\nend\nkept\n", "-e kept=7 -i")
    assert.matches("^oa%-lua 0.1.0.-\n> stdin:1: first\n.*> stdin:1: unexpected symbol.-\n> >> > 7\n> \n$", output)
    assert.is_true(ok)
  end)

  it("stops at the first error when it is not prompting", function()
    assertFailure("^stdin:1: first\n$", withInput "error 'first'\nprint 'second'\n")
  end)
end)

describe("a signal", function()
  -- The process signals itself. With io.popen, because os.execute ignores Ctrl-C while it waits.
  local function sending(signal)
    return ([[ io.popen("kill -%s $PPID"):read("a") ]]):format(signal)
  end
  local INTERRUPTED_LOOP = sending "INT" .. "while true do end "
  local TRAP = [[local process = require "oa.native.process" process.trapInterrupt() ]]
  local AWAIT = [[repeat until process.interrupted() print "trapped" io.flush() ]]

  it("interrupts a loop", function()
    assertFailure("^oa%-lua: interrupted\n", support.runLua(INTERRUPTED_LOOP))
  end)

  it("interrupts a coroutine inside a coroutine", function()
    local code = ("coroutine.wrap(function() coroutine.wrap(function() %s end)() end)()"):format(INTERRUPTED_LOOP)
    assertFailure("interrupted\n", support.runLua(code))
  end)

  it("interrupts the main program after a coroutine has yielded", function()
    assertFailure("interrupted\n", support.runLua("coroutine.wrap(coroutine.yield)()" .. INTERRUPTED_LOOP))
  end)

  it("returns to the prompt with the variables intact, again and again", function()
    local output, ok = withInput("kept = 7\n" .. (INTERRUPTED_LOOP .. "\n"):rep(3) .. "kept\n", "-i")
    assert.equal(3, select(2, output:gsub("interrupted", "")))
    assert.matches("> 7\n", output)
    assert.is_true(ok)
  end)

  it("only sets a flag once after trapInterrupt", function()
    assertOutput("false\n", support.runLua(TRAP .. "print(process.interrupted())"))
    assertOutput("trapped\n", support.runLua(TRAP .. sending "TERM" .. AWAIT))
    assertFailure("^trapped\noa%-lua: interrupted", support.runLua(TRAP .. sending "INT" .. AWAIT .. INTERRUPTED_LOOP))
    local twice = TRAP .. sending "INT" .. AWAIT .. sending "TERM" .. "print 'alive'"
    local output, ok = support.runLua(twice)
    assertFailure("^trapped\n", output, ok)
    assert.not_matches("alive", output)
  end)
end)

describe("isTerminal", function()
  it("is false for a pipe", function()
    assertOutput("false\n", support.runLua [[print(require("oa.native.process").isTerminal "stdout")]])
  end)
end)
