local oa = require "oa"
local conformance = require "spec.conformance"

local function describeOp(op, device)
  for _, mode in ipairs(conformance.modes) do
    if #conformance.select(op, mode, device) > 0 then
      it(("%s (%s)"):format(op.name, mode.name), function()
        local passed, failures = conformance.run(op, mode, device)
        if #failures > 0 then error(table.concat(failures, "\n"), 0) end
        assert.is_true(passed > 0, "every case was skipped")
      end)
    end
  end
end

for _, file in ipairs(conformance.files()) do
  local ops = conformance.load(file)
  for _, device in ipairs(oa.devices()) do
    describe(("conformance of %s on %s:"):format(file, device.name), function()
      for _, op in ipairs(ops) do describeOp(op, device.name) end
    end)
  end
end
