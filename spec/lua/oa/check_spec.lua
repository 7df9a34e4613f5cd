local check = require("oa").check
local assertFails = require("spec.support").assertFails

describe("oa.check", function()
  it("has rules that give their default, take a right value and refuse a wrong one", function()
    local function isEven(value) return math.type(value) == "integer" and value % 2 == 0 end
    for _, case in ipairs {
      { check.boolean(true), default = true, right = false, wrong = 0 },
      { check.count(2), default = 2, right = 1, wrong = 0 },
      { check.counts(1, { 2 }), default = { 2 }, right = { 1, 3 }, wrong = {} },
      { check.pair(2), default = { 2, 2 }, right = { 1, 3 }, wrong = { 1, 0 } },
      { check.positive(2), default = 2, right = 0.5, wrong = 0 },
      { check.nonNegative(2), default = 2, right = 0, wrong = -1 },
      { check.fraction(0), default = 0, right = 0.5, wrong = 1 },
      { check.oneOf({ "a", "b" }, "a"), default = "a", right = "b", wrong = "c" },
      { check.rule("even", isEven, 2), default = 2, right = 4, wrong = 3 },
    } do
      local schema = { x = case[1] }
      assert.same({ x = case.default }, check.options("Mine", nil, schema))
      assert.same({ x = case.right }, check.options("Mine", { x = case.right }, schema))
      assertFails(function() check.options("Mine", { x = case.wrong }, schema) end, "check_spec.lua:", "Mine: x must")
      assert.same(case.default, check.argument("Mine", "x", nil, case[1]))
      assertFails(function() check.argument("Mine", "x", case.wrong, case[1]) end, check.show(case.wrong))
    end
  end)

  it("requires an option without changing the rule that it was given", function()
    local count = check.count()
    local schema = { width = check.required(count), heads = count }
    assert.same({ width = 2 }, check.options("Mine", { width = 2 }, schema))
    assertFails(function() check.options("Mine", {}, schema) end, "width must be", "got nil")
    assertFails(function() check.options("Mine", { widht = 2 }, schema) end, 'did you mean "width"')
  end)

  it("extends a schema, and leaves that as it was", function()
    local inherited = { width = check.count(1), heads = check.count(2) }
    local schema = check.extend(inherited, { heads = check.count(3), bias = check.boolean(true) })
    assert.same({ width = 1, heads = 3, bias = true }, check.options("Mine", {}, schema))
    assert.same({ width = 1, heads = 2 }, check.options("Mine", {}, inherited))
  end)

  it("refuses a schema that holds no rule", function()
    assertFails(function() check.options("Mine", {}, { width = check.count }) end, "the schema's width must be a rule")
    assertFails(function() check.required(4) end, "a rule from oa.check")
  end)
end)
