-- An optimizer knows its parameters by position alone. Beside the modules that hold them they have names, which keep
-- each one's state with it when a later program lists them in another order. Private to the library.

local tree = require "oa.nn.tree"
local options = require "oa.options"

local names = {}

---@param object any
---@return boolean
function names.isOptimizer(object)
  return type(object) == "table" and type(rawget(object, "method")) == "table" and type(object.groups) == "table"
    and object.groups[1] ~= nil and rawget(object, "loadStateDict") == nil and rawget(object, "stateDict") == nil
end

---@param entries table<string, any>
---@return table<oa.Matrix, string> nameOf the first name of each parameter, such as "model.head.weight"
---@return table<string, oa.Matrix> byName under all its names
local function findParameters(entries)
  local nameOf, byName = {}, {}
  for _, entry in ipairs(options.sortedKeys(entries)) do
    if tree.records[entries[entry]] then
      tree.walk(entries[entry], function(path, value)
        if tree.roles[value] == "parameter" then
          local name = entry .. "." .. path
          nameOf[value], byName[name] = nameOf[value] or name, value
        end
      end)
    end
  end
  return nameOf, byName
end

---Gives each saved group of an optimizer the field `names`, by position.
---@param entries table<string, any>
---@param states table<string, any>
function names.add(entries, states)
  local nameOf = findParameters(entries)
  for entry, object in pairs(entries) do
    for index, group in ipairs(states[entry] and names.isOptimizer(object) and object.groups or {}) do
      local known = {}
      for position, parameter in ipairs(group.params) do
        known[position] = nameOf[parameter]
      end
      states[entry].groups[index].names = next(known) and known or nil
    end
  end
end

---Moves `items[from]` to `places[from]`. Those without a place keep their order, in the places that are left.
---@param items table<integer, any>
---@param places table<integer, integer>
---@param count integer
---@return table<integer, any>
local function arrange(items, places, count)
  local arranged, taken, free = {}, {}, 0
  for _, place in pairs(places) do
    taken[place] = true
  end
  for from = 1, count do
    if not places[from] then
      repeat free = free + 1 until not taken[free]
    end
    arranged[places[from] or free] = items[from]
  end
  return arranged
end

---Where the optimizer has each of its parameters, unless none of them has a name.
---@param optimizer oa.optim.Optimizer
---@param nameOf table<oa.Matrix, string>
---@return table<oa.Matrix, {group: integer, position: integer}>?
local function locate(optimizer, nameOf)
  local places, isNamed = {}, false
  for index, group in ipairs(optimizer.groups) do
    for position, parameter in ipairs(group.params) do
      places[parameter], isNamed = { group = index, position = position }, isNamed or nameOf[parameter] ~= nil
    end
  end
  return isNamed and places or nil
end

---Puts the groups of a saved state, and the parameters in each, into the optimizer's order, and takes the names out.
---A group's settings go with its parameters. Counts that differ are left for `loadStateDict` to refuse.
---@param optimizer oa.optim.Optimizer
---@param saved any
---@param objects table<string, any> all that is being loaded
function names.match(optimizer, saved, objects)
  if type(saved) ~= "table" or type(saved.groups) ~= "table" then
    return
  end
  local nameOf, byName = findParameters(objects)
  local places, groupPlaces, claimed = #saved.groups == #optimizer.groups and locate(optimizer, nameOf), {}, {}
  for index, group in ipairs(saved.groups) do
    local positions = {}
    for position, name in pairs(places and group.names or {}) do
      local parameter = byName[name]
      local place = places and places[parameter]
      if parameter and not place then
        error(("the state is for %s, which the optimizer does not train"):format(name), 0)
      elseif place then
        if (groupPlaces[index] or place.group) ~= place.group or (claimed[place.group] or index) ~= index then
          error(("%s was saved in a group with other parameters"):format(name), 0)
        end
        groupPlaces[index], claimed[place.group], positions[position] = place.group, index, place.position
      end
    end
    if groupPlaces[index] and group.size == #optimizer.groups[groupPlaces[index]].params then
      group.state = arrange(group.state, positions, group.size)
    end
    group.names = nil
  end
  saved.groups = arrange(saved.groups, groupPlaces, #saved.groups)
end

return names
