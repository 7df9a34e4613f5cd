-- Programs whose captured function depends on Lua values, for Lua 5.4 and for LuaJIT. Each gives that function and
-- another, which is called with the round's number between its calls.
local oa = require "oa"

local cases = {}

cases.changing = {
  ["a number upvalue"] = "local k = 1 return function(x) return x * k end, function(i) k = i end",
  ["a global"] = "K = 1 return function(x) return x * K end, function(i) K = i end",
  ["a global that comes later"] = "return function(x) return x * (LATE or 1) end, function(i) LATE = i end",
  ["the sign of a zero"] = "local k = 0.0 return function(x) return x / k end, function() k = -k end",
  ["a flag"] = "local on return function(x) return on and x + 1 or x end, function() on = not on end",
  ["a nested field"] = "local c = {a = {b = 1}} return function(x) return x * c.a.b end, function(i) c.a.b = i end",
  ["a replaced table"] = "local c = {k = 1} return function(x) return x * c.k end, function(i) c = {k = i} end",
  ["a computed key"] = [[local c, key = {k1 = 1}, 1
    return function(x) return x * c["k" .. key] end, function(i) c.k1 = i end]],
  ["a growing list"] = [[local list = {1}
    return function(x) for _, k in ipairs(list) do x = x + k end return x end, function(i) list[#list + 1] = i end]],
  ["a linked list"] = [[local head = {k = 1, next = {k = 2, next = {k = 3}}}
    return function(x) local node = head while node do x = x * node.k node = node.next end return x end,
      function(i) head.next.next.k = i end]],
  ["one of two tables"] = [[local a, b, which = {k = 1}, {k = 2}, false
    return function(x) local c = which and a or b return x * c.k end, function(i) b.k = i + 2 end]],
  ["a table that is returned or passed on"] = [[local c = {k = 1}
    local function get(...) return ... end
    return function(x) return x * get(c).k end, function(i) c.k = i end]],
  ["a table that an inner function sees"] = [[local c = {k = 1}
    return function(x) local t local function f() return t.k end t = c return x * f() end, function(i) c.k = i end]],
  ["a nested function's upvalue"] = [[local k = 1 local function f(x) return x * k end local t = {f = f}
    return function(x) return oa.noGrad(function() return t.f(x) end) end, function(i) k = i end]],
  ["a replaced function"] = [[local f = oa.sin
    return function(x) return f(x) end, function(i) f = i % 2 == 0 and oa.cos or oa.exp end]],
  ["a matrix upvalue"] = "local w = oa.ones {2} return function(x) return x * w end, function() w = w * 2 end",
  ["oa.matrix of a table"] = [[local t = {1, 2}
    return function(x) return x + oa.matrix(t) end, function(i) t[2] = i + 2 end]],
  ["m:write of a table"] = [[local t, m = {1, 2}, oa.zeros {2}
    return function(x) m:write(t) return x + m end, function(i) t[2] = i + 2 end]],
  ["dropout.p"] = [[local model = nn.Sequential {nn.Linear(2, 30), nn.Dropout(0)}
    return function(x) return model(x) end, function(i) model[2].p = i / 10 end]],
  ["a swapped layer"] = [[local model = nn.Sequential {nn.Linear(2, 2), nn.ReLU()}
    return model, function() model[1] = nn.Linear(2, 2) end]],
  ["a replaced parameter"] = [[local layer = nn.Linear(2, 2)
    return function(x) return layer(x) end, function() layer.weight = nn.parameter(oa.randN {2, 2}) end]],
  ["a module's field, its class's and an upvalue of its method"] = [[local Net, k = nn.Module:extend "Net", 1
    function Net:scale() return k * self.own * (self.shared or 1) end
    function Net:forward(x) return x * self:scale() end
    local net = Net() net.own = 1
    return function(x) return net(x) end,
      function(i) if i == 1 then k = 2 elseif i == 2 then net.own = 3 else Net.shared = i end end]],
  ["a replaced forward"] = [[local layer = nn.ReLU()
    return function(x) return layer(x) end, function(i) function layer.forward(_, x) return x + i end end]],
  ["an inherited field"] = [[local base = {k = 1} local c = setmetatable({}, {__index = base})
    return function(x) return x * c.k end, function(i) if i < 3 then base.k = i + 1 else c.k = i + 1 end end]],
  ["an __index function"] = [[local k = 1 local c = setmetatable({}, {__index = function() return k end})
    return function(x) return x * c.any end, function(i) k = i + 1 end]],
  ["a field that __eq reads"] = [[local class = {__eq = function(a, b) return a.k == b.k end}
    local a, b = setmetatable({k = 1}, class), setmetatable({k = 1}, class)
    return function(x) return a == b and x + 1 or x end, function(i) b.k = i end]],
  ["a field that __eq reads for ~="] = [[local class = {__eq = function(a, b) return a.k == b.k end}
    local a, b = setmetatable({k = 1}, class), setmetatable({k = 1}, class)
    return function(x) if a ~= b then return x + 1 end return x end, function(i) a.k = i end]],
  ["a method's receiver"] = [[local o = {k = 1} function o:apply(x) return x * self.k end
    return function(x) return o:apply(x) end, function(i) o.k = i + 1 end]],
  ["a method whose name it builds"] = [[local Net, k = nn.Module:extend "Net", 1
    function Net.stage1(_, x) return x * k end
    function Net:forward(x) return self["stage" .. #x - 1](self, x) end
    return Net(), function(i) k = i + 1 end]],
  ["a custom op's upvalue"] = [[local k = 1
    local op = oa.customOp {forward = function(_, x) return x * k end, backward = function(_, dy) return dy end}
    return function(x) return op(x) end, function(i) k = i + 1 end]],
  ["an inner step's upvalue"] = [[local k = 1 local inner = oa.capture(function(x) return x * k end)
    return function(x) return inner(x) end, function(i) k = i + 1 end]],
  ["a module that it requires"] = [[local c = {k = 1} package.loaded.capturedConfig = c
    return function(x) return x * require("capturedConfig").k end, function(i) c.k = i + 1 end]],
  ["a parameter that joins an optimizer"] = [[local a, b = nn.parameter(oa.ones {2}), nn.parameter(oa.ones {2})
    local optimizer = optim.Adam({a}, {lr = 0.1})
    return function(x) a:zeroGrad() b:zeroGrad(); (a * b * x):sum():backward() optimizer:step() return a + b end,
      function(i) optimizer.groups[1].params[2] = b end]],
  ["an optimizer's betas"] = [[local w = nn.parameter(oa.ones {2}) local optimizer = optim.Adam({w}, {lr = 0.1})
    return function(x) w:zeroGrad(); (w * w * x):sum():backward() optimizer:step() return w + 0 end,
      function(i) optimizer.groups[1].betas[1] = i / 10 end]],
  ["what an inherited init reads"] = [[local Base, k = nn.Module:extend "Base", 1
    function Base:init(x) self.scaled = x * k * self.own end
    function Base:forward() return self.scaled end
    local Derived = Base:extend "Derived" Derived.own = 1
    return function(x) return Derived(x)() end, function(i) if i == 1 then k = 2 else Derived.own = i end end]],
  ["a method that was added to strings"] = [[local k = 1 function string.capturedWeight() return k end
    return function(x) return x * ("kl"):capturedWeight() end,
      function(i) k = i + 1 if i == 4 then string.capturedWeight = nil end end]],
}

cases.unrepeatable = {
  ["math.random"] = "math.randomseed(1) return function(x) return x * math.random(1000) end",
  ["an alias of math.random"] = [[math.randomseed(1) local pick = {math.random}
    return function(x) return x * pick[#pick](1000) end]],
  ["math.random in an init"] = [[math.randomseed(1) local Net = nn.Module:extend "Net"
    function Net:init() self.k = math.random(1000) end
    return function(x) return x * Net().k end]],
  ["a counter that feeds a schedule"] = [[local t, w = 0, nn.parameter(oa.ones {2})
    local optimizer, schedule = optim.SGD {w}, optim.cosineSchedule(1, 9)
    return function(x)
      t = t + 1 optimizer:setLr(schedule(t)) optimizer:zeroGrad(); (w * x):sum():backward() optimizer:step()
      return w + 0
    end]],
  ["a counter that matters late"] = "local t = 0 return function(x) t = t + 1 return t > 7 and x + 1 or x end",
  ["a counter whose sum is used"] = "local t = 0 return function(x) local u = t + 1 t = u return x * u end",
  ["a counter in a field"] = "local s = {t = 0} return function(x) s.t = s.t + 1 return x * s.t end",
  ["a rate that it decays"] = [[local w = nn.parameter(oa.ones {2}) local optimizer = optim.SGD({w}, {lr = 1})
    return function(x) optimizer.lr = optimizer.lr / 2 return x * optimizer.lr end]],
  ["a coroutine"] = [[local nextOne = coroutine.wrap(function() for i = 1, 99 do coroutine.yield(i) end end)
    return function(x) return x * nextOne() end]],
  ["an iterator over a string"] = [[local digit = ("314159265358979"):gmatch "."
    return function(x) return x * tonumber(digit()) end]],
  ["a queue"] = [[local queue = {} for i = 1, 20 do queue[i] = i end
    return function(x) return x * table.remove(queue) end]],
}

cases.harmless = {
  ["a loop counter and a log"] = [[local k, log, run = 2, {}, {k = 3, step = 0} STEP = 0
    return function(x) return x * k * run.k end, function(i) log[i], run.step, STEP = i, i, i end]],
  ["counters of its own calls, which it advances"] = [[local n, stats = 0, {n = 0, tokens = 0.0} CALLS = 0
    local function count() n = n + 2 end
    return function(x)
      n = n + 1 count() stats.n = stats.n - 1 stats.tokens = stats.tokens + 64 CALLS = CALLS + 1
      return x + 1
    end, function()
      assert(n == 3 * CALLS and stats.n == -CALLS and stats.tokens == 64 * CALLS)
      if SEEN then assert(CALLS > SEEN) end
      SEEN = CALLS
    end]],
  ["the other fields of what it passes on"] = [[local run = {model = nn.Linear(2, 2), losses = {}}
    local function apply(r, x) local model = r.model return model(x) end
    return function(x) return apply(run, x) end, function(i) run.losses[i] = i end]],
  ["a method that it does not call"] = [[local Net = nn.Module:extend "Net"
    function Net.forward(_, x) return x * math.sqrt(2) end
    function Net.init() math.random() end
    function Net.sample() return math.random() end
    local net = Net()
    return function(x) return net(x) end, function() end]],
  ["a rate that is set outside"] = [[local w = nn.parameter(oa.ones {2}) local optimizer = optim.Adam {w}
    return function(x) optimizer:zeroGrad(); (w * x):sum():backward() optimizer:step() return w + 0 end,
      function(i) optimizer:setLr(i) end]],
  ["a NaN"] = "local k = 0 / 0 return function(x) return k ~= k and x or -x end, function() end",
}

local ROUNDS = 4

---Fails unless the program gives the same bytes eager and captured, and returns the number of recordings.
local function recordingsOf(run, source)
  local seen, step = {}, nil
  for mode, wrap in ipairs { function(fn) return fn end, oa.capture } do
    oa.setRngSeed(1)
    local fn, change = run(source)
    step, seen[mode] = wrap(fn), ""
    for round = 1, ROUNDS do
      for _ = 1, 3 do seen[mode] = seen[mode] .. oa.copyToHost(step(oa.matrix { 1, 2 }):detach()) end
      if change then change(round) end
    end
  end
  assert(seen[1] == seen[2], "the captured results differ")
  return step:recordings()
end

local function expectRecordings(least, most, count, reason)
  assert(count >= least and count <= most, ("%d recordings, the last as %s"):format(count, reason))
end

function cases.checkChanging(run, source) expectRecordings(2, ROUNDS + 1, recordingsOf(run, source)) end
function cases.checkUnrepeatable(run, source) expectRecordings(3 * ROUNDS, 3 * ROUNDS, recordingsOf(run, source)) end
function cases.checkHarmless(run, source) expectRecordings(1, 1, recordingsOf(run, source)) end

return cases
