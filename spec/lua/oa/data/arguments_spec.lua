-- What `oa.data` and `oa.plot` are given, they honour or refuse.
local oa = require "oa"
local support = require "spec.support"
local data, plot, assertFails = oa.data, oa.plot, support.assertFails

describe("oa.data and oa.plot", function()
  local ids, pixels = oa.arange(9), oa.ones({ 2, 2 }, "u8")

  -- For every function, a call with as many arguments as it takes.
  local function fullCalls(folder)
    local figure, loader = plot.line { 1, 2 }, data.loader({ ids }, 2)
    local tokens = { bytes = oa.serialize(ids) }
    return {
      [data] = {
        batches = { { ids }, 2, {} }, loader = { { ids }, 2, {} },
        csv = { { bytes = "a\n1\n" }, {} }, text = { { bytes = "a" }, {} }, checksum = { "a" },
        idx = { { bytes = "\0\0\8\1\0\0\0\1\7" } }, image = { { bytes = data.encodePng(pixels) }, {} },
        savePng = { folder .. "/a.png", pixels }, encodePng = { pixels },
        tokens = { tokens, {} }, saveTokens = { folder .. "/a.npy", ids, {} },
        randomWindows = { ids, 1, 2 }, windows = { ids, 1, 2 },
      },
      [plot] = {
        line = { ids, ids, {} }, scatter = { ids, ids, {} }, histogram = { ids, {} },
        heatmap = { pixels, {} }, images = { pixels, {} },
      },
      [figure] = {
        line = { figure, ids, ids, {} }, scatter = { figure, ids, ids, {} }, histogram = { figure, ids, {} },
        save = { figure, folder .. "/a.svg", {} }, show = { figure, {} },
      },
      [loader] = {
        next = { loader }, size = { loader }, stateDict = { loader }, loadStateDict = { loader, loader:stateDict() },
      },
    }
  end

  it("refuse one argument more, and an unknown option, in every function", function()
    local calls = fullCalls(support.temporaryFolder())
    for _, module in ipairs { data, plot } do
      for name in pairs(module) do
        assert.is_table(calls[module][name], name)
      end
    end
    for owner, functions in pairs(calls) do
      for name, arguments in pairs(functions) do
        local function call() owner[name](table.unpack(arguments)) end
        local last = arguments[#arguments]
        table.insert(arguments, true)
        assertFails(call, name .. ": it takes")
        table.remove(arguments)
        if type(last) == "table" and next(last) == nil then
          last.quality = 1
          assertFails(call, "quality")
        end
      end
    end
  end)

  it("refuse an option that is assigned to a loader", function()
    local loader = data.loader({ ids }, 2)
    assertFails(function() loader.shuffle = true end, "loader.shuffle cannot be assigned")
  end)

  it("take masks, as 0 and 1", function()
    local numbers = oa.matrix { { 1, 0, 0 }, { 0, 1, 1 } }
    local mask = numbers:gt(0)
    for name, row in pairs { line = 1, scatter = 1, histogram = false, heatmap = false, images = false } do
      local function draw(values) return tostring(plot[name](row and values[row] or values)) end
      assert.equal(draw(numbers), draw(mask))
    end
    assert.matches("1 +0", tostring(plot.images(oa.ones { 2, 1, 1 }, { labels = mask[{ {}, 0 }] })))
    local batch = data.loader({ mask }, 2):next()
    assert.same({ "bool", mask:toTable() }, { batch:dtype(), batch:toTable() })
    assert.same({ (numbers * 255):toTable() }, data.image({ bytes = data.encodePng(mask) }):toTable())
    assert.equal(data.checksum "\1\0\0\0\1\1", data.checksum(mask))
  end)
end)
