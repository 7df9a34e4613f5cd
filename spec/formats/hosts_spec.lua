-- What must hold for every format, whatever the host's locale, devices and memory.
local oa = require "oa"
local native = require "oa.native"
local support = require "spec.support"
local tiedRun = require "spec.formats.tied_run"

---Builds a locale, since few systems have any installed, and returns its folder.
local function buildLocale(name, rules)
  local folder = support.temporaryFolder()
  support.writeFile(folder .. "/rules", rules)
  support.writeFile(folder .. "/characters", "<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n")
  support.run(("cd %s && localedef -c -f ./characters -i ./rules ./%s"):format(folder, name))
  return folder
end

describe("a locale that sorts b before W", function()
  it("leaves the order of a module's parameters alone", function()
    local rules = "LC_COLLATE\norder_start forward\n<U0062>\n<U0057>\nUNDEFINED\norder_end\nEND LC_COLLATE\n"
    local script = support.quote [[
      assert(os.setlocale("dictionary", "collate") and "b" < "W")
      local nn = require("oa").nn
      local model = nn.Module()
      model.norms = { b = nn.RMSNorm(1), W = nn.RMSNorm(1), Wb = nn.RMSNorm(1) }
      for name in model:namedParameters() do io.write(name, " ") end
    ]]
    local output = support.run(("LOCPATH=%s %s -e %s"):format(buildLocale("dictionary", rules), support.binary, script))
    assert.equal("norms.W.weight norms.Wb.weight norms.b.weight ", output)
  end)
end)

describe("a decimal-comma locale", function()
  it("changes no byte that is written and no number that is read", function()
    local rules = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    local folder = buildLocale("comma", rules)
    local script = [[
      local locale, path = %q, %q
      assert(os.setlocale(locale, "numeric") and tostring(0.5) == (locale == "C" and "0.5" or "0,5"))
      local oa = require "oa"
      local files, m = require "oa.native.files", oa.matrix { 0.25, -1500.5 }
      local function put(name, ...)
        for _, number in ipairs { ... } do io.write(name, " ", ("%%d"):format(number * 4), "\n") end
      end
      for _, extension in ipairs { ".safetensors", ".npz", ".npy" } do
        oa.save(path .. extension, extension == ".npy" and m or { m = m })
        local loaded = oa.load(path .. extension)
        put(extension, table.unpack((oa.isMatrix(loaded) and loaded or loaded.m):toTable()))
      end
      for _, text in ipairs { 'x,y\n0.25,"-1,500.5"', "x;y\n0,25;-1.500,5", "x,y\n2.5e-1,-1.5005e3" } do
        put("csv", table.unpack(oa.data.csv({ bytes = text })[0]:toTable()))
      end
      put("json", table.unpack(files.decodeJson "[0.25, -1.5005e3]"))
      local optimizer = oa.optim.SGD({ m:requiresGrad(true) }, { lr = 0.25 })
      oa.saveCheckpoint(path .. ".checkpoint", { optimizer = optimizer, pair = { 0.25, -1500.5 } })
      put("checkpoint", table.unpack(oa.loadCheckpoint(path .. ".checkpoint", { optimizer = optimizer }).pair))
      local _, metadata = oa.load "spec/fixtures/python.gguf"
      io.write(files.encodeJson { 0.25 }, " ", ("%%d"):format(metadata["one.float32"] * 32))
    ]]
    local expected = ""
    for _, name in ipairs { ".safetensors", ".npz", ".npy", "csv", "csv", "csv", "json", "checkpoint" } do
      expected = ("%s%s 1\n%s -6002\n"):format(expected, name, name)
    end
    for _, locale in ipairs { "C", "comma" } do
      local code = support.quote('require("oa").setRngSeed(1) ' .. script:format(locale, folder .. "/saved-" .. locale))
      assert.equal(expected .. "[0.25] 5", (support.run(("LOCPATH=%s %s -e %s"):format(folder, support.binary, code))))
    end
    for _, extension in ipairs { ".safetensors", ".npz", ".npy", ".checkpoint" } do
      local stem = folder .. "/saved-"
      assert.equal(support.readFile(stem .. "C" .. extension), support.readFile(stem .. "comma" .. extension))
    end
  end)
end)

