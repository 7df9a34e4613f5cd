-- Turns a trace into ONNX's nodes. It works back from the outputs, so only the calls that they need are translated.

local oa = require "oa"
local raise = require("oa.native").raise
local trace = require "oa.onnx.export.trace"
local types = require "oa.onnx.types"

---A constant of the graph.
---@class oa.onnx.Tensor
---@field name string
---@field matrix? oa.Matrix
---@field isScalar? boolean
---@field sizes? integer[] in place of a matrix: a list of int64 that may depend on the batch size
---@field isShape? boolean whether such a list is for a Reshape
---@field isWeight? boolean

---@class oa.onnx.Builder
---@field nodes {op: string, inputs: string[], outputs: string[], attributes: table<string, any>}[]
---@field tensors oa.onnx.Tensor[]
---@field names table<oa.onnx.Value, string>
---@field isTaken table<string, true>
---@field rules table<string, oa.onnx.Rule>
---@field count integer
local Builder = {}
Builder.__index = Builder

---Gets the arguments of a call and its result, and returns names in the form of that result.
---@alias oa.onnx.Rule fun(b: oa.onnx.Builder, c: table<string, any>, result: any): any

---@param rules table<string, oa.onnx.Rule>
---@param reserved string[] the names of the inputs and the outputs
---@return oa.onnx.Builder
function Builder.new(rules, reserved)
  local b = setmetatable({ nodes = {}, tensors = {}, names = {}, isTaken = {}, rules = rules, count = 0 }, Builder)
  for _, name in ipairs(reserved) do b.isTaken[name] = true end
  return b
end

---@param wanted? string
---@return string
function Builder:newName(wanted)
  local name = wanted
  while not name or self.isTaken[name] do
    self.count = self.count + 1
    name = ("%s_%d"):format(wanted or "val", self.count)
  end
  self.isTaken[name] = true
  return name
end

---@param condition any
---@param what string
function Builder:expect(condition, what)
  if not condition then raise(("onnx.export: the model uses %s, which cannot be exported"):format(what)) end
end

---An attribute that is a float, whatever its value.
---@param number number
---@return table
function Builder.float(number) return { f = number } end

---@param op string
---@param inputs (string|oa.onnx.Value|false)[] false for one that is left out
---@param attributes? table<string, any>
---@param outputCount? integer
---@return string ... the outputs
function Builder:node(op, inputs, attributes, outputCount)
  local node = { op = op, inputs = {}, outputs = {}, attributes = attributes or {} }
  for position, input in ipairs(inputs) do node.inputs[position] = input and self:name(input) or "" end
  while node.inputs[#node.inputs] == "" do node.inputs[#node.inputs] = nil end
  for position = 1, outputCount or 1 do node.outputs[position] = self:newName() end
  table.insert(self.nodes, node)
  return table.unpack(node.outputs)
end

---@param tensor table
---@param wanted? string
---@return string
function Builder:tensor(tensor, wanted)
  tensor.name = self:newName(wanted)
  table.insert(self.tensors, tensor)
  return tensor.name
end

---@param sizes integer[]
---@return string
function Builder:integers(sizes) return self:tensor { sizes = sizes } end

---@param number number|boolean
---@param dtype string
---@return string
function Builder:scalar(number, dtype)
  local element = number == true and 1 or number or 0
  return self:tensor { matrix = oa.full({ 1 }, element, dtype), isScalar = true }
end

---The name of a value, which this translates if it has not been yet.
---@param value string|oa.onnx.Value
---@return string
function Builder:name(value)
  if type(value) == "string" then return value end
  local call = value.call
  local rule = call and self.rules[call.op]
  if not self.names[value] and call and (rule or value.varies) then
    self:expect(rule, "the op " .. call.op)
    local names = assert(rule)(self, call.arguments, call.result)
    for key, result in pairs(trace.isValue(call.result) and { call.result } or call.result) do
      self.names[result] = type(names) == "string" and names or type(names) == "table" and names[key] or nil
    end
    self:expect(self.names[value], "that result of " .. call.op)
  end
  self.names[value] = self.names[value]
    or self:tensor({ matrix = value.matrix, isWeight = value.path ~= nil }, value.path)
  return self.names[value]
end

---An operand in a dtype, as our ops promote.
---@param operand oa.onnx.Value|number|boolean|string a name must have that dtype already
---@param dtype string
---@return string
function Builder:as(operand, dtype)
  if type(operand) == "string" then return operand end
  if not trace.isValue(operand) then return self:scalar(operand --[[@as number]], dtype) end
  ---@cast operand oa.onnx.Value
  return operand.matrix:dtype() == dtype and self:name(operand) or self:cast(operand, dtype)
end

---@param input string|oa.onnx.Value
---@param dtype string
---@return string
function Builder:cast(input, dtype) return (self:node("Cast", { input }, { to = types.numbers[dtype] })) end

---@param input string|oa.onnx.Value
---@param shape integer[]
---@return string
function Builder:reshape(input, shape)
  return (self:node("Reshape", { input, self:tensor { sizes = shape, isShape = true } }))
end

---@param input string|oa.onnx.Value
---@param order integer[]
---@return string
function Builder:permute(input, order) return (self:node("Transpose", { input }, { perm = order })) end

---@param input string|oa.onnx.Value
---@param axis integer
---@param start integer
---@param stop integer
---@param step? integer
---@return string
function Builder:slice(input, axis, start, stop, step)
  local bounds = {
    self:integers { start }, self:integers { stop }, self:integers { axis }, self:integers { step or 1 },
  }
  return (self:node("Slice", { input, table.unpack(bounds) }))
end

---Beyond the end of any axis.
Builder.FAR = math.floor(2 ^ 31 - 1)

---@param input string|oa.onnx.Value
---@param axis integer
---@return string
function Builder:flip(input, axis) return self:slice(input, axis, -1, -Builder.FAR, -1) end

return Builder
