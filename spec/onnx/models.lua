-- Compares the models that models.py has written with what ONNX Runtime made of them: eager, captured and exported
-- again. Each must also train.
local oa = require "oa"
local support = require "spec.support"

local TOLERANCE = 1e-4 -- times an output's largest element, if that is above 1

local command = {
  summary = "Runs exported models through oa.onnx.load, beside ONNX Runtime's answers.",
  flags = {
    { name = "folder", placeholder = "PATH", default = "build/onnx/models", help = "where they are" },
    { name = "device", placeholder = "NAME", default = "cpu", help = "where they run" },
    { name = "only", placeholder = "PATTERN", help = "the models to run, which are then also printed" },
    { name = "brief", type = "boolean", help = "only the first call of each, and only eagerly" },
  },
}

local function listed(data, prefix, device)
  local list = {}
  while data[prefix .. #list + 1] do
    local m = data[prefix .. #list + 1]
    table.insert(list, (m:dtype() == "i64" and m:cast "i32" or m):to(device))
  end
  return list
end

local function largestError(fn, data, call, device)
  local outputs, worst = { fn(table.unpack(listed(data, call .. ".input", device))) }, 0
  for position, expected in ipairs(listed(data, call .. ".output", "cpu")) do
    local got = outputs[position]:to "cpu"
    assert(table.concat(got:shape(), " ") == table.concat(expected:shape(), " "), "a shape differs")
    local off = (got - expected):abs():max():scalar() / math.max(expected:abs():max():scalar(), 1)
    assert(off <= TOLERANCE, ("output %d is off by %g"):format(position, off))
    worst = math.max(worst, off)
  end
  return worst
end

local function assertTrains(model, inputs)
  local optimizer = oa.optim.Adam(model:parameters(), { lr = 1e-5 })
  local step = oa.capture(function(...)
    local loss = 0
    for _, output in ipairs { model(...) } do
      loss = loss + (output:requiresGrad() and (output * output):mean() or 0)
    end
    optimizer:zeroGrad()
    loss:backward()
    optimizer:step()
    return loss
  end)
  local first = step(table.unpack(inputs)):scalar()
  step(table.unpack(inputs))
  assert(step(table.unpack(inputs)):scalar() < first, "the loss does not fall")
  assert(step:recordings() <= 2, "the step was recorded anew")
end

local function check(stem, flags)
  local model, data = oa.onnx.load(stem .. ".onnx"), oa.load(stem .. ".safetensors")
  if flags.only then print(model) end
  local function infer(...) return oa.noGrad(model, ...) end
  local worst = largestError(infer, data, 1, flags.device)
  if flags.brief then return worst end
  local fresh = oa.capture(oa.onnx.load(stem .. ".onnx"))
  for _, call in ipairs { 2, 1, 2 } do
    worst = math.max(worst, oa.scope(largestError, fresh, data, call, flags.device))
  end
  assert(fresh:recordings() == 2, "the step was recorded anew")
  oa.onnx.export(stem .. ".again", model, listed(data, "1.input", flags.device))
  worst = math.max(worst, largestError(oa.onnx.load(stem .. ".again"), data, 2, flags.device))
  assertTrains(model, listed(data, "2.input", flags.device))
  return worst
end

oa.cli.run(command, function(flags)
  oa.setDevice(flags.device)
  local failed = 0
  for _, file in ipairs(support.listFolder(flags.folder)) do
    local name = file:match "^(.*)%.onnx$"
    if name and name:find(flags.only or "") then
      local ok, outcome = pcall(oa.scope, check, flags.folder .. "/" .. name, flags)
      print(("%-28s%s"):format(name, ok and ("%.1e"):format(outcome) or "FAILED: " .. outcome))
      failed = failed + (ok and 0 or 1)
    end
  end
  if failed > 0 then oa.cli.fail("%d models failed", failed) end
end)
