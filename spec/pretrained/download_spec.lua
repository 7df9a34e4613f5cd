local FIXTURES = require("spec.pretrained.support").FIXTURES
local socket = require "socket"
local support = require "spec.support"
local quote = support.quote

describe("fromPretrained with a name", function()
  local root, server, port, caches
  local weights = support.readFile(FIXTURES .. "gpt2/model.safetensors")

  setup(function()
    root = support.temporaryFolder()
    support.run(("cp -r %s. %s && cd %s && cp llama-q8_0.gguf llama"):format(FIXTURES, quote(root), quote(root)))
    server = assert(io.popen(("%s spec/pretrained/server.lua %s"):format(support.binary, quote(root))))
    port = assert(server:read "n")
  end)

  teardown(function()
    assert(socket.connect("127.0.0.1", port)):send "GET /quit HTTP/1.1\r\n\r\n"
    server:close()
  end)

  local function set(name, value) support.writeFile(root .. "/" .. name, value) end
  local function log() return support.readFile(root .. "/log") end
  local function cached(name) return caches .. "/oa-lua/models/tiny/gpt2/main/" .. name end

  before_each(function()
    caches = support.temporaryFolder()
    set("fault", "")
    set("log", "")
    set("version", "1")
  end)

  local function command(name, token, prelude)
    local code = ('%s print(require("oa").models.fromPretrained(%q).architecture)'):format(prelude or "", name)
    local environment = "no_proxy=127.0.0.1 HF_ENDPOINT=http://127.0.0.1:%d/ XDG_CACHE_HOME=%s HF_TOKEN=%s %s -e %s"
    return environment:format(port, quote(caches), token or "", support.binary, quote(code))
  end

  local function load(...) return (support.run(command(...))) end

  local function assertLoadsWhole()
    assert.equal("gpt2\n", load "tiny/gpt2")
    assert.is_true(weights == support.readFile(cached "model.safetensors"))
  end

  it("downloads once, and then asks nothing", function()
    assertLoadsWhole()
    set("log", "")
    assertLoadsWhole()
    assert.equal("", log())
  end)

  it("downloads shards, and a GGUF file", function()
    assert.equal("llama\n", load "tiny/llama")
    assert.equal("llama\n", load "tiny/llama/llama-q8_0.gguf")
  end)

  it("goes on where a connection dropped", function()
    set("fault", "drop")
    assertLoadsWhole()
    assert.matches("model.safetensors from 20000\n.*model.safetensors from 60000\n$", log())
  end)

  describe("after a download broke off", function()
    before_each(function()
      set("fault", "stall")
      assert.matches("model.safetensors broke off.*run again to resume", load "tiny/gpt2")
      assert.is_nil(io.open(cached "model.safetensors"))
      set("fault", "")
      set("log", "")
    end)

    it("resumes", function()
      assertLoadsWhole()
      assert.equal("gpt2/model.safetensors from 20000\n", log())
    end)

    it("starts anew if the file has changed", function()
      support.writeFile(cached "model.safetensors.part", ("old!"):rep(5000))
      set("version", "2")
      assertLoadsWhole()
    end)

    it("starts anew if the server cannot resume", function()
      set("fault", "ignore ranges")
      assertLoadsWhole()
    end)
  end)

  it("lets two processes fetch one model at once", function()
    set("fault", "drop")
    assert.equal("gpt2\ngpt2\n", (support.run(("%s & %s; wait"):format(command "tiny/gpt2", command "tiny/gpt2"))))
    assertLoadsWhole()
  end)

  it("sends HF_TOKEN, and names it when access is refused", function()
    set("fault", "gated")
    assert.matches("status 401.*HF_TOKEN", load "tiny/gpt2")
    assert.equal("gpt2\n", load("tiny/gpt2", "secret"))
  end)

  it("says what the hub lacks", function()
    assert.matches("no folder tiny/none, and the hub has no model of that name", load "tiny/none")
    assert.matches("tiny/llama has no other.gguf", load "tiny/llama/other.gguf")
  end)

  it("asks nothing for a path, or without the binary's module", function()
    for _, name in ipairs { "./tiny/gpt2", "models/typo.gguf", "/no/where", "tiny/..", "" } do
      assert.matches("there is no file or folder", load(name))
    end
    assert.matches("is not the name of a file", load "tiny/llama/../../x.gguf")
    assert.matches("only the oa%-lua binary", load("tiny/gpt2", "", 'package.preload["oa.binary.hub"] = nil'))
    assert.equal("", log())
  end)
end)
