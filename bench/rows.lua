-- Declares the rows of bench/ops/ in few words, by crossing calls with layouts of their inputs.
local oa = require "oa"

---A matrix of that shape, or a function that makes it.
---@alias bench.Input bench.Operand|fun(): oa.Matrix

---@class bench.Operand
---@field [integer] integer
---@field kind? string
---@field below? integer
---@field constant? boolean
---@field view? [string, string] what each side makes of it before the timing, as expressions in `x`

---@class bench.Row
---@field name string
---@field inputs bench.Input[]
---@field lua fun(...): oa.Matrix
---@field python string a function of the same inputs, with `torch`, `nn` and `F` in scope
---@field layer? { lua: function, python: string } makes a module, which both functions get before the inputs
---@field random? boolean the two sides' numbers are not compared
---@field differentiates? boolean it takes a gradient itself, so `--forward` does not apply
---@field ops? string the ops that it times, unless that is the first word of its name

---A name, and then the inputs. The axis, if any, is the one along which an op works.
---@alias bench.Layout { [1]: string, [integer]: bench.Input, axis: integer? }

---A name, the Lua and the Python. The inputs are `x`, `y`, `z` and `w`, and the layout's axis is `d`. `kind` and
---`constant` apply to the inputs that do not have their own, and `inputs` makes more of them from the layout.
---@alias bench.Call { [integer]: string, kind: string?, constant: boolean?, random: boolean?, inputs: function? }

local rows = {}

local TRANSPOSED = { "x:permute { 1, 0 }", "x.t()" }
local SLICED = { "x[{ {}, { 1, -1 } }]", "x[:, 1:-1]" }
rows.TRANSPOSED, rows.SLICED = TRANSPOSED, SLICED

---@type bench.Layout[]
rows.DENSE = { { "", { 128, 1000 }, axis = 1 } }

---For an op along an axis. Each has about 130,000 elements.
---@type bench.Layout[]
rows.AXES = {
  { "rows of 3", { 43000, 3 }, axis = 1 },
  { "rows of 1000", { 128, 1000 }, axis = 1 },
  { "64 columns", { 2000, 64 }, axis = 0 },
  { "rows of 2", { 65000, 2 }, axis = 1 },
  { "rows of 4", { 32000, 4 }, axis = 1 },
  { "rows of 19", { 7000, 19 }, axis = 1 },
  { "rows of 64", { 2000, 64 }, axis = 1 },
  { "one row", { 130000 }, axis = 0 },
  { "3 columns", { 43000, 3 }, axis = 0 },
  { "1024 columns", { 128, 1024 }, axis = 0 },
  { "channels", { 8, 21, 28, 28 }, axis = 1 },
  { "short middle axis", { 8000, 5, 3 }, axis = 1 },
  { "transposed", { 500, 256, view = TRANSPOSED }, axis = 1 },
  { "sliced", { 1000, 130, view = SLICED }, axis = 1 },
}

---For an op that shares its loops with one that gets all of them.
rows.FEW_AXES = { table.unpack(rows.AXES, 1, 3) }

---The function of an expression, or of statements that end in a `return`.
---@param parameters string
---@param source string
---@return function
function rows.compile(parameters, source)
  local body = source:find "return" and source or "return " .. source
  return assert(load(("local oa = ... return function(%s) %s end"):format(parameters, body), source))(oa)
end

---@param call bench.Call
---@param layout bench.Layout
---@return bench.Row
local function row(call, layout)
  local inputs = { table.unpack(layout, 2) }
  for _, input in ipairs(call.inputs and call.inputs(layout[2], layout.axis) or {}) do table.insert(inputs, input) end
  for position, input in ipairs(inputs) do
    if type(input) == "table" then
      inputs[position] = { kind = call.kind, constant = call.constant }
      for key, value in pairs(input) do inputs[position][key] = value end
    end
  end
  local parameters = table.concat({ "x", "y", "z", "w" }, ", ", 1, #inputs)
  local function withAxis(source) return (source:gsub("%f[%w]d%f[%W]", tostring(layout.axis))) end
  return {
    name = layout[1] == "" and call[1] or call[1] .. ", " .. layout[1],
    inputs = inputs,
    lua = rows.compile(parameters, withAxis(call[2])),
    python = ("lambda %s: %s"):format(parameters, withAxis(call[3])),
    random = call.random,
  }
end

---Appends a row for each call in each layout.
---@param subject bench.Row[]
---@param layouts bench.Layout[]
---@param calls bench.Call[]
function rows.cross(subject, layouts, calls)
  for _, call in ipairs(calls) do
    for _, layout in ipairs(layouts) do table.insert(subject, row(call, layout)) end
  end
end

---Calls of ops that take just the inputs. PyTorch's name is the same in lower case, unless it follows an `=`.
---@param names string such as "exp silu=F.silu"
---@param parameters string
---@param kind? string
---@return bench.Call[]
function rows.plain(names, parameters, kind)
  local calls = {}
  for name, other in names:gmatch "(%w+)=?(%S*)" do
    local python, arguments = other == "" and "torch." .. name:lower() or other, "(" .. parameters .. ")"
    table.insert(calls, { name, "oa." .. name .. arguments, python .. arguments, kind = kind })
  end
  return calls
end

---The rows of each file of bench/ops/, and the files' names in order.
---@return table<string, bench.Row[]>, string[]
function rows.subjects()
  local subjects, names, listing = {}, {}, assert(io.popen "ls bench/ops")
  for name in listing:read("a"):gmatch "([%w_]+)%.lua\n" do
    subjects[name] = require("bench.ops." .. name)
    table.insert(names, name)
  end
  listing:close()
  return subjects, names
end

---@param timed bench.Row
---@return fun(): string?
function rows.opsOf(timed) return (timed.ops or timed.name:match "[%w.]*"):gmatch "%S+" end

return rows
