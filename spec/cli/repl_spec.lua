local Terminal = require "spec.cli.terminal"
local support = require "spec.support"

local CTRL_R, TAB, UP, LEFT = "\18", "\t", "\27[A", "\27[D"

local function piped(input, words)
  return (support.run(("printf %%s %s | %s %s"):format(support.quote(input), support.binary, words or "")))
end

describe("the REPL on a terminal", function()
  local repl
  before_each(function() repl = Terminal.open("NO_COLOR=1") end)
  after_each(function() repl:close() end)

  local README = support.readFile("README.md"):match "```lua\n(.-)```"
  local function assertLearnedXor()
    assert.equal("{0, 1, 1, 0}", repl:enter "model(x):argMaxAlong():toTable()")
  end

  it("runs the README's example, typed line by line with its locals", function()
    repl:enter "oa.setRngSeed(1)"
    for line in README:gmatch("(.-)\n") do assert.not_matches("stdin:", repl:enter(line)) end
    assertLearnedXor()
  end)

  it("runs it pasted at once", function()
    repl:enter "oa.setRngSeed(1)"
    assert.matches("f32 %[4, 2%] on cpu", repl:paste(README))
    assertLearnedXor()
  end)

  it("runs it pasted by a terminal that marks no pastes", function()
    repl:type("oa.setRngSeed(1)\r" .. README:gsub("\n", "\r"))
    repl:await "f32 [4, 2] on cpu"
    repl:await()
    assertLearnedXor()
  end)

  it("takes a paste's tabs and continued statements as a file's, and prints its expressions", function()
    assert.equal("6.0\n3", repl:paste "local a\t= oa.ones{3}\n  -- all\n  :sum()\n  * 2\na:scalar()\n1 + 2")
  end)

  it("drops the rest of a paste after an error", function()
    assert.equal("stdin:1: broken", repl:paste "a = 1\nerror 'broken'\na = 2")
    assert.equal("1", repl:enter "a")
  end)

  local BUSY = {
    ["a loop"] = "started() while true do end",
    ["a coroutine"] = "coroutine.wrap(function() started() while true do end end)()",
    ["coroutines resumed in a loop"] = [[
      repeat coroutine.resume(coroutine.create(function() started() while true do end end)) until false]],
    -- Minutes of work.
    ["a large product"] = "local a = oa.ones{1}:expand{10000, 100000} started() b = a:matMulNt(a)",
    ["a wait for input"] = "started() while true do io.read() end",
  }
  for name, code in pairs(BUSY) do
    it("returns from " .. name .. " on Ctrl-C, variables intact, again and again", function()
      repl:enter "local kept = oa.full({2}, 21) function started() print('run' .. 'ning') end"
      for _ = 1, 3 do
        repl:type(code .. "\r")
        repl:await "running"
        repl:interrupt()
        assert.matches("interrupted", repl:await())
      end
      assert.equal("42.0", repl:enter "kept:sum():scalar()")
    end)
  end

  it("gets out of a loop that catches errors on a second Ctrl-C", function()
    repl:type "repeat print(pcall(function() print('run' .. 'ning') while true do end end)) until false\r"
    repl:await "running"
    repl:interrupt()
    assert.matches("false\tinterrupted", repl:await "running")
    repl:interrupt()
    assert.matches("interrupted", repl:await())
  end)

  it("drops an unfinished entry on Ctrl-C", function()
    repl:enter "for i = 1, 2 do"
    repl:type "half"
    repl:await "half"
    repl:interrupt()
    repl:await()
    assert.equal("1", repl:enter "1")
  end)

  it("drops a paste that never ends on Ctrl-C", function()
    repl:type "\27[200~half"
    repl:interrupt()
    repl:await()
    assert.equal("1", repl:enter "1")
  end)

  it("completes variables, fields and methods", function()
    repl:enter "local weights, model = oa.ones{2, 3}, nn.Sequential{nn.Linear(2, 5)}"
    assert.equal("{2, 3}", repl:enter("weig" .. TAB .. ":sha" .. TAB .. "()"))
    assert.equal("5", repl:enter("#model[1].bia" .. TAB))
    assert.equal("15", repl:enter("model:parameterC" .. TAB .. "()"))
    assert.equal("true", repl:enter("oa.saveCh" .. TAB .. " == oa.saveCheckpoint"))
  end)

  it("lists the choices when they share no more letters", function()
    repl:type("optim.Ad" .. TAB .. TAB)
    repl:await "Adam   AdamW\r\n"
    assert.equal("true", repl:enter "W == optim.AdamW")
  end)

  it("has help", function()
    assert.matches("Tab completes", repl:enter "help")
    assert.matches("^oa.conv2d%(x, w", repl:enter "help(oa.conv2d)")
  end)

  it("edits UTF-8 whatever the locale", function()
    assert.equal("é→x日本", repl:enter("'é→日本'" .. LEFT:rep(3) .. "x"))
  end)

  it("recalls whole entries, also in later sessions", function()
    repl:enter "for i = 1, 2 do"
    repl:enter "print(i .. 'é\\t')"
    repl:enter "end"
    repl:enter "6 * 7"
    assert.equal("1é\t\n2é\t", repl:enter(UP .. UP))
    local later = Terminal.open(nil, repl.home)
    assert.equal("1é\t\n2é\t", later:enter(UP))
    assert.equal("42", later:enter(CTRL_R .. "6 "))
    later:close()
    assert.equal("rw-------", require("lfs").attributes(repl.home .. "/.oa_lua_history").permissions)
  end)

  it("keeps no history file if OA_HISTORY is empty, and uses colour unless NO_COLOR is set", function()
    local other = Terminal.open("OA_HISTORY=")
    assert.equal("\27[31mx\27[0m", other:enter "error('x', 0)")
    other:close()
    assert.same({ "screen" }, support.listFolder(other.home))
  end)
end)

