-- A CSV file as a model's inputs and targets, split into rows to train on and rows that are held out.

local oa = require "oa"
local cli, data = oa.cli, oa.data

local MOST_CLASSES, LEAST_ROWS, MOST_FOOTER_ROWS = 256, 10, 4
local LARGEST_VALUE = 1e145 -- The squares of larger ones may not add up in "f64".
local NAN = 0 / 0

---@class csv.Dataset
---@field training oa.Matrix[] inputs `[rows, features]`, and class ids `[rows]` or standardized values `[rows, 1]`
---@field heldOut oa.Matrix[] the same
---@field target string
---@field inputs string[]
---@field labelInputs string[] those that hold labels
---@field classes? string[] the target's, if it holds labels
---@field scale? number else, the size of one standardized unit of it

---@param list? string names with commas between them
---@param names string[] where they are added
---@return string[]
local function addNames(list, names)
  for name in (list or ""):gmatch "[^,]+" do
    names[#names + 1] = name:match "^%s*(.-)%s*$"
  end
  return names
end

---Fails with a reader's error, under the file's name. `cli.run` spells the options that it advises as flags.
---@param flags table<string, any>
---@param problem any
local function failToRead(flags, problem)
  cli.fail("%s", tostring(problem):gsub("^.-data%.%a+: ", "", 1):gsub("^the string", { ["the string"] = flags.data }))
end

---@param flags table<string, any>
---@return oa.Matrix values
---@return string[] names
---@return table<string, string[]> classes
local function readTable(flags)
  -- Kept in memory, since the table may be read twice and the file may be a pipe.
  local isText, text = pcall(data.text, flags.data, { encoding = flags.encoding })
  if not isText then
    failToRead(flags, text)
  end
  local footer = flags.footer
  ---@return oa.Matrix, string[], table<string, string[]>
  local function read(labels, drop)
    local function attempt(rowsLeftOut)
      return pcall(data.csv, { bytes = text }, {
        labels = labels, drop = drop, missing = NAN, dtype = "f64",
        header = flags.header and flags.header == "yes",
        delimiter = flags.delimiter == "\\t" and "\t" or flags.delimiter,
        skip = flags.skip, footer = rowsLeftOut, decimal = flags.decimal,
      })
    end
    local ok, values, names, classes = attempt(footer)
    -- A footer of 0 only turns off the search for totals. If that makes a difference, the search has found some.
    local hasTotals = not ok and not footer and select(2, attempt(0)) ~= values
    for count = 1, hasTotals and MOST_FOOTER_ROWS or 0 do
      if attempt(count) then
        print(("Rows left out at the end, as totals: %d"):format(count))
        footer = count
        return read(labels, drop)
      end
    end
    if not ok then
      failToRead(flags, values)
    end
    return values, names, classes
  end
  local values, names, classes = read(true, addNames(flags.labels, addNames(flags.drop, {})))
  if not flags.labels then
    return values, names, classes
  end
  local labels = addNames(flags.labels, {})
  for name in pairs(classes) do
    labels[#labels + 1] = name
  end
  return read(labels, addNames(flags.drop, {}))
end

---@param names string[]
---@param wanted? string
---@return integer position from 0
local function findTarget(names, wanted)
  -- Read as a header, the name gets the Unicode spelling that the others have.
  local header = '"' .. (wanted or ""):gsub('"', '""') .. '"\n0'
  local isName, _, spelled = pcall(data.csv, { bytes = header }, { header = true })
  for index, name in ipairs(names) do
    if isName and name == spelled[1] then
      return index - 1
    end
  end
  if wanted then
    cli.fail("there is no column %q; the columns are %s", wanted, table.concat(names, ", "))
  end
  return #names - 1
end

---A name that two columns share would not say which is the target, or which holds labels.
---@param names string[]
---@param classes table<string, string[]>
---@param target string
local function refuseAmbiguousNames(names, classes, target)
  local seen = {}
  for _, name in ipairs(names) do
    if seen[name] and (classes[name] or name == target) then
      cli.fail("two columns are named %q; rename one", name)
    end
    seen[name] = true
  end
end

---The rows that have a target, in a random order.
---@param values oa.Matrix
---@param target integer
---@return oa.Matrix
local function shuffleUsableRows(values, target)
  local rows = {}
  for row, value in ipairs(values:subscript({ {}, target }):toTable()) do
    if value == value then
      rows[#rows + 1] = row - 1
    end
  end
  if #rows < LEAST_ROWS then
    cli.fail("only %d rows have a target; at least %d are needed", #rows, LEAST_ROWS)
  elseif #rows < #values then
    print(("Rows left out for lack of a target: %d"):format(#values - #rows))
  end
  return (data.batches({ values:gather(oa.matrix(rows, "i32")) }, #rows, { shuffle = true })()) --[[@as oa.Matrix]]
end

---Mean 0 and deviation 1 by the training rows alone. A missing value becomes that mean.
---@param column oa.Matrix `[rows]`
---@param trainingRows integer the first ones
---@return oa.Matrix standardized `[rows, 1]`
---@return number deviation
local function standardize(column, trainingRows)
  local known = column:eq(column):cast "f64"
  local function trainingMean(values)
    local count = math.max(1, known:subscript({ { 0, trainingRows } }):sum():scalar())
    return values:subscript({ { 0, trainingRows } }):sum():scalar() / count
  end
  local centred = oa.where(known, column - trainingMean(oa.where(known, column, 0)), 0)
  local deviation = math.sqrt(trainingMean(centred * centred))
  deviation = deviation > 0 and deviation or 1
  return (centred / deviation):cast("f32"):reshape { -1, 1 }, deviation
end

---One feature per class. A missing label has none of them.
---@param column oa.Matrix `[rows]`
---@param classCount integer
---@return oa.Matrix `[rows, classCount]`
local function oneHot(column, classCount)
  return column:reshape({ -1, 1 }):eq(oa.arange(classCount):cast "f64"):cast "f32"
end

---@param name string
---@param column oa.Matrix
---@param classes? string[]
local function checkColumn(name, column, classes)
  local missing = math.floor(column:ne(column):cast("f64"):sum():scalar())
  if classes and #classes > MOST_CLASSES then
    cli.fail("%q has %d labels, and the limit is %d; leave it out with --drop", name, #classes, MOST_CLASSES)
  elseif column:abs():gt(LARGEST_VALUE):reduceMax():scalar() > 0 then
    cli.fail('"%s" holds an infinity, or a number above %g; leave it out with --drop', name, LARGEST_VALUE)
  elseif missing > 0 then
    local taken = classes and "no label" or "its mean"
    print(("Missing values in %s, taken as %s: %d"):format(cli.printable(name), taken, missing))
  end
end

---@param flags table<string, any>
---@return csv.Dataset
return function(flags)
  local values, names, classes = readTable(flags)
  if #names < 2 then
    cli.fail("%s needs a column to predict and another to predict it from", flags.data)
  end
  local target = findTarget(names, flags.target)
  refuseAmbiguousNames(names, classes, names[target + 1])
  values = shuffleUsableRows(values, target)
  local trainingRows = math.max(1, #values - math.ceil(flags.holdOut * #values))

  local set, features, targets = { target = names[target + 1], inputs = {}, labelInputs = {} }, {}, nil
  for index, name in ipairs(names) do
    local column, labels = values:subscript { {}, index - 1 }, classes[name]
    checkColumn(name, column, labels)
    if index - 1 ~= target then
      table.insert(set.inputs, name)
      set.labelInputs[#set.labelInputs + 1] = labels and ("%s (%d classes)"):format(name, #labels)
      table.insert(features, labels and oneHot(column, #labels) or (standardize(column, trainingRows)))
    elseif labels and #labels == 1 then
      cli.fail("every %s is %q, which leaves nothing to predict; name another column with --target", name, labels[1])
    elseif labels then
      targets, set.classes = column:cast "i32", labels
    else
      targets, set.scale = standardize(column, trainingRows)
    end
  end
  local inputs = oa.concat(features, 1)
  local function rows(first, last)
    return { inputs:subscript { { first, last } }, oa.subscript(targets, { { first, last } }) }
  end
  set.training, set.heldOut = rows(0, trainingRows), rows(trainingRows, #values)
  return set
end
