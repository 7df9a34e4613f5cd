local oa = require "oa"
local support = require "spec.support"

describe("examples/fit_csv.lua", function()
  local folder = support.temporaryFolder()

  -- The price is a known function of the area and the town, plus noise of deviation 10.
  local lines = { "Houses sold", "", "id;area;town;noise;price;size" }
  oa.setRngSeed(1)
  for row, draws in ipairs(oa.randN({ 400, 3 }):toTable()) do
    local area, town = 100 + 30 * draws[1], ({ "Aue", "Bühl", "Celle" })[row % 3 + 1]
    local price = 3 * area + (town == "Aue" and 100 or 0) + 10 * draws[2]
    local cells = { 1 << 30 | row, ("%.2f"):format(area), town, row == 1 and "" or ("%.2f"):format(draws[3]) }
    cells[5], cells[6] = row == 2 and "NA" or ("%.2f"):format(price), area > 100 and "large" or "small"
    lines[#lines + 1] = table.concat(cells, ";"):gsub("%.", ",")
  end
  local path = support.writeFile(folder .. "/houses.csv", table.concat(lines, "\r\n"))

  local function run(flags)
    return support.run(("%s examples/fit_csv.lua --data %s --steps 300 %s"):format(support.binary, path, flags))
  end

  local function runOn(text, flags)
    return (run(("--data %s --steps 5 %s"):format(support.writeFile(folder .. "/other.csv", text), flags or "")))
  end

  it("fits a regression down to the noise, and says what it did about gaps", function()
    local output = run(("--target price --drop id --model linear --lr 0.05 --plot %s/loss.svg"):format(folder))
    assert.matches("319 rows to train on, 80 held out", output)
    assert.matches("for lack of a target: 1\n", output)
    assert.matches("Missing values in noise, taken as its mean: 1\n", output)
    support.assertClose(10, tonumber(output:match "Held%-out RMSE ([%d.]+)"), 0.25)
    assert.is_true(tonumber(output:match "mean gives RMSE ([%d.]+)") > 80)
    assert.matches("held out", support.readFile(folder .. "/loss.svg"))
  end)

  it("fits a classifier to the last column", function()
    local output = run "--drop id,price"
    assert.matches("Predicting size (2 classes) from area, town, noise", output, 1, true)
    assert.matches("read as labels, not as numbers: town (3 classes)\n", output, 1, true)
    assert.matches("The classes are large, small\n", output)
    assert.is_true(tonumber(output:match "Held%-out accuracy ([%d.]+)") >= 90)
  end)

  it("reads a pipe", function()
    local command = "cat %s | %s examples/fit_csv.lua --data /dev/stdin --steps 1 --drop id --labels town"
    assert.matches("Predicting size", (support.run(command:format(path, support.binary))))
  end)

  it("finds nothing to learn in noise", function()
    assert.is_true(tonumber(run("--target noise"):match "R squared (%S+)") < 0.1)
  end)

  it("leaves out a row of totals", function()
    local rows = "area,price\n" .. ("1,2.5\n3,7\n2,\n"):rep(10)
    local note = "Rows left out at the end, as totals: 1\n"
    assert.equal(note .. runOn(rows), runOn(rows .. ",95\n"))
    assert.matches("16 rows to train on, 5 held out", runOn(rows .. "4,94\n"))
  end)

  it("leaves out rows named Total and Average, whose names then are no classes", function()
    local rows = "shop,sales,size\n" .. ("a,1,big\nb,-3,small\n"):rep(6)
    local output = runOn(rows .. "Total,-12,\nAverage,-1,\n")
    assert.equal("Rows left out at the end, as totals: 2\n" .. runOn(rows), output)
    assert.equal(runOn(rows), runOn(rows .. "Source: a survey\n", "--footer 1"))
    assert.matches("10 rows to train on, 3 held out", runOn(rows .. "Total,2,big\n", "--footer 0"))
    assert.matches('line 14: .* totals, going by its name "Total"', runOn(rows .. "Total,-12,\n" .. rows:sub(17)))
    assert.matches('"oops" is not a number', runOn(rows .. "a,oops,big\n"))
  end)

  it("refuses prices and dates, unless they are named as labels", function()
    for _, cell in ipairs { "USD 12.50", "Jan 5 2024" } do
      local rows = "a,b,c\n" .. (cell .. ",1,2\n" .. cell:gsub("5", "7") .. ",3,5\n"):rep(6)
      assert.matches('line 2, column "a": "' .. cell .. '" is not a number', runOn(rows), 1, true)
      assert.matches("Held-out RMSE", runOn(rows, "--labels a"), 1, true)
    end
  end)

  it("shows the escape codes in names and cells as text", function()
    local rows = "a\27[H,b\u{9B}H\n" .. ("1,x\27]y\n,z\7\n"):rep(6)
    for _, flags in ipairs { "", "--target c", "--labels c" } do
      local output = runOn(rows, flags)
      assert.matches([[a\u{1B}[H]], output, 1, true)
      assert.is_nil(output:find "[\7\27]" or output:find "\u{9B}")
    end
  end)

  it("finds the target in either Unicode spelling", function()
    local rows = "Gro\u{308}sse,b\n" .. ("1,2\n3,5\n"):rep(6)
    for _, name in ipairs { "Gro\u{308}sse", "Gr\u{F6}sse" } do
      assert.matches("Predicting Gr\u{F6}sse", runOn(rows, "--target " .. name))
    end
  end)

  it("fails when the loss has diverged, and leaves an earlier picture", function()
    local picture = support.writeFile(folder .. "/earlier.svg", "earlier")
    local output = run("--target price --drop id --model linear --steps 2 --lr 50 --plot " .. picture)
    assert.matches("the loss has diverged from .* try a lower %-%-lr\n$", output)
    assert.equal("earlier", support.readFile(picture))
  end)

  it("scores and draws what it has fitted when it is told to stop", function()
    local signal = [[require("oa").optim.linearSchedule = function()
      return function(step)
        if step == 3 then io.popen("kill -TERM $PPID"):close() end
        return 0.01
      end
    end]]
    local command = "%s -e %s examples/fit_csv.lua --data %s --drop id --plot %s/stopped.svg"
    local output = support.run(command:format(support.binary, support.quote(signal), path, folder))
    assert.matches("Held%-out accuracy.*Stopped at step 3 of 1000", output)
    assert.matches("held out", support.readFile(folder .. "/stopped.svg"))
  end)

  it("advises flags, not options", function()
    assert.matches("pass --header yes or --header no, and --skip N", runOn "a,2019\n1,2\n", 1, true)
    assert.matches("in --labels A,B for class ids, or in --drop A,B", runOn "a,b\n1,$2\n", 1, true)
  end)

  it("takes \\t for a tab", function()
    assert.matches("Predicting b", runOn("a\tb\n" .. ("1\t2\n3\t5\n"):rep(6), [[--delimiter '\t']]))
  end)

  it("refuses a name that leaves the target or the labels in doubt", function()
    assert.matches('two columns are named "a"', runOn("a,a,b\n" .. ("x,1,2\ny,5,3\n"):rep(6)))
    assert.matches('two columns are named "b"', runOn("a,b,b\n" .. ("0,1,2\n1,5,3\n"):rep(6), "--target b"))
  end)

  it("refuses a target of one class, which any model would get right", function()
    assert.matches('every note is "ok"', runOn("a,note\n" .. ("1,ok\n2,\n"):rep(12)))
  end)

  it("names what is wrong with the file or the flags", function()
    assert.matches('no column "cost"; the columns are id, area', (run "--target cost"), 1, true)
    assert.equal("fit_csv.lua: --plot must end in .svg or .png, got loss.jpg\n", (run "--plot loss.jpg"))
    assert.matches('"id" has 400 labels', (run "--labels id"), 1, true)
    assert.matches('houses.csv, line 4, column "area"', (run "--decimal ."), 1, true)
  end)
end)
