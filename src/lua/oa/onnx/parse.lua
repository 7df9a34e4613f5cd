-- From the tables of a file to a graph whose nodes are in order. All that we lack is noted on the way, for one message.

local define = require "oa.onnx.define"
local raise = require("oa.native").raise
local sortedKeys = require("oa.options").sortedKeys
local translations = require "oa.onnx.ops"
local types = require "oa.onnx.types"
local values = require "oa.onnx.values"

local NEWEST_OPSET, MOST_NODES, MOST_OPERANDS = 29, 200000, 4096

---@class oa.onnx.Node
---@field type string
---@field label string for errors
---@field proto table
---@field translation oa.onnx.Translation
---@field attributes table
---@field operands (string|false)[] the names of the matrices that the translation takes
---@field settings table<string, {name: string, isNumber: boolean}> by their keys among the attributes
---@field untrained string[] those operands whose initializers are not trained
---@field outputs (string|false)[]
---@field reads string[] every value that it needs, those of its branches too
---@field isLacking? boolean whether one of its attributes has been refused
---@field otherwise? oa.onnx.Node[] for a recognised pattern: its nodes, which run if the translation declines
---@field parts? table<string, oa.onnx.Node> those of them that the pattern names
---@field ends? string[] the values that no later node needs
---@field memory? {inputs: any[], results: table} its last known results, and what they were made from

---@class oa.onnx.Port an input or an output
---@field name string
---@field dtype? string
---@field shape? (integer|string)[] with names for the sizes that vary

---@class oa.onnx.Graph
---@field proto table
---@field nodes oa.onnx.Node[]
---@field inputs oa.onnx.Port[]
---@field outputs oa.onnx.Port[]
---@field tensors table[] the initializers, as the file has them
---@field borrowed string[] the names that it takes from an enclosing graph
---@field constants table<string, oa.Matrix>
---@field weights oa.onnx.Weight[]

---@class oa.onnx.Reading
---@field source string
---@field opset integer
---@field lacks table<string, table<string, true>> by kind
---@field nodeCount integer

-- It has no function, as execute.lua runs the branch.
local BRANCH = define.required(define.GRAPH)
local IF = define.op("$condition", { then_branch = BRANCH, else_branch = BRANCH }, error,
  { outputs = MOST_OPERANDS, varies = true })

local LACKS = { "op types", "attributes", "dtypes" }

---@param reading oa.onnx.Reading
---@param condition any
---@param format string
---@param ... any
local function expectWhole(reading, condition, format, ...)
  if not condition then raise(("onnx.load: %s is damaged: %s"):format(reading.source, format:format(...))) end
end

---@param reading oa.onnx.Reading
---@param number? integer
---@return string?
local function dtypeOf(reading, number)
  if not types.dtypes[number] then reading.lacks.dtypes[types.nameOf(number)] = true end
  return types.dtypes[number]
end

---@param reading oa.onnx.Reading
---@param tensor table
---@return oa.Matrix?
local function elementsOf(reading, tensor)
  if dtypeOf(reading, tensor.data_type) then values.replace(tensor, values.shaped, tensor.raw_data, tensor.dims) end
  return tensor.raw_data
end

---@param reading oa.onnx.Reading
---@param info table
---@return oa.onnx.Port
local function portOf(reading, info)
  local port, declared = { name = info.name or "" }, info.type or {}
  local tensor = declared.tensor_type
  for _, kind in ipairs { "sequence", "map", "optional", "sparse_tensor" } do
    reading.lacks.dtypes[kind] = reading.lacks.dtypes[kind] or declared[kind .. "_type"] and true
  end
  port.dtype = tensor and (tensor.elem_type or 0) ~= 0 and dtypeOf(reading, tensor.elem_type) or nil
  port.shape = tensor and tensor.shape and {}
  for axis, dim in ipairs(port.shape and tensor.shape.dim or {}) do
    local size = dim.dim_value and values.bounded(dim.dim_value)
    port.shape[axis] = size and size >= 0 and size or dim.dim_param or "?"
  end
  return port
end

local parseGraph

---@param integers integer[]
---@return integer[]
local function allBounded(integers)
  local list = {}
  for position, integer in ipairs(integers) do list[position] = values.bounded(integer) end
  return list
end

---@param reading oa.onnx.Reading
---@param attribute table
---@return any value false for a kind that no op of ours takes
local function valueOf(reading, attribute)
  local EMPTY = { 0.0, 0, "", false, false, {}, {}, {} } -- by type, as a writer may leave out a value of 0
  if attribute.t then return elementsOf(reading, attribute.t) and values.know(attribute.t.raw_data) end
  if attribute.g then return parseGraph(reading, attribute.g) end
  return attribute.f or attribute.i and values.bounded(attribute.i) or attribute.s or attribute.floats
    or attribute.ints and allBounded(attribute.ints) or attribute.strings or EMPTY[attribute.type] or false
