-- How a translation of one op type is written.
--
--   Squeeze = define("x #axes?", { axes = INTS }, function(a, x) ... end)
--
-- The words are the node's inputs. `?` marks an optional one, and `...` stands for one or more.
--
--   x        a matrix, which the function gets as an argument
--   !mean    the same, but an initializer there is not trained
--   #axes    a *setting*: the function finds its elements in `a.axes`, as an array
--   $k       a setting of one element, as a number
--
-- The table lists every attribute that the translation heeds, and `a` holds those too. Older opsets have many settings
-- as attributes of the same name. An attribute is given by a rule below, or by its default: a boolean for a 0 or 1, an
-- integer, or an array of the strings that are supported, the default first. `a.opset` is the file's, `a.outputs` says
-- which outputs are wanted, and `a.training` is the module's mode.

local options = require "oa.options"
local types = require "oa.onnx.types"

---@class oa.onnx.Traits
---@field outputs? integer the most that it returns; 1 by default
---@field elementwise? boolean the result is a scalar if all operands are
---@field keepsScalar? boolean the result is a scalar if the first operand is
---@field widens? boolean halves are computed in "f32", and rounded once
---@field measures? boolean only the operand's shape counts, so the result is known
---@field varies? boolean the result is never known: it is random, or depends on the mode
---@field since? integer the first opset in which the op means this
---@field before? oa.onnx.Translation for the opsets before that
---@field refuses? fun(a: table, node: table): string|false|nil what else of a node it cannot do

---@class oa.onnx.Translation: oa.onnx.Traits
---@field inputs {name: string, mark: string, optional: boolean}[]
---@field variadic boolean
---@field attributes table<string, oa.options.Rule>
---@field run fun(a: table, ...: oa.Matrix): oa.Matrix?, ...

local define = {}

---@param value any
---@return boolean
local function isInteger(value) return math.type(value) == "integer" end

---@param value any
---@return boolean
local function isNumber(value) return type(value) == "number" end

---@param accepts fun(item: any): boolean
---@return fun(value: any): boolean
local function arrayOf(accepts)
  return function(value) return type(value) == "table" and (next(value) == nil or accepts(value[1])) end
end

local integer = options.kind("an integer", isInteger)
local flag = options.kind("0 or 1", function(value) return value == 0 or value == 1 end, function(n) return n == 1 end)

define.float = options.kind("a number", isNumber)
define.INT = integer()
define.INTS = options.kind("integers", arrayOf(isInteger))()
define.FLOATS = options.kind("numbers", arrayOf(isNumber))()
define.STRING = options.string()
define.STRINGS = options.kind("strings", arrayOf(define.STRING.accepts))()
define.TENSOR = options.matrix()

---@class oa.onnx.AttributeRule: oa.options.Rule
---@field isGraph? boolean
---@field isDtype? boolean

define.GRAPH = options.kind("a graph", function(value) return type(value) == "table" and value.nodes ~= nil end)()
define.DTYPE = options.kind("a dtype", isInteger, function(number) return types.dtypes[number] end)()
local graphRule, dtypeRule = define.GRAPH, define.DTYPE
---@cast graphRule oa.onnx.AttributeRule
---@cast dtypeRule oa.onnx.AttributeRule
graphRule.isGraph, dtypeRule.isDtype = true, true

---A rule for one of some numbers, the default first.
---@param ... number
---@return oa.options.Rule
function define.among(...)
  local allowed = {}
  for _, number in ipairs { ... } do allowed[number] = true end
  return options.kind("one of some numbers", function(value) return allowed[value] == true end)((...))
end

---The `stash_type` of 1 asks for sums in at least "f32", which is what all of ours have.
define.STASH = define.among(1)

---@param rule oa.options.Rule
---@return oa.options.Rule
function define.required(rule)
  return setmetatable({ required = true }, { __index = rule })
end

---@param given any
---@return oa.options.Rule
local function ruleOf(given)
  if type(given) == "boolean" then return flag(given) end
  if type(given) == "number" then return integer(given) end
  return given.accepts and given or options.oneOf(given, given[1])
end

---@param signature string
---@param attributes table<string, any>
---@param run function
---@param traits? oa.onnx.Traits
---@return oa.onnx.Translation
function define.op(signature, attributes, run, traits)
  local translation = { inputs = {}, variadic = signature == "...", attributes = {}, run = run }
  for mark, name, optional in signature:gmatch "([!#$]?)([%w_]+)(%??)" do
    table.insert(translation.inputs, { name = name, mark = mark, optional = optional == "?" })
  end
  for name, given in pairs(attributes) do translation.attributes[name] = ruleOf(given) end
  for name, value in pairs(traits or {}) do translation[name] = value end
  return translation
end

return define
