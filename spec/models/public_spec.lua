-- The files that users copy: they name nothing private, and a copy of a family works as the original does.
local support = require "spec.support"

local LUAJIT = ("LUA_CPATH=\"$(dirname %s)/luajit/?.so;;\" ${LUAJIT:-luajit}"):format(support.binary)

local function luaFiles(folder)
  local paths = {}
  for path in support.run(("find %s -name '*.lua' | sort"):format(folder)):gmatch "[^\n]+" do
    paths[#paths + 1] = path
  end
  assert(#paths > 0)
  return paths
end

---The modules that a source requires, but for "oa". A name that is no literal is given as "?".
local function otherModules(source)
  local names = {}
  for after in source:gsub("%-%-[^\n]*", ""):gmatch "%f[%w_]require%f[^%w_]([^\n]*)" do
    local name = after:match "^%s*%(?%s*[\"']([%w_.]+)[\"']" or "?"
    names[#names + 1] = name ~= "oa" and name or nil
  end
  return names
end

describe("the files of models/ and examples/", function()
  it("require no module but oa", function()
    local sample = 'require "oa"\nrequire("oa.native").raise()\nx = require(name) -- require it\nm:requiresGrad()'
    assert.same({ "oa.native", "?" }, otherModules(sample))
    for _, path in ipairs(luaFiles "models examples") do
      assert.same({}, otherModules(support.readFile(path)), path)
    end
  end)
end)

describe("a renamed copy outside the tree", function()
  for _, path in ipairs(luaFiles "models") do
    it("of " .. path .. " trains, generates, saves and loads as the original does, also in LuaJIT", function()
      local folder, architectures = support.temporaryFolder(), {}
      local source = support.readFile(path):gsub('models%.register%("([^"]+)"', function(name)
        architectures[#architectures + 1] = name
        return ('models.register("my-%s"'):format(name)
      end)
      assert.is_true(#architectures > 0)
      support.writeFile(folder .. "/mine.lua", (source:gsub(':extend "', ':extend "My')))
      local command = "root=$PWD; cd %s && %s $root/spec/models/try_copy.lua $root %s"
      local names = table.concat(architectures, " ")
      for _, interpreter in ipairs { support.binary, LUAJIT } do
        local output = support.run(command:format(support.quote(folder), interpreter, names))
        assert.equal(table.concat(architectures, " works\n") .. " works\n", output)
      end
    end)
  end

  it("is trained by train_lm.lua and read by sample.lua, once it is loaded", function()
    local folder = support.temporaryFolder()
    support.writeFile(folder .. "/mygpt.lua", (support.readFile("models/gpt.lua"):gsub('%("gpt"', '("my-gpt"')))
    support.writeFile(folder .. "/text", ("abc\n"):rep(50))
    local function run(words)
      return support.run(("root=$PWD; cd %s && %s %s"):format(support.quote(folder), support.binary, words))
    end
    local sizes = "--steps 2 --width 8 --blocks 1 --heads 2 --context 4"
    local train = "$root/examples/train_lm.lua --model my-gpt --data text " .. sizes
    assert.matches("Saved my%-gpt", (run("-l mygpt " .. train)))
    local sample = "$root/examples/sample.lua --checkpoint my-gpt.safetensors --tokens 5"
    assert.matches("^[abc\n]+$", (run("-l mygpt " .. sample)))
    assert.matches('got "my%-gpt"; require the file', (run(sample)))
  end)
end)