end

---@param reading oa.onnx.Reading
---@param node oa.onnx.Node
local function readAttributes(reading, node)
  local rules, attributes = node.translation.attributes, node.attributes
  for _, attribute in ipairs(node.proto.attribute or {}) do
    local name, value = attribute.name or "", valueOf(reading, attribute)
    local rule = rules[name] --[[@as oa.onnx.AttributeRule?]]
    expectWhole(reading, not rule or attributes[name] == nil, "%s has the attribute %s twice", node.label, name)
    if not rule then
      reading.lacks.attributes[("%s of %s"):format(name, node.type)] = true
    elseif value ~= nil and not rule.accepts(value) then
      local shown = (type(value) == "string" or type(value) == "number") and " = " .. value or " of that type"
      reading.lacks.attributes[("%s%s of %s"):format(name, shown, node.type)] = true
    elseif value ~= nil and (not rule.isDtype or dtypeOf(reading, value)) then
      if rule.convert then value = rule.convert(value) end
      attributes[name] = value
      node.reads = rule.isGraph and values.joined(node.reads, value.borrowed) or node.reads
    end
    node.isLacking = node.isLacking or attributes[name] == nil
  end
  for name, rule in pairs(rules) do
    expectWhole(reading, node.isLacking or attributes[name] ~= nil or not rule.required, "%s lacks its %s", node.label,
      name)
    if attributes[name] == nil then attributes[name] = rule.default end
  end
end

