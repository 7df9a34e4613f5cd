-- Every link of the README and the manual leads to a file of the project, and to a heading there if it names one.
-- Every page of the manual is listed in its index.
local support = require "spec.support"

local function proseOf(page) return (("\n" .. support.readFile(page)):gsub("\n```.-\n```", "")) end

local function hasHeading(page, anchor)
  for heading in proseOf(page):gmatch "\n#+ ([^\n]+)" do
    if heading:lower():gsub("[^%w_ -]", ""):gsub(" ", "-") == anchor then return true end
  end
  return false
end

local function resolves(page, link)
  local path, anchor = link:match "^([^#]*)#?(.*)$"
  local target = path == "" and page or page:match "^(.-)[^/]*$" .. path
  local file <close> = io.open(target)
  return file and (anchor == "" or hasHeading(target, anchor))
end

---Adds the pages that an index links to. A README.md in a folder below it is an index too.
local function addListed(index, listed)
  listed[index] = true
  for link in proseOf(index):gmatch "%]%(([%w_/-]+%.md)[#)]" do
    local page = index:match "^(.-)[^/]*$" .. link
    if page:find "/README%.md$" and not listed[page] then addListed(page, listed) end
    listed[page] = true
  end
  return listed
end

describe("the manual's index", function()
  it("lists every page", function()
    local listed, count, missing = addListed("docs/README.md", {}), 0, {}
    for page in support.run("find docs -name '*.md' | sort"):gmatch "[^\n]+" do
      count = count + 1
      if not listed[page] then missing[#missing + 1] = page end
    end
    assert.same({}, missing)
    assert.is_true(count > 1)
  end)
end)

describe("the manual's links", function()
  it("all lead somewhere", function()
    local count, broken = 0, {}
    for page in support.run("find *.md docs -name '*.md' | sort"):gmatch "[^\n]+" do
      for link in proseOf(page):gmatch "%]%(([^%s:)]+)%)" do
        count = count + 1
        if not resolves(page, link) then broken[#broken + 1] = page .. ": " .. link end
      end
    end
    assert.same({}, broken)
    assert.is_true(count > 0)
  end)
end)
