-- The bindings of the binary itself, with each argument wrong in turn.
local editor = require "oa.native.editor"
local http = require "oa.native.http"
local process = require "oa.native.process"
local support = require "spec.support"

local folder = support.temporaryFolder()
local file, lineEditor = assert(io.open(folder .. "/file", "w")), editor.open()
local transfer = http.get("file://" .. folder .. "/file", {})

local CALLS = {
  ["editor.open"] = { editor.open, folder .. "/history" },
  ["editor:remember"] = { lineEditor.remember, lineEditor, "entry" },
  ["editor:read"] = { lineEditor.read, lineEditor, "> " },
  ["http.get"] = { http.get, "file://" .. folder .. "/file", {} },
  ["http.makeFolder"] = { http.makeFolder, folder },
  ["http.lock"] = { http.lock, file },
  ["http.sync"] = { http.sync, file },
  ["transfer:receive"] = { transfer.receive, transfer },
  ["process.isTerminal"] = { process.isTerminal, "stdin" },
}

describe("the binary's", function()
  local closed = assert(io.open(folder .. "/file"))
  closed:close()

  for name, call in pairs(CALLS) do
    it(name .. " refuses each wrong argument, and leaks no descriptor", function()
      local descriptors = support.countDescriptors()
      support.eachWrongArgument(call, { closed, true, (coroutine.running()) }, function(changed, position)
        support.assertFails(function() call[1](table.unpack(changed, 2)) end, "bad argument #" .. position)
      end)
      assert.equal(descriptors, support.countDescriptors())
    end)
  end
end)
