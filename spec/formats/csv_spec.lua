local oa = require "oa"
local support = require "spec.support"
local assertFails = support.assertFails

local CLEAN = "width,price,kind\n1.5,1200,cat\n-0.25,3400.5,dog\n2,80,cat\n"
local VALUES = { { 1.5, 1200, 0 }, { -0.25, 3400.5, 1 }, { 2, 80, 0 } }
local EXPECTED = { VALUES, { "width", "price", "kind" }, { kind = { "cat", "dog" } } }

---The values as nested arrays, the names and the classes.
local function read(text, options)
  local values, names, classes = oa.data.csv({ bytes = text }, options)
  return { values:toTable(), names, classes }
end

local function assertRefused(text, options, ...)
  assertFails(function() read(text, options) end, "csv_spec.lua:", "data.csv: ", ...)
end

describe("data.csv", function()
  it("gives an f32 matrix and the names, from a file", function()
    local path = support.writeFile(support.temporaryFolder() .. "/table.csv", "x,y\n0.1,2\n")
    local values, names, classes = oa.data.csv(path)
    assert.same({ "f32", oa.matrix { { 0.1, 2 } }:toTable() }, { values:dtype(), values:toTable() })
    assert.same({ { "x", "y" }, {} }, { names, classes })
    assert.same({ { 0.1, 2 } }, oa.data.csv(path, { dtype = "f64" }):toTable())
    assertFails(function() oa.data.csv(path .. "x") end, "cannot read " .. path .. "x")
  end)

  local european = CLEAN:gsub(",", ";"):gsub("%.", ",")
  for name, text in pairs {
    ["a byte-order mark"] = "\u{FEFF}" .. CLEAN,
    ["CRLF"] = CLEAN:gsub("\n", "\r\n"),
    ["CR"] = CLEAN:gsub("\n", "\r"),
    ["no last line end"] = CLEAN:sub(1, -2),
    ["semicolons and decimal commas"] = european,
    ["tabs"] = CLEAN:gsub(",", "\t"),
    ["tabs and decimal commas"] = european:gsub(";", "\t"),
    ["bars"] = CLEAN:gsub(",", "|"),
    ["quotes"] = CLEAN:gsub("[^,\n]+", '"%0"'),
    ["quoted decimal commas"] = european:gsub("[^;\n]+", '"%0"'):gsub(";", ","),
    ["spaces around cells"] = CLEAN:gsub(",", "\u{A0} , "),
    ["blank lines and empty rows"] = "\n" .. CLEAN:gsub("\n", "\n\n,,\n  \n"),
    ["a delimiter that ends each line"] = CLEAN:gsub("\n", ",\n"),
    ["a title"] = "Pets, 2024\n\n" .. CLEAN,
    ["titles that a spreadsheet padded"] = "Pets, by size;;\nExported;2024-01-31;\n;;\n" .. european,
    ["Excel's sep line"] = "sep=;\n" .. european,
    ["thousands behind commas"] = CLEAN:gsub("(%d)(%d00[.5]*)", '"%1,%2"'),
    ["thousands behind points"] = european:gsub("(%d)(%d00)", "%1.%2"),
    ["thousands behind narrow spaces"] = european:gsub("(%d)(%d00)", "%1\u{202F}%2"),
    ["thousands behind apostrophes"] = CLEAN:gsub("(%d)(%d00)", "%1'%2"),
    ["exponents and signs"] = CLEAN:gsub("1200", "+1.2E+03"):gsub("%-0.25", "\u{2212}.25"),
  } do
    it("reads the same with " .. name, function() assert.same(EXPECTED, read(text, { labels = true })) end)
  end

  it("reads another encoding once it is named", function()
    local utf16 = "\255\254" .. CLEAN:gsub(",", "\t"):gsub(".", "%0\0")
    assertRefused(utf16, nil, "byte 0xFF on line 1", 'encoding = "UTF-16"')
    assert.same(EXPECTED, read(utf16, { labels = true, encoding = "UTF-16" }))
    assertRefused("caf\233,\128\n1,2\n", nil, "byte 0xE9 on line 1", "Windows-1252")
    assert.same({ "café", "€" }, read("caf\233,\128\n1,2\n", { encoding = "Windows-1252" })[2])
    assert.equal("café\n", oa.data.text({ bytes = "caf\233\r\n" }, { encoding = "Windows-1252" }))
    assertRefused(CLEAN, { encoding = "klingon" }, 'no encoding "klingon"')
  end)

  it("does not guess between decimals and thousands", function()
    assertRefused('x,y\n7,"1,234"\n', nil, 'line 2, column "y": "1,234" could have decimals or thousands')
    assertRefused("x;y\n7;8\n9;1.234\n", nil, 'line 3, column "y": "1.234" could have')
    assert.same({ { 7, 1234 } }, read('x,y\n7,"1,234"\n', { decimal = "." })[1])
    assert.same({ { 7, 1.125 } }, read('x,y\n7,"1,125"\n', { decimal = "," })[1])
    assert.same({ { 7, 1.125 } }, read("x,y\n7,1.125\n")[1])
    assert.same({ { 7, 112.5 } }, read("x\ty\n7\t1.125e2\n")[1])
    assert.same({ { 1.125, 0.125 } }, read("x;y\n1,125;0,125\n")[1])
    assertRefused("x;y\n1.5;2\n3;4,5\n", nil, 'line 3, column "y": "4,5" has another decimal mark than "1.5" on line 2')
    assertRefused("x;y\n1.5;2\n", { decimal = "," }, '"1.5" does not have the decimal mark ","')
  end)

  it("gives the nearest double, whatever the exponent", function()
    for _, cell in ipairs { "0.1", "-123456.789e-3", "4.9e-324", "1.7976931348623157e308", "0.5e-99999999999999999999",
      "0." .. ("0"):rep(390) .. "17e391", "2.2250738585072011e-308", "0e99999" } do
      assert.same({ { tonumber(cell) } }, read("x\n" .. cell, { dtype = "f64" })[1])
    end
    assertRefused("x\n0.5e99999999999999999999", { dtype = "f64" }, "too large for f64")
  end)

  it("does not take one column of decimal commas for two", function()
    assertRefused("price\n1,5\n2,5\n", nil, "line 2: it has 2 cells, but line 1 has 1", "delimiter")
    assert.same({ { 1.5 }, { 2.5 } }, read("price\n1,5\n2,5\n", { delimiter = ";" })[1])
    assert.same({ { 1.5, 2.5 } }, read("1,5;2,5\n")[1])
  end)

  it("refuses what only resembles a number", function()
    for _, cell in ipairs { "12%", "$5", "€5", "2024-01-31", "1.2.3", "1 23", "0x10", "1e", "(7)", "12:30", "1_000" } do
      for _, options in ipairs { {}, { labels = true } } do
        assertRefused("x;y\n1;" .. cell .. "\n", options, 'line 2, column "y": "' .. cell .. '" is not a number')
      end
    end
    assertRefused("x,y\n1,2\n3,oops\n", { labels = true }, 'line 3, column "y": "oops" is not a number')
  end)

  it("refuses missing values unless something stands in for them", function()
    local text = "x,y,kind\n1,,a\nNA,nan,\n-inf,?,NA\n"
    assertRefused(text, { labels = true }, 'line 2, column "y": "" is a missing value')
    local expected = { { 1, -9, 1 }, { -9, -9, -9 }, { -math.huge, -9, 0 } }
    assert.same(expected, read(text, { labels = true, missing = -9 })[1])
    support.assertClose({ { 0 / 0, 2 } }, read("x,y\n,2\n", { missing = 0 / 0 })[1])
  end)

  it("refuses a number whose whole part would be rounded", function()
    assertRefused("id\n16777217\n", nil, '"16777217" is too large for f32 to hold exactly', 'dtype = "f64"')
    assertRefused("time\n1700000000.5\n", nil, "too large for f32")
    assertRefused("x\n1e39\n", nil, "too large for f32")
    assertRefused("id\n9007199254740993\n", { dtype = "f64" }, "too large for f64")
    assert.same({ { 16777217 } }, read("id\n16777217\n", { dtype = "f64" })[1])
    support.assertClose({ { 2e7, 6.022e23 } }, read("x,y\n20000000,6.022e23\n")[1])
  end)

  it("names the line of a ragged row or a stray quote, counting lines inside quotes", function()
    assertRefused('x,note\n1,"a\nb"\n\n2\n', { columns = { "x" } }, "line 5: it has 1 cell, but line 1 has 2")
    assertRefused("x,y\n1,2\n3,4,500\n", nil, "line 3: it has 3 cells", "needs quotes")
    assertRefused("x,y,z\n1,2,3\n1,234,5,\n", { missing = 0 }, "line 3: it has 4 cells")
    assertRefused('x,y\n1,"a\n2,"b"\n', { labels = true }, "line 2: a quote")
    assertRefused('x,y\n1,2\n3,"4\n', nil, "line 3: a quote")
    assertRefused("\n\n", nil, "has no rows")
    assertRefused("x,y\n", nil, "no rows below its header")
  end)

  it("tells a header from data, or asks", function()
    assert.same({ { { 3, 4 }, { 5, 6 } }, { "0", "1" }, {} }, read "3,4\n5,6\n")
    assert.same({ { 1, 0 }, { 2, 1 }, { 3, 0 } }, read("1,cat\n2,dog\n3,cat\n", { labels = true })[1])
    assert.same({ "0", "x" }, read(",x\n0,5\n")[2])
    for _, text in ipairs { "land,2019,2020\nChad,1,2\n", "0,1,2\n7,8,9\n", "1,oops,3\n4,5,6\n" } do
      assertRefused(text, { labels = true }, "line 1: cannot tell whether this line holds names or data")
      assert.equal(1, #read(text, { labels = true, header = true })[1])
    end
    assert.same({ { 0, 1 }, { 7, 8 } }, read("0,1\n7,8\n", { header = false })[1])
    assertRefused("Weights\nkg\n70\n", nil, 'line 2, column "Weights": "kg" is not a number', "skip")
    assert.same({ { { 70 } }, { "kg" }, {} }, read("Weights\nkg\n70\n", { skip = 1 }))
    assertRefused('5" disks\nx\noops\n', { skip = 1 }, "line 3")
  end)

  it("does not take a first row of labels for names", function()
    local labels = "p,x\ne,x\np,b\n"
    for _, text in ipairs { labels, "Mushrooms\n" .. labels, "NA,cat\n1,dog\n2,cat\n", "ann,tea\nbob,rum\n",
      "u1,x\nu2,x\n", "cap,x\n" .. labels, ",cat\n1,dog\n" } do
      assertRefused(text, { labels = true, missing = 0 }, "cannot tell whether this line holds names or data")
    end
    assert.same({ { 1, 1 }, { 0, 1 }, { 1, 0 } }, read(labels, { labels = true, header = false })[1])
    assert.same({ "p", "x" }, read(labels, { labels = true, header = true })[2])
    assert.same({ "p", "x" }, read("Mushrooms\n" .. labels, { labels = true, header = true })[2])
    for _, naming in ipairs {
      { labels = { "cap", 1 } }, { labels = true, columns = { "cap" } }, { labels = true, drop = { "x" } },
      { labels = { cap = { "e", "p" }, x = { "b", "x" } } },
    } do
      assert.equal("cap", read("cap,x\n" .. labels, naming)[2][1])
    end
    assert.same({ "cap" }, read("cap,n\np,1\n", { labels = true, columns = { 0 } })[2])
  end)

  it("asks whether spaces part cells or thousands", function()
    assertRefused("1 234\n", nil, '"1 234" could be several cells')
    assert.same({ { 1, 234 } }, read("1 234\n", { delimiter = " " })[1])
    assert.same({ { 1234 } }, read("1 234\n", { delimiter = "," })[1])
  end)

  it("picks and drops columns by name or position", function()
    assert.same({ { { 1200, 1.5 }, { 3400.5, -0.25 }, { 80, 2 } }, { "price", "width" }, {} },
      read(CLEAN, { columns = { "price", 0 } }))
    assert.same({ { { 1200 }, { 3400.5 }, { 80 } }, { "price" }, {} }, read(CLEAN, { drop = { 0, "kind" } }))
    assertRefused(CLEAN, { columns = { "Price" } }, 'no column "Price"; it has "width", "price", "kind"')
    assertRefused(CLEAN, { drop = { 3 } }, "in [0, 3), got 3")
    assertRefused(CLEAN, { columns = { 0, "width" } }, '"width" twice')
    assertRefused("x,x\n1,2\n", { columns = { "x" } }, 'two columns named "x"')
    assertRefused("x,x\na,b\n", { labels = true }, 'two columns named "x"')
    assertRefused(CLEAN, { label = true }, "label", "labels")
  end)

  it("turns labels into ids that another file can share", function()
    assertRefused(CLEAN, nil, 'line 2, column "kind": "cat" is not a number', "labels")
    assert.same(EXPECTED, read(CLEAN, { labels = { "kind" } }))
    assert.same({ zip = { "01234", "9" } }, read("zip\n9\n01234\n", { labels = { 0 } })[3])
    local classes = { kind = { "eel", "dog", "cat" } }
    assert.same({ { { 2 }, { 1 } }, { "kind" }, classes }, read("kind\ncat\ndog\n", { labels = classes }))
    assertRefused("kind\ncat\nfox\n", { labels = classes }, 'line 3, column "kind": "fox" is not one of the classes')
    assertRefused(CLEAN, { labels = { kind = { "cat", "cat" } } }, "different strings")
    assert.same({ note = { 'a, "b"\nc' } }, read('x,note\n1,"a, ""b""\nc"\n', { labels = true })[3])
  end)

  it("names the cell that keeps a column of words from being labels", function()
    assertRefused("n,room\n1,hall\n2,attic\n3,2b\n", { labels = true }, '"hall" is not a number', '"2b" on line 4')
  end)

  it("asks about labels that look alike", function()
    assertRefused("ok\nYes\nno\nyes.\n", { labels = true }, '"Yes" and "yes." look like one label')
    assert.same({ letter = { "A", "a" } }, read("letter\na\nA\n", { labels = { "letter" } })[3])
  end)

  it("refuses a file past the limit without reading it", function()
    local path = support.temporaryFolder() .. "/huge.csv"
    support.run("truncate -s 3G " .. path)
    assertFails(function() oa.data.csv(path) end, "3221225472 bytes; the limit is 2147483647")
  end)
end)