describe("the REPL's locals", function()
  it("are the variables that earlier closures hold", function()
    assert.equal("2\tnil\n", piped "x = 0; local n = 0; function up() n = n + 1 end\nup()\nn = n * 2\nn, _G.n\n")
    assert.equal("5\n", piped "local n = 1\nlocal function get() return n end\nn = 5\nget()\n")
  end)

  it("shadow as in a file", function()
    assert.equal("1\t2\n", piped "local n = 1\nfunction first() return n end\nlocal n = n + 1\nfirst(), n\n")
    assert.equal("nil\tnil\n", piped "do local inner = 1 end\nlocal print\ninner, print\n")
  end)

  it("may be constants, and more than a function can have", function()
    local lines = { "local a <const>, b <const> = 1, 2 -- a comment" }
    for i = 1, 300 do lines[#lines + 1] = ("local v%d = %d"):format(i, i) end
    assert.equal("304\n", piped(table.concat(lines, "\n") .. "\na + b + v1 + v300\n"))
  end)

  it("let go of a shadowed matrix", function()
    local entries = "local m, n = oa.ones{1e6}, 1\nlocal m\n_ = collectgarbage()\noa.memory().live < 1e6, n\n"
    assert.equal("true\t1\n", piped(entries))
  end)
end)

describe("the REPL's tables", function()
  it("show their contents in order", function()
    local expected = '{1, "a\\n", [5] = true, b = {}, ["c d"] = 2.5}\n'
    assert.equal(expected, piped '{1, "a\\n", b = {}, ["c d"] = 2.5, [5] = true}')
  end)

  it("are cut where they are long, deep or circular", function()
    assert.matches("100, %.%.%. 99900 more", (piped "oa.arange(1, 100001):toTable()":gsub("\n ", "")))
    assert.equal("{{{{{...}}}}}\n{t = <cycle>}\n", piped "{{{{{{1}}}}}}\nt = {} t.t = t\nt")
  end)

  it("show a small matrix whole and a large one by its shape", function()
    local expected = "{\n  big = matrix f32 [50, 50] on cpu,\n  small = {1, 1}\n          f32 [2] on cpu,\n}\n"
    assert.equal(expected, piped "{small = oa.ones{2}, big = oa.ones{50, 50}}")
  end)
end)

describe("a misspelt name", function()
  local function hintOf(output) return output:match("did you mean (%S+)%?") end

  it("gets a suggestion in the REPL", function()
    for entry, meant in pairs {
      ["oa.matmull(1, 2)"] = "oa.matmul",
      ["oa.cross_entropy"] = "oa.crossEntropy",
      ["help(oa.conv2D)"] = "oa.conv2d",
      ["oa.tensor{1}"] = "oa.matrix",
      ["oa.optin.Adam()"] = "oa.optim",
      ["m = nn.Sequential{nn.Linear(1, 1)} m[1].wieght:size()"] = "m[1].weight",
      ["nn.Lienar(2, 3)"] = "nn.Linear",
      ["local m = oa.ones{1} m:reul()"] = "m:relu",
      ["oa.ones{1}:exp():logsumexp()"] = ":logSumExp",
      ["local m = oa.ones{1} m:argmin()"] = "m:argMinAlong",
      ["local m = oa.ones{1} m:mul_(2)"] = "m:mulInPlace",
      ["oa.smoothL1Loss()"] = "oa.huberLoss",
    } do
      assert.equal(meant, hintOf(piped(entry)), entry)
    end
  end)

  it("is told what to write if it has no counterpart", function()
    for entry, words in pairs {
      ["oa.randNLike()"] = "oa.randNLike is nil; write oa.philoxNormal(x)",
      ["oa.randn_like()"] = "write oa.philoxNormal(x)",
      ["oa.randLike()"] = "write oa.philoxUniform(x)",
      ["oa.fullLike()"] = "write oa.full(",
      ["oa.ones{1}:square()"] = "if that is a matrix, write x ^ 2",
      ["local m = oa.ones{1} m:chunk(2)"] = "write x:split(",
      ["local m = oa.ones{1} m:expandAs(m)"] = "write x:expand(",
      ["nn.Unflatten()"] = "x:reshape(",
      ["local m = nn.ReLU() m:namedModules()"] = "modules() lists",
      ["local m = nn.ReLU() m:children()"] = "modules() lists",
    } do
      assert.matches(words, piped(entry), 1, true)
    end
    assert.is_nil(piped("local t = {} t.square()"):find "is nil;")
  end)

  it("gets one in a script, under any variable, in a coroutine and in cli.run", function()
    local places = { "%s", "coroutine.wrap(function() %s end)()", "o.cli.run({flags = {}}, function() %s end)" }
    for _, code in ipairs(places) do
      local script = 'local o = require "oa"\n' .. code:format("o.saveChekpoint()")
      local path = support.writeFile(support.temporaryFolder() .. "/script.lua", script)
      assert.equal("o.saveCheckpoint", hintOf(support.run(support.binary .. " " .. path)), code)
    end
    assert.equal("oa.zeros", hintOf(support.runLua 'require("oa").zeroes{1}'))
  end)

  it("gets none if nothing is near, or if the table is not the library's", function()
    assert.is_nil(hintOf(piped "oa.frobnicate()"))
    assert.is_nil(hintOf(piped "local t = {} t.matmull()"))
  end)

  it("is plain nil to a feature test", function()
    assert.equal("absent\n", piped 'if not oa.matmull then print "absent" end')
  end)
end)
