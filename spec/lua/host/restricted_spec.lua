local oa = require "oa"
local hosts = require "spec.lua.host.support"

local ONNX = '"' .. require("spec.lua.oa.onnx.support").bytes {
  "s = Shape x", "t = Expand w s", "y = Mul x t", inputs = "x", weights = { w = oa.ones { 2 } },
}:gsub(".", function(byte) return ("\\%03d"):format(byte:byte()) end) .. '"'

describe("restricted mode", function()
  local mod
  lazy_setup(function() mod = hosts.compile("spec/lua/host/mod.c") end)

  ---Each script is a test that it ends in that way, with those words in the message.
  local function each(title, ending, words, scripts)
    for name, script in pairs(scripts) do
      it(title .. " " .. name, function()
        local output = mod(script)
        assert.truthy(output:find("^" .. ending .. ": ") and output:find(words, 1, true), output)
      end)
    end
  end

  each("allows", "success", "", {
    ["only what is listed"] = [[
      assert(not (io or os or debug or package or dofile or loadfile or warn or string.dump or ("").dump))
      for _, name in ipairs { "save", "load", "data", "models", "plot", "dist", "cli", "saveCheckpoint",
        "loadCheckpoint", "setThreads", "setDevice", "devices" } do
        assert(select(2, pcall(function() return oa[name] end)):find("not available in restricted mode"), name)
        assert(not pcall(require, "oa." .. name), name)
      end
      assert(getmetatable("") == "string" and getmetatable(oa.ones { 1 }) == "oa.Matrix")]],
    ["training, printing and weights as strings"] = [[
      local model = nn.Sequential { nn.Conv1d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4, 2) }
      local optimizer = require "oa.optim".SGD(model:to "cpu":parameters(), { lr = 0.1 })
      oa.scope(function() model(oa.ones { 1, 1, 4 }):sum():backward() end)
      optimizer:step()
      model:loadStateDict((oa.deserialize(oa.serialize(model:stateDict()))))
      assert(tostring(model):find "Linear" and tostring(oa.ones { 2 }):find "f32")]],
    ["linear algebra"] = [[
      local ok, det = pcall(oa.linalg.det, oa.eye(2) * 3)
      assert(ok and det:scalar() == 9 or det:find "has no LAPACK")]],
    ["an adapter as a string"] = [[
      local one = oa.ones { 1, 1 }
      local matrices = { ["0.lora_A.weight"] = one, ["0.lora_B.weight"] = one, ["0.alpha"] = one[0] }
      local bytes = oa.serialize(matrices, { format = "oa-lora-1" })
      assert(#nn.LoRA.load(nn.Sequential { nn.Linear(1, 1) }, { bytes = bytes }) == 2)]],
    ["an ONNX model from a string"] = ([[
      local model = oa.onnx.load { bytes = %s }
      local step = oa.capture(function(x) model(x):sum():backward() end)
      step(oa.ones { 3, 2 })
      assert(model.w:grad():at(0) == 3 and tostring(model):find "Expand")]]):format(ONNX),
    ["captured steps, but not their recordings"] = [[
      local step = oa.capture(function(x) return x + 1 end)
      step:start(step(oa.ones { 1 }))
      local finished, result = step:resume(math.huge)
      assert(finished and result:at(0) == 3 and not step.entries and oa.profile(step, result).seconds)]],
    ["coroutines, handlers and source text"] = [[
      local sum = coroutine.wrap(function(a) return a + coroutine.yield(a, nil) end)
      assert(select("#", sum(1)) == 2 and sum(2) == 3)
      local problem = {}
      assert(select(2, coroutine.resume(coroutine.create(error), problem)) == problem)
      assert(select(2, xpcall(error, string.upper, "no")) == "NO")
      answer = 42
      assert(load "return answer"() == 42 and load("return answer", "=", "t", { answer = 1 })() == 1)]],
    ["changes to the globals, which the library does not see"] = [[
      function string.shout(text) return text:upper() end
      assert(("a"):shout() == "A")
      local function spy() error "the library called the script's function" end
      pairs, require, setmetatable, string.format, table.concat, oa.zeros = spy, spy, spy, spy, spy, spy
      assert(oa.customOp and tostring(nn.LayerNorm(2)(oa.ones { 1, 2 })))]],
    ["more garbage than fits at once"] = [[
      for _ = 1, 30 do local _, _ = oa.zeros { 1 << 20 }, ("x"):rep(1 << 10):rep(1 << 12) end]],
    ["many small matrices beside a nearly full heap"] = [[
      local ballast, x = {}, oa.ones { 1 }
      for i = 1, 28 do ballast[i] = ("x"):rep(1 << 10):rep(1 << 10) end
      for _ = 1, 1e5 do local _ = x + x end]],
  })
  each("names", "error", "script:1: bad argument #1 to 'find'", { ["the script's line"] = "('x'):find()" })

  each("refuses", "error", "not available in restricted mode", {
    ["private modules"] = "require 'oa.native'",
    ["a file that the library would read"] = "nn.LoRA.load(nn.Linear(1, 1), 'adapters.safetensors')",
    ["an ONNX file"] = "oa.onnx.load 'model.onnx'",
    ["exporting one"] = "oa.onnx.export('model.onnx', nn.Linear(1, 1), { oa.ones { 1, 1 } })",
    ["finalizers"] = "setmetatable({}, { __gc = print })",
    ["finalizers on the library's objects"] = [[
      getmetatable(nn.KVCache(1)).__gc = print
      nn.KVCache(1)]],
    ["an endless row"] = "oa.ones { 1 }:expand { 1 << 40 }",
    ["an endless grid"] = "local side = oa.ones { 1 << 14 }; oa.meshgrid(side, side, side)",
    ["stopping the collector"] = "collectgarbage 'stop'",
  })
  each("refuses", "error", "device", { ["starting a device"] = "nn.Linear(1, 1):to 'vulkan'" })
  each("refuses", "error", "attempt to load a binary chunk", { bytecode = [[assert(load("\27Lua", "=", "b"))]] })

  each("holds the memory limit against", "memory", "memory", {
    ["a matrix of 1 GB"] = "oa.zeros { 1 << 28 }",
    ["many matrices"] = "local all = {}; for i = 1, 1e9 do all[i] = oa.zeros { 1 << 18 } end",
    ["a long graph"] = "local x = oa.ones { 1 }:requiresGrad(true); while true do x = x:reshape { 1 } end",
    ["a stretched matrix as bytes"] = "oa.serialize { x = oa.ones { 1 }:expand { 1 << 24 } }",
    ["an endless recording"] = "oa.capture(function(x) while true do x:addInPlace(x) end end)(oa.ones { 1 })",
    ["a string of 1 GB"] = "local _ = ('x'):rep(1 << 30)",
    ["a growing table"] = "local all = {}; for i = 1, 1e9 do all[i] = i end",
  })

  local prelude = [[
    local function spin() while true do end end
    local square = oa.ones { 1 }:expand { 2048, 2048 }
    local endless = setmetatable({}, { __len = function() return 1 << 60 end })
  ]]
  local runaways = {
    ["a loop"] = "spin()",
    ["a table that stands for a huge empty matrix"] = [[
      local nested = {}
      for _ = 1, 5 do
        local rows = {}
        for i = 1, 300 do rows[i] = nested end
        nested = rows
      end
      oa.matrix(nested)]],
    ["pcall"] = "while true do pcall(spin) end",
    ["pcall around a kernel"] = "while true do pcall(oa.matmul, square, square) end",
    ["one plane of a pool"] = "oa.maxPool2d(oa.ones { 1, 1, 1000, 1000 }, 200, 1, 0)",
    ["a long plane on each thread"] = "oa.maxPool2d(oa.ones { 1, 2, 1000, 1000 }, 400, 1, 0)",
    ["a script that catches it and ends"] = "pcall(spin)",
    ["recursion under pcall"] = "local function twice() pcall(twice); pcall(twice) end twice()",
    ["a message handler"] = "xpcall(spin, spin)",
    ["a message handler of another error"] = "xpcall(error, spin)",
    ["an error's __tostring"] = "error(setmetatable({}, { __tostring = spin }))",
    ["coroutines"] = "while true do coroutine.resume(coroutine.create(spin)) end",
    ["__close"] = "local _ <close> = setmetatable({}, { __close = spin }); spin()",
    ["__close in a coroutine"] = [[
      coroutine.wrap(function() local _ <close> = setmetatable({}, { __close = spin }); spin() end)()]],
    ["a scope and a mode, which it closes"] = "oa.scope(oa.noGrad, spin)",
    ["a gradient rule"] = [[
      oa.customOp { forward = function(_, x) return x + 1 end, backward = spin }(oa.ones { 1 }:requiresGrad(true))
        :backward()]],
    ["a recording"] = "oa.capture(spin)()",
    ["a replay"] = [[
      local total = oa.zeros { 1 }
      local function add(x) total:addInPlace(x:matmul(x):sum()) end
      oa.capture(function(x) for _ = 1, 50 do oa.scope(add, x) end end)(square)]],
    ["oa.map"] = "oa.map(spin, oa.ones { 1 })",
    ["a reader for load"] = "load(spin); spin()",
    ["backtracking in find"] = "('a'):rep(99):find(('a*'):rep(20) .. 'b')",
    ["backtracking in match"] = "string.match(('a'):rep(99), ('a?'):rep(60) .. 'b')",
    ["backtracking in gmatch"] = "('a'):rep(99):gmatch(('.-'):rep(20) .. 'b')()",
    ["backtracking in gsub"] = "('('):rep(1e6):gsub('%b()', '')",
    ["a plain search"] = "('a'):rep(4e6):find(('a'):rep(2e6) .. 'b', 1, true)",
    ["repeating nothing"] = "(''):rep(1 << 60); spin()",
    ["table.move"] = "table.move({}, 1, 1 << 60, 2)",
    ["table.insert"] = "table.insert(endless, 1, true)",
    ["table.remove"] = "table.remove(endless, 1)",
    ["table.sort"] = "table.sort(setmetatable({}, { __len = function() return 1 << 30 end, __index = type }))",
  }
  for name, script in pairs(runaways) do runaways[name] = prelude .. "startClock(); " .. script end
  each("holds the deadline against", "deadline", "the host's deadline has passed", runaways)
end)

describe("restricted mode's own", function()
  local function guarded(library, guards)
    local functions = {}
    for name, guard in pairs(guards) do
      functions[name] = function(...) return (guard(...) or library[name])(...) end
    end
    return functions
  end
  local strings = guarded(string, require "oa.restricted.strings")
  local tables = guarded(table, require "oa.restricted.tables")

  local function pick(choices) return choices[math.random(#choices)] end
  local function randomText(pieces, most)
    local parts = {}
    for i = 1, math.random(0, most) do parts[i] = pick(pieces) end
    return table.concat(parts)
  end
  local function allMatches(library, ...)
    local all = {}
    for first, second in library.gmatch(...) do all[#all + 1] = { first, second } end
    return all
  end

  it("patterns match as Lua's do", function()
    math.randomseed(1)
    local letters = { "a", "a", "b", "1", " ", "(", ")", "]", "^", "$", "-", "\0" }
    local items = { "a", "b", ".", "%a", "%D", "%s", "[ab]", "[^a]", "[]a-b]", "[%]%-]", "%(", "]", "$", "^", "\0",
      "a*", ".-", "%w+", "b?", "[^1]*", "()", "(a*)", "(.(%a?))", "(.)%1", "%b()", "%baa", "%f[%w]", "%f[%z]", "*" }
    local replacements = { "", "<%0>", "%1%%", { a = "A", [1] = 2.5 }, function(first) return first == "a" and 7 end }
    local slow = ("\1?"):rep(20) -- matches nothing, but looks too costly for Lua's own matcher
    for _ = 1, 500 do
      local subject, init = randomText(letters, 10), pick { false, 2, -3, 0, 12 } or nil
      local pattern = pick { "", "", "^" } .. slow .. randomText(items, 3)
      local replacement, most = pick(replacements), pick { false, 0, 2 } or nil
      local function results(library)
        return { { library.find(subject, pattern, init) }, { library.match(subject, pattern, init) },
          allMatches(library, subject, pattern, init), { library.gsub(subject, pattern, replacement, most) } }
      end
      assert.same(results(string), results(strings), ("%q in %q"):format(pattern, subject))
    end
    for _, malformed in ipairs { "%", "[a", "[]", "(", ")", "%b(", "%fa", "%1", "(%1)" } do
      assert.has_error(function() strings.match("a", slow .. malformed) end)
    end
    local long = ("ab"):rep(1e5) .. "c"
    assert.same({ long:find(long:sub(-41), 5, true) }, { strings.find(long, long:sub(-41), 5, true) })
  end)

  it("table functions move long runs as Lua's do", function()
    for _, call in ipairs {
      { "move", 1, 2500, 400 }, { "move", 400, 3000, 2 }, { "move", 5, 4, 1 }, { "insert", 2, "x" }, { "insert", "x" },
      { "insert", 3001, "x" }, { "insert", 3002, "x" }, { "insert", 0, "x" }, { "remove", 1 }, { "remove", 3000 },
      { "remove", 3001 }, { "remove", 3002 }, { "remove" }, { "sort" },
    } do
      local function result(library)
        local list = setmetatable({}, {})
        for i = 1, 3000 do list[i] = i * 7919 % 3001 end
        local ok, value = pcall(library[call[1]], list, table.unpack(call, 2))
        return { ok, ok and value ~= list and value, table.concat(list, " ") }
      end
      assert.same(result(table), result(tables), table.concat(call, " "))
    end
  end)
end)
