-- Cells and rows that could be read, but as something else than they mean.
local oa = require "oa"
local support = require "spec.support"
local assertFails = support.assertFails

local NAN = 0 / 0

local function read(text, options)
  local values, names, classes = oa.data.csv({ bytes = text }, options)
  return values:toTable(), classes, names
end

local function assertRefused(text, options, ...)
  assertFails(function() read(text, options) end, "data.csv: ", ...)
end

---A table of a number and these cells.
local function beside(cells)
  return "n;it\n7;" .. table.concat(cells, "\n7;") .. "\n"
end

describe("labels = true", function()
  it("does not take prices, dates, times or other digits for labels", function()
    for _, cell in ipairs {
      "USD 12.50", "USD 12", "usd12", "SEK -40", "US$ 5", "R$ 5", "Rs. 500", "R12.50", "zł 1 200", "about 50",
      "Jan 5 2024", "January 2024", "Mar-24", "Mon, Sept. 5th", "Q1 2024", "janv. 5 2024", "at 12:30",
      "Okt 2024", "５２", "٥٢", "руб 12",
    } do
      assertRefused(beside { cell }, { labels = true }, 'line 2, column "it": "' .. cell .. '" is not a number')
      assert.same({ it = { cell } }, select(2, read(beside { cell }, { labels = { "it" } })))
    end
  end)

  it("takes codes and numbered names", function()
    local cells = { "A4", "H1N1", "Jan", "Market 2", "Room 101", "SW1A", "Type 2", "USD", "iPhone 12", "猫" }
    assert.same({ it = cells }, select(2, read(beside(cells), { labels = true })))
  end)

  it("asks about many labels that hold digits", function()
    for _, form in ipairs { "lei %d", "RM%d", "R%d", "Mon %d Jan" } do
      local cells = { "unknown" }
      for index = 1, 16 do
        cells[index + 1] = form:format(index)
      end
      assert.equal(17, #read(beside(cells), { labels = true }))
      table.insert(cells, form:format(17))
      assertRefused(beside(cells), { labels = true }, 'column "it"', form:format(1), "17 labels hold digits")
    end
  end)

  it("asks about labels that only look different to a program", function()
    for _, pair in ipairs {
      { "École", "école" }, { "ab", "ａｂ" }, { "a b", "a\u{A0}b" }, { "no", "no\u{200B}" }, { "it's", "it’s" },
    } do
      assertRefused(beside(pair), { labels = true }, "look like one label")
    end
  end)
end)

describe("a label", function()
  local composed, decomposed = "Z\u{FC}rich \u{D55C}", "Zu\u{308}rich \u{1112}\u{1161}\u{11AB}"

  it("is one class in composed and in decomposed spelling", function()
    for _, labels in ipairs { true, { "it" }, { it = { "Zz", composed } }, { it = { "Zz", decomposed } } } do
      local values, classes = read(beside { composed, "Zz", decomposed }, { labels = labels })
      assert.same({ { { 7, 1 }, { 7, 0 }, { 7, 1 } }, { it = { "Zz", composed } } }, { values, classes })
    end
    assertRefused(beside { "a" }, { labels = { it = { composed, decomposed } } }, "different strings")
  end)

  it("names its column in either spelling", function()
    for _, spelling in ipairs { { composed, decomposed }, { decomposed, composed } } do
      local text = "a," .. spelling[1] .. "\n1,2\n"
      assert.same({ { { 2 } }, {}, { composed } }, { read(text, { columns = { spelling[2] } }) })
    end
  end)

  it("that is missing does not get the id of a class, unless the classes were given", function()
    local text = beside { "cat", "" }
    assertRefused(text, { labels = true, missing = 0 }, "line 3", '0 is the id of "cat"')
    assert.same({ { 7, 1 }, { 7, 0 } }, (read(text, { labels = { it = { "other", "cat" } }, missing = 0 })))
  end)
end)

describe("a table of one column", function()
  it("keeps its missing values", function()
    for _, text in ipairs { '1\n""\n3\n', 'x\r\n1\r\n""\r\n3', "x\n1\n\n3\n\n", "1\n\n3\n" } do
      support.assertClose({ { 1 }, { NAN }, { 3 } }, (read(text, { missing = NAN })))
    end
    assert.same({ { -1 }, { 2 }, { -1 } }, (read('x\n""\n2\n""\nend\n""\n', { missing = -1, footer = 1 })))
    assert.same({ { 0 }, { -1 }, { 1 } }, (read('x\na\n""\nb\n', { missing = -1, labels = { "x" } })))
    assertRefused('x\n1\n""\n3\n', nil, 'line 3, column "x": "" is a missing value')
  end)

  it("has no rows for blank lines that are only layout", function()
    assert.same({ { 1 }, { 3 } }, (read("x\n1\n\n3\n")))
    assert.same({ { 1 }, { 3 } }, (read("\nx\r\r\n1\r\r\n3\r\r\n", { missing = -1 })))
    assert.same({ { 1, 2 } }, (read('x,y\n""\n1,2\n', { missing = -1 })))
  end)
end)

describe("a row of totals", function()
  local rows = "shop,sales\nAue,1\nUlm,2\n"

  it("is refused by its name, whichever columns are read", function()
    for _, name in ipairs { "Total", "TOTAL:", "Grand Total", "Totals (EUR)", "Sum", "Gesamt", "合計" } do
      for _, options in ipairs { { labels = true }, { drop = { "shop" } }, { columns = { 1 } } } do
        assertRefused(rows .. name .. ",3\n,\n", options, "line 4", 'its name "' .. name .. '"', "{footer = 0}")
      end
    end
    assertRefused("year,sales\n2023,1\n2024,2\nTotal,3\n", nil, "line 4", "row of totals")
  end)

  it("is refused by its sums", function()
    local text = "n,rate\n" .. ("3,0.5\n4.001,0.25\n"):rep(5)
    assertRefused(text .. "35,0.375\n", nil, "line 12", "going by its sums")
    assert.equal(11, #read(text .. "35,0.375\n", { footer = 0 }))
    assert.equal(11, #read(text .. "36,0.375\n"))
  end)

  it("is refused by a longer or recurring name together with a sum", function()
    assertRefused(rows .. "Total sales,3\n", { labels = true }, "line 4", '"Total sales"')
    assertRefused(rows .. "Total,3\nBonn,-4\nKiel,9\nTotal,5\n", { drop = { 0 } }, "line 7", '"Total"')
  end)

  local function groups(form, isAbove)
    local lines = { "region,shop,year,sales,share" }
    for region = 1, 8 do
      local first, sum = #lines + 1, 0
      for shop = 1, 3 do
        table.insert(lines, ("r%d,s%d,2024,%.1f,0.%d"):format(region, shop, 10.3 * region + shop, shop))
        sum = sum + 10.3 * region + shop
      end
      table.insert(lines, isAbove and first or #lines + 1, form:format(region) .. (",2024,%.0f,0.2"):format(sum))
    end
    return table.concat(lines, "\n") .. "\n" .. ("r9,s1,2024,5,0.1\n"):rep(20)
  end

  it("is refused in the middle of the table, where it adds up its group", function()
    for _, form in ipairs {
      "r%d,Total", "r%d Total,", "Sub-total r%d,", "r%d,All", "total_r%d,", "r%d Ergebnis,", "r%d,小計",
    } do
      for _, options in ipairs { { labels = { 0, 1 }, missing = -1 }, { columns = { "sales" } } } do
        assertRefused(groups(form), options, "line 33", "row of totals")
        assertRefused(groups(form, true), options, "line 2:", "row of totals")
      end
    end
    local unnamed = "a,b,c\n" .. ("1,20,5\n2,30,4\n"):rep(2) .. "6,100,18\n" .. ("1,20,5\n"):rep(20)
    assertRefused(unnamed, nil, "line 6", "going by its sums")
  end)

  it("named Average is refused if it holds the means, and is data if not", function()
    local body, options = "grade,year,n\n" .. ("Good,2024,1\nPoor,2024,9\nPoor,2024,3\n"):rep(10), { labels = true }
    for _, ending in ipairs { "Average,2024,4.3\n", "Avg. per day,2024,4.33\n", "Min,0,1\nMax,0,9\nMean,0,4.333\n" } do
      assertRefused(body .. ending, { columns = { "n" } }, "row of totals")
    end
    assertRefused(body .. "Average,2024,4.3\n", options, "line 32", 'its name "Average"')
    assert.equal(31, #read(body .. "Average,2024,5\n", options))
    assert.equal(32, #read(body .. "Average,2024,7.5\nGood,2024,2\n", options))
  end)

  it("is not seen in a label that adds up its group now and then, by chance", function()
    local lines = { "eclipse,minutes,rating,stars" }
    oa.setRngSeed(1)
    for _, draws in ipairs((oa.rand { 2000, 4 } * 3):floor():cast("i32"):toTable()) do
      local kind, rating = ({ "Total", "Partial", "Ring" })[draws[1] + 1], ({ "Good", "Average", "Poor" })[draws[3] + 1]
      table.insert(lines, ("%s,%d,%s,%d"):format(kind, draws[2] + 1, rating, draws[4] + 1))
    end
    assert.equal(2000, #read(table.concat(lines, "\n"), { labels = true }))
  end)

  it("is refused above notes and statistics, and as the first row", function()
    local body, options = ("Aue,1\nUlm,2\n"):rep(15), { labels = true, missing = NAN }
    for _, total in ipairs { "Total,45\n", "Total,7\n", "Mean,1.5\n", "Total sales,45\n", "World,45\n" } do
      for _, below in ipairs { "Source: a survey,\n", "Median,1.5\nCount,30\nMax,2\n" } do
        assertRefused("shop,sales\n" .. body .. total .. below, options, "line 32", "row of totals")
      end
      assertRefused("shop,sales\n" .. total .. body, options, "line 2:", "row of totals", "remove it")
    end
    assertRefused(rows .. "Total,3\nMax,2\n", options, "line 4", '"Total"')
    assert.equal(3, #read("grade,n\nGood,1\nAverage,5\nPoor,2\n", options))
  end)

  it("is left out, or read, as the option footer says", function()
    assert.same({ { { 0, 1 }, { 1, 2 } }, { shop = { "Aue", "Ulm" } }, { "shop", "sales" } },
      { read(rows .. "Total,3\n\nSource: a survey\n", { labels = true, footer = 2 }) })
    assert.equal(3, #read(rows .. "Total,3\n", { labels = true, footer = 0 }))
    assertRefused(rows .. "Total,3\nSource: a survey\n", { labels = true }, "line 5", "{footer = N}")
    assertRefused(rows .. "Total,3\nMean,1.5\n", { labels = true, footer = 1 }, "line 4", '"Total"')
    assertRefused(rows, { footer = 3 }, "no rows above its footer")
    assertRefused(rows, { footer = -1 }, "footer must be at least 0")
  end)

  it("is not seen in a label that recurs, a longer name, or a column that doubles", function()
    assert.equal(3, #read("eclipse,minutes\nTotal,4\nPartial,9\nTotal,6\n", { labels = true }))
    assert.equal(3, #read(rows .. "Total Fitness,4\n", { labels = true }))
    assert.equal(3, #read("id,film,stars\n1,Up,4\n2,Jaws,5\n3,Total Recall,3\n", { labels = true }))
    assert.equal(13, #read("size\n" .. table.concat((2 ^ oa.arange(13):cast "f32"):toTable(), "\n")))
  end)
end)

describe("a wide table", function()
  it("has each of 50,000 columns found by its name", function()
    local names, numbers, reversed = {}, {}, {}
    for index = 1, 50000 do
      names[index], numbers[index], reversed[50001 - index] = "gene" .. index, index, "gene" .. index
    end
    local text = ('"%s"\n%s\n'):format(table.concat(names, '";"'), table.concat(numbers, ";"))
    local values = oa.data.csv({ bytes = text }, { columns = reversed })
    assert.equal(0, (values[0] - (50000 - oa.arange(50000)):cast "f32"):abs():sum():scalar())
  end)
end)