---@param reading oa.onnx.Reading
---@param node oa.onnx.Node
local function readInputs(reading, node)
  local given, translation = node.proto.input or {}, node.translation
  local most = translation.variadic and MOST_OPERANDS or #translation.inputs
  for position = most + 1, #given do
    if given[position] ~= "" then reading.lacks["op types"][("%s with %d inputs"):format(node.type, #given)] = true end
  end
  for position = 1, translation.variadic and math.max(#given, 1) or most do
    local input = translation.inputs[position] or { mark = "", name = "operand" }
    local name = given[position] ~= "" and given[position]
    local isSetting = input.mark == "#" or input.mark == "$"
    expectWhole(reading, name or input.optional or node.isLacking or isSetting and node.attributes[input.name],
      "%s lacks its %s", node.label, input.name)
    node.reads[#node.reads + 1] = name or nil
    if isSetting then
      node.settings[input.name] = name and { name = name, isNumber = input.mark == "$" } or nil
    else
      table.insert(node.operands, name or false)
      node.untrained[#node.untrained + 1] = input.mark == "!" and name or nil
    end
  end
end

---@param reading oa.onnx.Reading
---@param proto table
---@return oa.onnx.Node
local function parseNode(reading, proto)
  local kind, domain = proto.op_type or "?", proto.domain ~= "" and proto.domain ~= "ai.onnx" and proto.domain
  local outputs = {}
  for position, name in ipairs(proto.output or {}) do outputs[position] = name ~= "" and name end
  local node = {
    type = kind, label = ("the %s '%s'"):format(kind, proto.name ~= "" and proto.name or outputs[1] or ""),
    proto = proto,
    attributes = {}, operands = {}, settings = {}, untrained = {}, outputs = outputs, reads = {},
  }
  local translation = not domain and (kind == "If" and IF or translations[kind])
  local isTooOld = translation and reading.opset < (translation.since or 0)
  node.translation = isTooOld and translation.before or not isTooOld and translation or nil
  if not node.translation then
    local shown = domain and domain .. "." .. kind or isTooOld and kind .. " of opset " .. reading.opset or kind
    reading.lacks["op types"][shown] = true
    for _, attribute in ipairs(proto.attribute or {}) do valueOf(reading, attribute) end -- for what its graphs lack
    return node
  end
  readAttributes(reading, node)
  readInputs(reading, node)
  node.attributes.opset, node.attributes.outputs = reading.opset, outputs
  local refused = not node.isLacking and node.translation.refuses and node.translation.refuses(node.attributes, proto)
  for position = (node.translation.outputs or 1) + 1, #outputs do
    refused = refused or outputs[position] and ("with %d outputs"):format(#outputs)
  end
  if refused then reading.lacks["op types"][kind .. " " .. refused] = true end
  return node
end

---Puts each node after those that it reads from, and otherwise keeps the file's order. Notes what nothing here makes.
---@param reading oa.onnx.Reading
---@param graph oa.onnx.Graph
local function sortNodes(reading, graph)
  local makers, isBorrowed = {}, {}
  local function claim(name, maker)
    expectWhole(reading, not makers[name], "it has two values called '%s'", name)
    makers[name] = maker
  end
  for _, port in ipairs(values.joined(graph.tensors, graph.inputs)) do claim(port.name, true) end
  for _, node in ipairs(graph.nodes) do
    for _, name in ipairs(node.outputs) do
      if name then claim(name, node) end
    end
  end
  local function makerOf(name)
    if not (makers[name] or isBorrowed[name]) then
      graph.borrowed[#graph.borrowed + 1], isBorrowed[name] = name, true
    end
    return makers[name] ~= true and makers[name]
  end
  -- Depth first, on a stack of its own. `looked` counts the reads of a node that have been seen to.
  local sorted, looked, isPlaced = {}, {}, {}
  for _, first in ipairs(graph.nodes) do
    local stack = isPlaced[first] and {} or { first }
    while stack[1] do
      local node = stack[#stack]
      looked[node] = (looked[node] or 0) + 1
      local name = node.reads[looked[node]]
      local maker = name and makerOf(name)
      if not name then
        sorted[#sorted + 1], isPlaced[node], stack[#stack] = node, true, nil
      elseif maker and not isPlaced[maker] then
        expectWhole(reading, not looked[maker], "its graph has a cycle through %s", maker.label)
        table.insert(stack, maker)
      end
    end
  end
  for _, port in ipairs(graph.outputs) do makerOf(port.name) end
  graph.nodes = sorted
end

---@param reading oa.onnx.Reading
---@param proto table
---@return oa.onnx.Graph
function parseGraph(reading, proto)
  local graph, isTensor = { proto = proto, nodes = {}, inputs = {}, outputs = {}, borrowed = {} }, {}
  graph.tensors = proto.initializer or {}
  proto.value_info = nil -- Those shapes are hints, which an export might outdate.
  reading.nodeCount = reading.nodeCount + #(proto.node or {})
  if reading.nodeCount > MOST_NODES then
    raise(("onnx.load: %s has more nodes than the limit, %d"):format(reading.source, MOST_NODES))
  end
  expectWhole(reading, proto.output and #proto.output <= MOST_OPERANDS, "a graph has %d outputs", #(proto.output or {}))
  for _, tensor in ipairs(graph.tensors) do isTensor[tensor.name] = elementsOf(reading, tensor) or true end
  for _, sparse in ipairs(proto.sparse_initializer or {}) do
    reading.lacks.dtypes.sparse_tensor, isTensor[(sparse.values or {}).name or ""] = true, true
  end
  for _, info in ipairs(proto.input or {}) do -- Older files list their weights here too.
    graph.inputs[#graph.inputs + 1] = not isTensor[info.name] and portOf(reading, info) or nil
  end
  for position, info in ipairs(proto.output) do graph.outputs[position] = portOf(reading, info) end
  for position, node in ipairs(proto.node or {}) do graph.nodes[position] = parseNode(reading, node) end
  sortNodes(reading, graph)
  return graph
end

---@param reading oa.onnx.Reading
local function refuseWhatLacks(reading)
  local parts = {}
  for _, kind in ipairs(LACKS) do
    local names = sortedKeys(reading.lacks[kind])
    parts[#parts + 1] = names[1] and ("the %s %s"):format(kind, table.concat(names, ", "))
  end
  if parts[1] then
    raise(("onnx.load: %s needs what oa lacks: %s"):format(reading.source, table.concat(parts, "; ")))
  end
end

---@param model table a ModelProto
---@param source string what errors call it
---@return oa.onnx.Graph
---@return integer opset
return function(model, source)
  local reading = { source = source, lacks = {}, nodeCount = 0, opset = 0 }
  for _, kind in ipairs(LACKS) do reading.lacks[kind] = {} end
  if not (model.graph and model.opset_import) then raise(("onnx.load: %s is not an ONNX model"):format(source)) end
  for _, import in ipairs(model.opset_import) do
    if (import.domain or "") == "" or import.domain == "ai.onnx" then
      reading.opset = values.bounded(import.version or 0)
    end
  end
  if reading.opset > NEWEST_OPSET then
    raise(("onnx.load: %s has the opset %d, and the newest that oa knows is %d"):format(source, reading.opset,
      NEWEST_OPSET))
  end
  model.functions, model.training_info = nil, nil -- A node that calls a function is refused.
  local graph = parseGraph(reading, model.graph)
  refuseWhatLacks(reading)
  expectWhole(reading, reading.opset > 0 or not graph.nodes[1], "it names no opset")
  expectWhole(reading, not graph.borrowed[1], "nothing makes the value '%s'", graph.borrowed[1])
  return graph, reading.opset
end
