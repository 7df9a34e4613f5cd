-- Runs the Lua examples of the README and the manual. docs/internals/testing.md says how they are marked.
local oa = require "oa"
local support = require "spec.support"

local PRELUDE = 'local oa = require "oa" local nn, optim = oa.nn, oa.optim '
local KINDS = { ["```lua"] = "run", ["<!-- setup"] = "run", ["```lua fragment"] = "fragment" }

---A page's runnable blocks as one script, each line at its place on the page, and its fragments.
local function examplesOf(page)
  local script, fragments, kind = {}, {}, nil
  for line in io.lines(page) do
    local mark, code = line:match("^%s*(.-)%s*$"), ""
    if not kind then
      kind = KINDS[mark]
      assert(kind or not mark:match("^```lua"), ("%s: unknown kind of block: %s"):format(page, mark))
      fragments[#fragments + 1] = kind == "fragment" and "" or nil
    elseif mark == "```" or mark == "-->" then
      kind = nil
    elseif kind == "run" then
      code = line
    else
      fragments[#fragments] = fragments[#fragments] .. line .. "\n"
    end
    script[#script + 1] = code
  end
  return table.concat(script, "\n"), fragments
end

local function checkFragment(page, fragment)
  assert(load(fragment, "=" .. page))
  local code = fragment:gsub("%-%-[^\n]*", ""):gsub('"[^"\n]*"', '""')
  for owner, name in code:gmatch("%f[%w_.](%l+)%.([%a_][%w_]*)") do
    local holder = ({ oa = oa, nn = oa.nn, optim = oa.optim })[owner]
    assert(not holder or holder[name] ~= nil, ("%s: there is no %s.%s"):format(page, owner, name))
  end
end

---Runs a script in an empty folder, and returns what it prints.
local function run(script)
  local folder = support.temporaryFolder()
  support.writeFile(folder .. "/page.lua", PRELUDE .. script)
  local output, ok = support.run(("cd %s && %s page.lua"):format(support.quote(folder), support.binary))
  assert(ok, output)
  return output
end

describe("the examples of", function()
  for page in support.run("find README.md docs -name '*.md' | sort"):gmatch("[^\n]+") do
    local script, fragments = examplesOf(page)
    if script:match("%S") or #fragments > 0 then
      it(page .. " run", function()
        for _, fragment in ipairs(fragments) do checkFragment(page, fragment) end
        run(script)
      end)
    end
  end
end)
