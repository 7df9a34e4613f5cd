-- A terminal obeys the escape codes that it is sent, so whatever quotes a file must show them as text.
local oa = require "oa"
local native = require "oa.native"
local support = require "spec.support"

local assertFails = support.assertFails

describe("text from a file", function()
  it("has its controls and stray bytes spelled out, and its letters kept", function()
    local text = "é猫\27[2J\0\127\u{9B}\u{202E}\xFF\xED\xA0\x80\r\n\t"
    local shown = [[é猫\u{1B}[2J\u{0}\u{7F}\u{9B}\u{202E}\xFF\xED\xA0\x80\u{D}]]
    assert.equal(shown .. [[\n\t]], native.printable(text))
    assert.equal(shown .. "\n\t", native.printable(text, true))
    assert.equal(shown, native.printable(shown))
  end)

  it("is shown as text by the core's errors", function()
    assertFails(function() oa.data.csv { bytes = "a\27[31m,b\n1,2\n\27[2J,3\n" } end, [[a\u{1B}[31m]], [[\u{1B}[2J]])
    assertFails(function() oa.load "no\27]0;title\7file" end, [[no\u{1B}]0;title\u{7}file]])
  end)

  it("is shown as text by the library's errors", function()
    local layer = oa.nn.Linear(1, 1)
    local state = layer:stateDict()
    state["\u{9B}2J\xFF"] = oa.zeros { 1 }
    assertFails(function() layer:loadStateDict(state) end, [[\u{9B}2J\xFF]])
  end)

  it("is shown as text by the REPL, as a table's keys and values", function()
    local shown = require "oa.binary.inspect" { ["\27a\u{9B}"] = "é\u{202E}\xFF" }
    assert.equal([[{["\27a\u{9B}"] = "é\u{202E}\xFF"}]], shown)
  end)

  it("stays valid where a long message is cut", function()
    local _, message = pcall(oa.load, ("\27é"):rep(400))
    assert.equal(native.printable(message), message)
  end)
end)
