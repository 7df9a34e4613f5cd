-- `oa.check`: the library's checks of options and arguments, for modules of one's own.

local options = require "oa.options"
local sizes = require "oa.nn.sizes"

---Checks a table of options against a schema, which gives a rule for each name.
---@class oa.check
local check = {}

---What one option or argument may hold, and its default.
---@alias oa.check.Rule table

---@type oa.options.Rule
local ruleRule = options.kind("a rule from oa.check", function(value)
  return type(value) == "table" and type(value.accepts) == "function"
end)()

---Returns a new table of the options given and the defaults of the others. It refuses a name that the schema lacks.
---@param caller string what an error begins with
---@param given? table
---@param schema table<string, oa.check.Rule>
---@return table<string, any>
function check.options(caller, given, schema, ...)
  options.noMore("check.options", 3, ...)
  for name, rule in pairs(options.argument("check.options", "the schema", schema, options.table())) do
    options.argument("check.options", "the schema's " .. tostring(name), rule, ruleRule)
  end
  return options.check(caller, given, schema)
end

---A new schema with the rules of both. Those of `own` outrank the others.
---@param inherited table<string, oa.check.Rule>
---@param own table<string, oa.check.Rule>
---@return table<string, oa.check.Rule>
function check.extend(inherited, own, ...)
  options.noMore("check.extend", 2, ...)
  options.argument("check.extend", "the inherited schema", inherited, options.table())
  options.argument("check.extend", "the own schema", own, options.table())
  local schema = {}
  for _, part in ipairs { inherited, own } do
    for name, rule in pairs(part) do
      schema[name] = rule
    end
  end
  return schema
end

---Returns an argument, or the rule's default for nil. It raises an error if that breaks the rule.
---@param caller string what an error begins with
---@param name string what it calls the argument
---@param value any
---@param rule oa.check.Rule
---@return any
function check.argument(caller, name, value, rule, ...)
  options.noMore("check.argument", 4, ...)
  return options.argument(caller, name, value, options.argument("check.argument", "the rule", rule, ruleRule))
end

---A value as the library's errors show it, such as `a matrix of shape [2, 3]`.
---@param value any
---@return string
function check.show(value) return options.show(value) end

---The rule for true or false.
---@param default? boolean
---@return oa.check.Rule
function check.boolean(default) return options.boolean(default) end

---The rule for an integer of at least 1.
---@param default? integer
---@return oa.check.Rule
function check.count(default) return options.count(default) end

---The rule for an array of integers that are each at least 1.
---@param least integer the fewest that it may hold
---@param default? integer[]
---@return oa.check.Rule
function check.counts(least, default)
  options.argument("check.counts", "the least length", least, options.natural())
  local function accepts(value)
    return options.array().accepts(value) and #value >= least and options.tuple(#value, options.count()).accepts(value)
  end
  local expected = ("an array of %d or more integers, each at least 1"):format(least)
  return options.kind(expected, accepts, function(value) return { table.unpack(value) } end)(default)
end

---The rule for the size of an image: one integer of at least 1, or `{down, across}`. It gives the pair either way.
---@param default? integer|integer[]
---@return oa.check.Rule
function check.pair(default) return sizes.pair(options.count(default)) end

---The rule for a number above 0.
---@param default? number
---@return oa.check.Rule
function check.positive(default) return options.positive(default) end

---The rule for a number of at least 0.
---@param default? number
---@return oa.check.Rule
function check.nonNegative(default) return options.nonNegative(default) end

---The rule for a number in [0, 1), such as a dropout probability.
---@param default? number
---@return oa.check.Rule
function check.fraction(default) return options.fraction(default) end

---The rule for one of several strings.
---@param choices string[]
---@param default? string
---@return oa.check.Rule
function check.oneOf(choices, default)
  return options.oneOf(options.argument("check.oneOf", "the choices", choices, options.array()), default)
end

---A rule of your own.
---@param expected string completes "must be ..." in an error
---@param accepts fun(value: any): boolean
---@param default? any
---@return oa.check.Rule
function check.rule(expected, accepts, default)
  options.argument("check.rule", "the expectation", expected, options.string())
  return options.kind(expected, options.argument("check.rule", "the test", accepts, options.callback()))(default)
end

---The same rule for an option that must be given.
---@param rule oa.check.Rule
---@return oa.check.Rule
function check.required(rule)
  options.argument("check.required", "the rule", rule, ruleRule)
  return options.required(options.kind(rule.expected, rule.accepts, rule.convert)())
end

return check
