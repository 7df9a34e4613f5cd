-- ONNX files: loading one as a module, and writing what a model computes.

local execute = require "oa.onnx.execute"
local files = require "oa.native.onnx"
local model = require "oa.onnx.model"
local native = require "oa.native"
local options = require "oa.options"
local parse = require "oa.onnx.parse"
local plan = require "oa.onnx.plan"
local sources = require "oa.sources"

---Loads ONNX files as modules, and exports models.
---@class oa.onnx
local onnx = {}

local loadSchema = options.declare("onnx.load", { outputs = options.array() })

---@param graph oa.onnx.Graph
---@param names string[]
---@param source string
local function chooseOutputs(graph, names, source)
  local ports = {}
  for _, node in ipairs(graph.nodes) do
    for _, name in ipairs(node.outputs) do
      if name then ports[name] = { name = name } end
    end
  end
  for _, port in ipairs(graph.outputs) do ports[port.name] = port end
  graph.outputs = {}
  for position, name in ipairs(names) do
    graph.outputs[position] = ports[name]
      or native.raise(("onnx.load: no node of %s makes %s"):format(source, options.show(name)))
  end
end

---@param file table
---@param source string
---@param outputs? string[]
---@return oa.onnx.Import
local function import(file, source, outputs)
  local graph, opset = parse(file, source)
  if outputs then chooseOutputs(graph, outputs, source) end
  local weights, run = {}, { device = "cpu" }
  execute.blaming("onnx.load", run, plan, graph, weights, run)
  return { source = source, file = file, opset = opset, graph = graph, weights = weights, isPart = outputs ~= nil }
end

---A module in eval mode, on the current device. It takes the graph's inputs in order, or one table of them by name, and
---returns its outputs in order. A file that needs what oa lacks is refused, with all of that in one message.
---@param source oa.data.Source a path, or `{bytes = contents}`
---@param given? {outputs?: string[]} the names of the values to return in place of the graph's outputs
---@return oa.nn.Module
function onnx.load(source, given)
  local outputs = options.check("onnx.load", given, loadSchema).outputs
  sources.check("onnx.load", source)
  local file = type(source) == "string" and files.load(source) or files.deserialize(source.bytes)
  local module = model.new(files.atOnce(import, file, sources.name(source), outputs))
  native.emptyCache()
  return module
end

---@class oa.onnx.ExportOptions
---@field inputNames? string[] "input" by default, or "input0", "input1" and so on
---@field outputNames? string[] likewise
---@field batchAxes? (integer|false)[] for each input, its axis of the batch, or false if it has none; 0 by default

local exportSchema = options.declare("onnx.export", {
  inputNames = options.array(), outputNames = options.array(), batchAxes = options.array(),
})

---Writes what `model(inputs...)` computes in eval mode, for any size of the batch.
---@param path string
---@param module oa.nn.Module|function
---@param inputs any[] an example of the arguments
---@param given? oa.onnx.ExportOptions
function onnx.export(path, module, inputs, given)
  require "oa.onnx.export"(path, module, inputs, options.check("onnx.export", given, exportSchema))
end

local guard = require("oa.nn.exact").guard
onnx.load, onnx.export = guard("onnx.load", onnx.load), guard("onnx.export", onnx.export)

return onnx