describe("a checkpoint that was saved on Vulkan", function()
  it("loads on the CPU in any build, with its weights still tied and updated once", function()
    local objects = tiedRun.new()
    local values, model = oa.loadCheckpoint(tiedRun.FIXTURE, objects), objects.model
    assert.is_true(rawequal(model[1].weight, model[2].weight))
    for _, weight in ipairs { model[2].weight, values.halves, values.turned:transpose() } do
      assert.same({ "cpu", { { 0.5, 0 }, { -0.5, 1 } } }, { weight:device(), weight:toTable() })
    end
    tiedRun.step(objects)
    assert.same({ { 0.125, 0.125 }, { -1.125, 1.125 } }, model[2].weight:toTable())
  end)

  it("has the matrices of one that is saved now, whose bytes are the same on every device", function()
    local function contents(path)
      local matrices = oa.load(path)
      for name, m in pairs(matrices) do matrices[name] = { m:dtype(), m:toTable() } end
      return matrices
    end
    local folder = support.temporaryFolder()
    for number, device in ipairs(oa.devices()) do
      local path = ("%s/%d.safetensors"):format(folder, number)
      tiedRun.save(device.name, path)
      assert.same(contents(tiedRun.FIXTURE), contents(path))
      assert.equal(support.readFile(folder .. "/1.safetensors"), support.readFile(path))
    end
  end)
end)

describe("whichever allocation fails", function()
  local images = oa.load "spec/fixtures/files/images.safetensors"
  local folder, large = support.temporaryFolder(), oa.arange(20000)
  oa.save(folder .. "/large.npy", large)

  local function heightOf(name)
    return oa.data.image({ bytes = oa.copyToHost(images[name]) }):size(1)
  end

  for name, use in pairs {
    ["reading .npz"] = function() return oa.load("spec/fixtures/files/plain.npz").labels:at(0), 3 end,
    ["mapping .npy"] = function() return oa.load(folder .. "/large.npy", { mmap = true }):at(9), 9 end,
    ["reading CSV"] = function() return oa.data.csv({ bytes = "x;y\n1,5;b\n2;a" }, { labels = true }):at(0, 1), 1 end,
    ["reading PNG"] = function() return heightOf "png orientation 6", 7 end,
    ["reading JPEG"] = function() return heightOf "jpeg orientation 6", 7 end,
    ["writing .npz"] = function()
      oa.save(folder .. "/out.npz", { a = large, b = large })
      return oa.load(folder .. "/out.npz").b:at(9), 9
    end,
    ["writing tokens"] = function()
      local parts = { { 1 }, { 2, 3 } }
      return oa.data.saveTokens(folder .. "/tokens.npy", function() return table.remove(parts, 1) end), 3
    end,
  } do
    it(name .. " is right or raises, and leaks nothing", function()
      collectgarbage()
      collectgarbage "stop" -- or a failed call would be tried again
      finally(function() collectgarbage "restart" end)
      local objects, descriptors, nth = native.liveObjects(), #support.listFolder "/proc/self/fd", 0
      repeat
        nth = nth + 1
        native.failAllocation(nth)
        local ok, result, expected = pcall(oa.scope, use)
        local unused = native.failAllocation(0)
        assert.is_truthy(ok and result == expected or tostring(result):find "out of memory", tostring(result))
        assert.same({ objects, descriptors }, { native.liveObjects(), #support.listFolder "/proc/self/fd" })
      until unused > 0
      assert.is_nil(table.concat(support.listFolder(folder)):find "%.tmp")
    end)
  end
end)
