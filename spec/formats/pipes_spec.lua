local support = require "spec.support"

describe("a pipe as a reader's source", function()
  local function readFrom(writer, code)
    local script = support.quote('local oa = require "oa"; ' .. code)
    return (support.run(("%s | timeout 20 %s -e %s"):format(writer, support.binary, script)))
  end

  local function namedPipe()
    local path = support.temporaryFolder() .. "/pipe"
    assert(select(2, support.run("mkfifo " .. support.quote(path))))
    return path
  end

  it("gives all of a text that comes late and in pieces", function()
    local writer = [[(sleep 0.05; printf 'h\303'; sleep 0.05; printf '\251\r\n'; yes | head -c 300000)]]
    local code = [[print(oa.data.text "/dev/stdin" == "hé\n" .. ("y\n"):rep(150000))]]
    assert.equal("true\n", readFrom(writer, code))
    assert.equal("0\n", readFrom("true", [[print(#oa.data.text "/dev/stdin")]]))
  end)

  it("gives a CSV table, and names the pipe in errors", function()
    local code = [[local m, names = oa.data.csv "/dev/stdin"; print(m:at(1, 1), names[2])]]
    assert.equal("4.0\tb\n", readFrom([[printf 'a,b\n1,2\n3,4\n']], code))
    assert.matches("/dev/stdin, line 3", readFrom([[printf 'a,b\n1,2\n3\n']], code))
  end)

  it("gives tokens that outlast it", function()
    local code = [[print(oa.data.tokens("/dev/stdin", { dtype = "u8" }):read(199998, 1):scalar())]]
    assert.equal("121\n", readFrom("yes | head -c 200000", code))
  end)

  it("waits for the writer of a named pipe", function()
    local path = namedPipe()
    local writer = ("(sleep 0.1; echo late | timeout 20 tee %s)"):format(support.quote(path))
    assert.equal("late\n", readFrom(writer, ("io.write(oa.data.text %q)"):format(path)))
  end)

  it("stops waiting at Ctrl-C", function()
    local code = [[local signal = io.popen "sleep 0.1; kill -INT $PPID"; oa.data.text %q; signal:close()]]
    assert.matches("interrupted", readFrom("true", code:format(namedPipe())))
  end)

  it("is not read a second time when memory runs out", function()
    local code = [[local read = oa.data.text; require "oa.native".failAllocation(%d); print(read "/dev/stdin")]]
    for nth = 1, 8 do
      local output = readFrom("printf whole", code:format(nth))
      assert(output == "whole\n" or output:find "out of memory", output)
    end
  end)
end)
