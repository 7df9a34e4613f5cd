local oa = require "oa"
local support = require "spec.support"

local plot, assertFails = oa.plot, support.assertFails
local NAN, HUGE = 0 / 0, math.huge
local BLUE, ORANGE, PINK, WHITE = { 40, 115, 200 }, { 235, 125, 25 }, { 230, 40, 160 }, { 255, 255, 255 }
local DARKEST, LIGHTEST = { 30, 20, 80 }, { 250, 235, 80 }
local SMALL = { width = 320, height = 240 }

local folder
local function saved(figure, name, size)
  folder = folder or support.temporaryFolder()
  figure:save(folder .. "/" .. name, size or SMALL)
  return folder .. "/" .. name
end

local function svgOf(figure, size) return support.readFile(saved(figure, "figure.svg", size)) end
local function pngOf(figure, size) return oa.data.image(saved(figure, "figure.png", size)) end

local function textsOf(figure)
  local texts = {}
  for text in svgOf(figure):gmatch "<text[^>]*>(.-)</text>" do texts[#texts + 1] = text end
  return table.concat(texts, " ")
end

---The first and last row and column that have the colour, or nothing.
local function boundsOf(image, color)
  local matches = image:cast("f32"):eq(oa.matrix(color):reshape { 3, 1, 1 }):reduceMin(0)
  if matches:reduceMax():scalar() == 0 then return nil end
  local rows, columns = matches:reduceMax(1), matches:reduceMax(0)
  local function first(flags) return flags:argMaxAlong():scalar() end
  local function last(flags) return #flags - 1 - first(flags:flip()) end
  return { top = first(rows), bottom = last(rows), left = first(columns), right = last(columns) }
end

local function countsOf(...) return plot.histogram(...):view().series[1].y end

describe("a chart", function()
  it("draws itself as text", function()
    local figure = plot.line({ 0, 10 }, { 0, 4 }, { xRange = { 0, 10 }, yRange = { 0, 4 }, title = "Up", xLabel = "x" })
    local lines = {}
    for line in tostring(figure):gmatch "[^\n]+" do lines[#lines + 1] = line end
    assert.matches("^ +Up$", lines[1])
    assert.equal(78, utf8.len(lines[2]))
    assert.matches("^4 ┤  +%S+$", lines[2])
    assert.matches("^0 ┤%S+$", lines[15])
    assert.matches("^ +0 +1 +2 +3 +4 +5 +6 +7 +8 +9 +10$", lines[17])
  end)

  it("puts points where its axes say, in PNG and SVG alike", function()
    local figure = plot.scatter({ 2 }, { 8 }, { xRange = { 0, 10 }, yRange = { 0, 10 } }):scatter({ 6 }, { 4 })
    local image, svg = pngOf(figure), svgOf(figure)
    assert.same({ 3, 240, 320 }, image:shape())
    for _, point in ipairs { { BLUE, 2, 8 }, { ORANGE, 6, 4 } } do
      local dot = boundsOf(image, point[1])
      local x = svg:match('translate%((%S+) %S+%)"[^>]*"middle"[^>]*>' .. point[2] .. "<")
      local y = svg:match('translate%(%S+ (%S+)%)"[^>]*"end"[^>]*>' .. point[3] .. "<")
      assert.near(tonumber(x), (dot.left + dot.right) / 2, 1)
      assert.near(tonumber(y), (dot.top + dot.bottom) / 2, 1)
    end
  end)

  it("counts an array from 1 and a matrix from 0", function()
    assert.same({ 1, 2 }, plot.line({ 5, oa.matrix { 6 } }):view().series[1].x)
    assert.same({ 0, 1 }, plot.line(oa.matrix({ { 5 }, { 6 } }, "u8"), {}):view().series[1].x)
  end)

  it("marks round values, with the digits that tell them apart", function()
    assert.equal("0 0.2 0.4 0.6 0.8 1 2", textsOf(plot.line { 0, 0.9 }))
    assert.equal("1.0e-7 1.5e-7 2.0e-7 1 2", textsOf(plot.line { 1e-7, 2.2e-7 }))
    assert.equal("0.01 0.1 1 10 100 1 2", textsOf(plot.line({ 0.01, 100 }, { logY = true })))
    assert.matches("1000.001 1000.002", textsOf(plot.line { 1000, 1000.005 }), 1, true)
  end)

  it("leaves a gap for what it cannot draw, and says so", function()
    local figure = plot.line { 1, 2, NAN, 3, 4, HUGE, -HUGE, 5, 6 }
    assert.equal(3, select(2, svgOf(figure):match('<path d="(.-)"'):gsub("M", "")))
    assert.matches("3 not drawn: NaN or infinite", tostring(figure))
    assert.matches("2 not drawn", textsOf(plot.line({ 1, 0, -1 }, { logY = true })))
    assert.truthy(boundsOf(pngOf(plot.line { NAN, 1, NAN }), BLUE))
  end)

  it("keeps within a range that is given", function()
    local line = boundsOf(pngOf(plot.line({ -1e300, 0.5, 1e300 }, { yRange = { 0, 1 }, title = "T" })), BLUE)
    assert.is_true(line.top > 35 and line.bottom < 210 and line.bottom - line.top > 150)
    assert.is_nil(boundsOf(pngOf(plot.scatter({ 5 }, { yRange = { 0, 1 } })), BLUE))
  end)

  it("copes with empty, constant and extreme series", function()
    for _, values in ipairs {
      {}, { 0 }, { 3, 3 }, { NAN }, { -1.7e308, 1.7e308 }, { 1.7e308 }, { 5e-324, 1e-320 }, { 1, 1 + 2 ^ -52 },
    } do
      for _, log in ipairs { false, true } do
        local figure = plot.line(values, values, { logX = log, logY = log }):scatter(values):histogram(values)
        for _, drawing in ipairs { tostring(figure), svgOf(figure) } do
          assert.not_matches("nan", drawing)
          assert.not_matches("inf%f[%A]", drawing)
        end
      end
    end
  end)

  it("thins a million points without losing a spike", function()
    local values = oa.rand { 1000000 }
    values[654321] = 100
    local svg = svgOf(plot.line(values, { yRange = { 0, 100 } }))
    assert.is_true(#svg < 20000)
    assert.matches(" %d+ 0 ", svg:match '<path d="(.-)"')
  end)

  it("names its series in a legend, and counts those that do not fit", function()
    local figure = plot.line({ 1, 2 }, { label = "first" }):scatter({ 2, 1 }, { label = "second" }):line { 3, 3 }
    assert.matches("⠒⠒ first  oo second\n", tostring(figure), 1, true)
    for index = 1, 40 do figure:line({}, { label = "series " .. index }) end
    assert.matches("first second .* and %d+ more", textsOf(figure))
  end)
end)

describe("a histogram", function()
  it("counts a bin's left edge, and the last one's right edge", function()
    assert.same({ 1, 2, 2 }, countsOf({ 0, 0.1, 0.15, 0.2, 0.3, NAN }, { bins = 3 }))
    assert.same({ 1, 1 }, countsOf({ -1, 0, 1.5, 9 }, { bins = 2, xRange = { 0, 2 } }))
    assert.same({ 2, 1, 1 }, countsOf({ 1, 9, 10, 1000 }, { bins = 3, logX = true }))
  end)

  it("gives integers bins of a whole width, from a matrix of any shape", function()
    assert.same({ 2, 0, 1, 1 }, countsOf(oa.matrix({ { 3, 3 }, { 5, 6 } }, "i32")))
    local counts = countsOf(oa.arange(1000))
    assert.equal(counts[1], math.min(table.unpack(counts, 1, #counts - 1)))
  end)
end)

describe("a heat map", function()
  it("has row 0 at the top, its names and values, and a colour for NaN", function()
    local figure = plot.heatmap({ { 0, NAN }, { 2, HUGE } }, { rows = { "a", "b" }, columns = { "c", "d" } })
    local image = pngOf(figure)[{ {}, {}, { 0, 230 } }] -- without the key
    local low, missing, high = boundsOf(image, DARKEST), boundsOf(image, PINK), boundsOf(image, LIGHTEST)
    assert.same({ low.right + 1, low.bottom + 1, low.left }, { missing.left, high.top, high.left })
    assert.matches("1 NaN.* a b c d 0 NaN 2 inf ", textsOf(figure))
    assert.matches("a ┤ +%?+\n", tostring(figure))
  end)

  it("averages cells that share a pixel, so that none is missed", function()
    local values = oa.zeros { 2, 5000 }
    values[{ 0, 2501 }] = NAN
    assert.truthy(boundsOf(pngOf(plot.heatmap(values)), PINK))
    assert.matches("┤[^\n]*%?", tostring(plot.heatmap(values)))
  end)

  it("may be empty or constant", function()
    for _, values in ipairs { oa.zeros { 0, 3 }, oa.zeros { 3, 0 }, oa.ones { 1, 1 }, oa.full({ 2, 2 }, NAN) } do
      assert.matches("└", tostring(plot.heatmap(values)))
      assert.equal(240, pngOf(plot.heatmap(values)):size(1))
    end
  end)
end)

describe("a grid of images", function()
  local function solid(color) return oa.matrix(color, "u8"):reshape({ -1, 1, 1 }):expand { -1, 4, 6 } end

  it("fills rows from the left, and enlarges by a whole factor", function()
    local image = pngOf(plot.images({ solid(BLUE), solid(ORANGE), solid(DARKEST) }, { labels = oa.arange(3) }))
    local first, second, third = boundsOf(image, BLUE), boundsOf(image, ORANGE), boundsOf(image, DARKEST)
    assert.is_true(second.left > first.right and second.top == first.top)
    assert.is_true(third.top > first.bottom and third.left == first.left)
    assert.same({ 6 * 21, 4 * 21 }, { first.right - first.left + 1, first.bottom - first.top + 1 })
  end)

  it("stretches only values that are neither bytes nor within 0 to 1", function()
    local function shades(...) return tostring(plot.images(...)):match "^[^\n]*" end
    assert.equal("░░░▓▓▓", shades(oa.matrix { { 0.3, 0.7 } }))
    assert.equal("░░░▓▓▓", shades(oa.matrix({ { 70, 180 } }, "u8")))
    assert.equal("   ███", shades(oa.matrix { { -3, 7 } }))
    assert.equal("▒▒▒???", shades(oa.matrix { { 0, NAN } }, { range = { -1, 1 } }))
  end)

  it("shows transparency as white, and goes into SVG as PNG", function()
    local figure = plot.images { solid { 0, 0, 0, 0 } }
    assert.equal(WHITE[1], pngOf(figure):reduceMin():scalar())
    local encoded = support.writeFile(folder .. "/encoded", svgOf(plot.images { solid(BLUE) }):match 'base64,(.-)"')
    support.run(("base64 -d %s > %s.png"):format(encoded, encoded))
    assert.same(BLUE, oa.data.image(encoded .. ".png")[{ {}, -1, -1 }]:toTable())
  end)
end)

describe("any figure", function()
  local function withEveryLabel(text)
    local named = { title = text, xLabel = text, yLabel = text, rows = { text }, columns = { text } }
    return {
      plot.line({ 1 }, { title = text, xLabel = text, yLabel = text, label = text }),
      plot.heatmap({ { 1 } }, named),
      plot.images(oa.ones { 20, 20 }, { title = text, labels = { text } }),
    }
  end

  it("escapes its labels for XML", function()
    for _, figure in ipairs(withEveryLabel '<b>&"%s') do
      local svg = svgOf(figure)
      assert.matches("&lt;b&gt;&amp;&quot;%s", svg, 1, true)
      assert.not_matches("<b>", svg)
    end
  end)

  it("spells out control characters and stray bytes", function()
    for _, figure in ipairs(withEveryLabel "\27[2J\0\n\u{9B}\u{202E}\255é") do
      for _, drawing in ipairs { tostring(figure), svgOf(figure, { width = 800 }) } do
        assert.matches([[\u{1B}[2J\u{0}\n\u{9B}\u{202E}\xFFé]], drawing, 1, true)
        assert.is_nil(drawing:find "[\0\27\255]" or drawing:find "\u{9B}" or drawing:find "\u{202E}")
      end
    end
  end)

  it("cuts long labels to its width", function()
    for _, figure in ipairs(withEveryLabel(("wide 日本"):rep(1000))) do
      for line in tostring(figure):gmatch "[^\n]+" do
        assert.is_true(utf8.len(line) + select(2, line:gsub("日", "")) + select(2, line:gsub("本", "")) <= 78, line)
      end
      assert.matches("…", textsOf(figure))
    end
  end)

  it("writes text into a PNG", function()
    local function inked(title)
      return pngOf(plot.images(oa.zeros { 0, 1, 1 }, { title = title })):lt(128):reduceSum():scalar()
    end
    assert.equal(0, inked " ")
    assert.is_true(inked "WW" > 1.5 * inked "W" and inked "W" > inked ".")
  end)

  it("raises, or else draws all its text, when an allocation fails", function()
    local failAllocation, font = require("oa.native").failAllocation, require "oa.plot.font"
    local expected, count = font.cover("é1", 13):copyToHost(), 0
    repeat
      count = count + 1
      failAllocation(count)
      local ok, result = pcall(font.cover, "é1", 13)
      local left = failAllocation(0)
      assert.is_true(ok and result:copyToHost() == expected or not ok and result:find "memory" ~= nil)
    until left > 0
    assert.is_true(count > 10)
  end)

  it("has colour only on a terminal", function()
    local code = [[
      local plot = require("oa").plot
      local process = require "oa.cli.process"
      if %s then process.isTerminal = function(stream) return stream == "stdout" end end
      os.getenv = function(name) return name == "NO_COLOR" and %q or nil end
      plot.line({ 1, 2 }):show()
      plot.heatmap({ { 1, 2 } }):show { width = 40, height = 4 }
    ]]
    assert.matches("\27[38;2;40;115;200m", support.runLua(code:format(true, "")), 1, true)
    assert.matches("\27[48;2;250;235;80m▀\27[0m\n", support.runLua(code:format(true, "")), 1, true)
    assert.matches("^[^\27]*█[^\27]*$", (support.runLua(code:format(false, ""))))
    assert.matches("^[^\27]*█[^\27]*$", (support.runLua(code:format(true, "1"))))
  end)

  it("keeps its own data, outlives scopes, and leaves the graph and the random state alone", function()
    local values = oa.matrix({ { 1, 2 } }, "f64"):requiresGrad(true)
    local figures = oa.scope(function() return { plot.line(values), plot.heatmap(values), plot.images(values) } end)
    local random = { require("oa.native").rngState() }
    for _, figure in ipairs(figures) do
      local before = svgOf(figure)
      oa.noGrad(oa.assign, values, 7)
      assert.equal(before, oa.detectAnomaly(svgOf, figure))
    end
    assert.same(random, { require("oa.native").rngState() })
  end)

  require("spec.gpu.support").describe(require "busted", "with Vulkan as the device", function()
    teardown(function() oa.setDevice "cpu" end)

    it("is the same", function()
      local function drawings()
        local values = oa.matrix { { 1, 5, 2 } }
        return { svgOf(plot.line(values)), svgOf(plot.heatmap(values)), tostring(plot.images(values)) }
      end
      local expected = drawings()
      oa.setDevice "vulkan"
      assert.same(expected, drawings())
    end)
  end)

  it("refuses bad input by name", function()
    local figure = plot.line { 1 }
    assertFails(function() plot.line({ 1, 2 }, { 1 }) end, "figures_spec.lua:", "x has 2 values, but y has 1")
    assertFails(function() plot.line { 1, "2" } end, 'y[2] must be a number, got "2"')
    assertFails(function() plot.line { 1, nil, 3 } end, "without holes")
    assertFails(function() plot.line(nil, { 1 }) end, "x must be")
    assertFails(function() plot.scatter(oa.ones { 2, 3 }) end, "one row or column", "[2, 3]")
    assertFails(function() plot.line({ 1 }, { titel = "" }) end, 'did you mean "title"')
    assertFails(function() plot.line({ 1 }, { yRange = { 1, 1 } }) end, "yRange", "low < high")
    assertFails(function() plot.line({ 1 }, { yRange = { 0, 1 }, logY = true }) end, "must start above 0")
    assertFails(function() figure:line({ 1 }, { title = "" }) end, "figure:line", "with the first series")
    assertFails(function() plot.histogram({ 1 }, { bins = 1e9 }) end, "bins", "10000")
    assertFails(function() plot.histogram(oa.ones({ 1 }):expand { 2 ^ 30 }) end, "the limit is")
    assertFails(function() plot.heatmap(oa.ones({ 1 }):expand { 1e5, 1e5 }) end, "the limit is")
    assertFails(function() plot.heatmap(oa.ones { 3 }) end, "[rows, columns]", "[3]")
    assertFails(function() plot.heatmap({ { 1 } }, { rows = { "a", "b" } }) end, "rows must have 1 entries, got 2")
    assertFails(function() plot.images(oa.ones { 1, 8, 8, 3 }) end, "[N, C, H, W]", "[1, 8, 8, 3]")
    assertFails(function() plot.images(oa.ones { 2000, 1, 1 }) end, "1024 images")
    assertFails(function() figure:save "figure.jpg" end, ".svg or .png", "figure.jpg")
    assertFails(function() figure:save("figure.png", { width = 1e6 }) end, "width", "8000")
    assertFails(function() figure.save "figure.png" end, "with a colon")
    assertFails(function() saved(figure, "absent/figure.svg") end, "absent/figure.svg", "No such file")
  end)
end)
