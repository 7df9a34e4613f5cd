-- Exports each model of samples.lua, and saves what it gives at another batch size, for exports.py.
-- Usage: oa-lua spec/onnx/exports.lua FOLDER
local oa = require "oa"
local mapped = require("oa.onnx.export.trace").mapped

for name, make in pairs(require "spec.onnx.samples") do
  oa.setRngSeed(1)
  local model, inputsAt, options = make()
  local stem, arrays = arg[1] .. "/" .. name, {}
  oa.onnx.export(stem .. ".onnx", model, inputsAt(1), options)
  local inputs = inputsAt(7)
  if type(model) == "table" then model:eval() end
  for side, nested in pairs { input = inputs, output = { oa.noGrad(model, table.unpack(inputs)) } } do
    local count = 0
    mapped(nested, function(m)
      count = count + 1
      arrays[side .. count] = m
    end)
  end
  oa.save(stem .. ".safetensors", arrays)
end
