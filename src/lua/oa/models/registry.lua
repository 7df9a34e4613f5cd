-- The model families that have registered themselves. Private to the library.
--
-- The files of models/ are built in as `oa.models.families.NAME`. None runs until a search needs it.

local native = require "oa.native"
local options = require "oa.options"

local registry = {}

local PREFIX = "oa.models.families."

---@class oa.models.Family
---@field architecture string
---@field class any
---@field file? string for a built-in family, the name of its file
---@field className? string and its name in `oa.models`
---@field published? oa.models.Published

---In the order in which a search meets them: a script's own families, the latest first, and then the built-in ones.
---@type oa.models.Family[]
local families = {}

---The names of the files of models/.
local files = {}

---For each of them, whether it has yet to run.
local isWaiting = {}

for _, module in ipairs(native.builtInModules()) do
  if module:sub(1, #PREFIX) == PREFIX then
    local file = module:sub(#PREFIX + 1)
    files[#files + 1], isWaiting[file] = file, true
  end
end

---The file that is running. It may start another, by asking for the class that it extends.
---@type string?
local running

---@param file? string
local function run(file)
  if not (file and isWaiting[file]) then
    return
  end
  local outer = running
  isWaiting[file], running = false, file
  local ok, problem = pcall(require, PREFIX .. file)
  isWaiting[file], running = not ok, outer
  if not ok then
    error(problem, 0)
  end
end

---Every family.
---@return oa.models.Family[]
function registry.all()
  for _, file in ipairs(files) do
    run(file)
  end
  return families
end

---The first family whose `nameOf(family)` is `name`. It runs only as many files as it must, and begins with the one
---that is called so.
---@param name string
---@param nameOf fun(family: oa.models.Family): string?
---@return oa.models.Family?
function registry.find(name, nameOf)
  run(name:lower())
  for position = 1, #files + 1 do
    for _, family in ipairs(families) do
      if nameOf(family) == name then
        return family
      end
    end
    run(files[position])
  end
end

---The sorted names for which `find` has an answer.
---@param nameOf fun(family: oa.models.Family): string?
---@return string[]
function registry.names(nameOf)
  local names = {}
  for _, family in ipairs(registry.all()) do
    local name = nameOf(family)
    if name then
      names[name] = true
    end
  end
  return options.sortedKeys(names)
end

---A script may register a name again, as it does when a file is run twice. It may not take a built-in name, or its
---checkpoints would load as the built-in model wherever the script's file is missing.
---@param family oa.models.Family
function registry.add(family)
  for index, other in ipairs(running and families or registry.all()) do
    if other.architecture == family.architecture then
      if other.file ~= running then
        local message = 'models.register: "%s" is a built-in architecture; give yours another name, such as "my-%s"'
        native.raise(message:format(other.architecture, other.architecture))
      end
      table.remove(families, index)
      break
    end
  end
  family.file, family.className = running, running and getmetatable(family.class).__name:match "^(.*) class$"
  table.insert(families, running and #families + 1 or 1, family)
end

return registry
