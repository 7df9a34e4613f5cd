-- Finds the patterns of patterns.lua in a graph. The last node of each becomes one that does the whole. The others stay
-- for whoever else reads them.

local patterns = require "oa.onnx.patterns"
local values = require "oa.onnx.values"

local COMMUTES = { Add = true, Mul = true }
local TOLERANCE = 1e-6 -- of a number, which a file has rounded to f32

---@class oa.onnx.Facts of a graph's values, by their names
---@field makers table<string, oa.onnx.Node>
---@field constants table<string, oa.Matrix|false> false hides a constant of the graph around
---@field isKnown table<string, boolean> whether it will be known when the graph runs

---What a match has found so far: values and nodes by their names in the pattern, and `path`, a linked list of its
---nodes. Each step makes a new one, so that going back needs no undoing.
---@param found table
---@param key string
---@param value any
---@return table
local function with(found, key, value) return setmetatable({ [key] = value }, { __index = found }) end

---Returns what `rest` does for the first way in which the pattern matches and `rest` gives anything.
---@param facts oa.onnx.Facts
---@param pattern table|string|number
---@param name string|false|nil
---@param found table
---@param rest fun(found: table): table?
---@return table?
local function match(facts, pattern, name, found, rest)
  if not name then return nil end
  if type(pattern) == "number" then
    local constant = facts.constants[name]
    local number = constant and #constant:shape() == 1 and values.numberIn(constant)
    return number and math.abs(number - pattern) <= TOLERANCE * math.abs(pattern) and rest(found) or nil
  elseif type(pattern) == "string" then
    local mark, variable = pattern:match "^(#?)(.*)"
    local suits = (found[variable] or name) == name and (mark == "" or facts.isKnown[name])
    return suits and rest(with(found, variable, name)) or nil
  end
  for _, choice in ipairs(pattern.choices or {}) do
    local result = match(facts, choice, name, found, rest)
    if result then return result end
  end
  local node = facts.makers[name]
  if not node or node.type ~= pattern[1] or pattern.as and (found[pattern.as] or node) ~= node then return nil end
  found = with(pattern.as and with(found, pattern.as, node) or found, "path", { node = node, before = found.path })
  local function matchFrom(position, operands, soFar)
    if position == #pattern then return rest(soFar) end
    return match(facts, pattern[position + 1], operands[position], soFar, function(more)
      return matchFrom(position + 1, operands, more)
    end)
  end
  return matchFrom(1, node.operands, found)
    or COMMUTES[node.type] and matchFrom(1, { node.operands[2], node.operands[1] }, found) or nil
end

---The node that stands for a match.
---@param last oa.onnx.Node
---@param known table a row of patterns.lua
---@param found table
---@param places table<oa.onnx.Node, integer>
---@return oa.onnx.Node
local function nodeFor(last, known, found, places)
  local node = {
    type = known.type, label = last.label, translation = known.translation,
    attributes = { opset = last.attributes.opset },
    operands = {}, settings = {}, outputs = last.outputs, reads = {}, otherwise = {}, parts = {},
  }
  for _, input in ipairs(known.translation.inputs) do
    local name = found[input.name]
    node.reads[#node.reads + 1] = name
    if input.mark == "#" then
      node.settings[input.name] = name and { name = name }
    else
      table.insert(node.operands, name or false)
    end
  end
  local isInside, link = {}, found.path
  while link do
    node.otherwise[#node.otherwise + 1] = not isInside[link.node.outputs[1]] and link.node or nil
    isInside[link.node.outputs[1]], link = true, link.before
  end
  table.sort(node.otherwise, function(a, b) return places[a] < places[b] end)
  for _, part in ipairs(node.otherwise) do
    for _, name in ipairs(part.reads) do node.reads[#node.reads + 1] = not isInside[name] and name or nil end
  end
  while getmetatable(found) do
    local key, value = next(found)
    if key and key ~= "path" and type(value) == "table" then node.parts[key] = value end
    found = getmetatable(found).__index
  end
  return node
end

---@param nodes oa.onnx.Node[] in order
---@param facts oa.onnx.Facts
return function(nodes, facts)
  local places = {}
  for place, node in ipairs(nodes) do places[node] = place end
  for place, node in ipairs(nodes) do
    for _, known in ipairs(not facts.isKnown[node.outputs[1]] and patterns or {}) do
      local found = match(facts, known.pattern, node.outputs[1], {}, function(all) return all end)
      if found then
        nodes[place] = nodeFor(node, known, found, places)
        break
      end
    end
  end
end
