-- On the CPU; spec/gpu/ runs the same cases on the other devices.
local conformance = require "spec.conformance"

local function describeOp(op)
  for _, mode in ipairs(conformance.modes) do
    if #conformance.select(op, mode, "cpu") > 0 then
      it(("%s (%s)"):format(op.name, mode.name), function()
        local passed, failures = conformance.run(op, mode, "cpu")
        if #failures > 0 then error(table.concat(failures, "\n"), 0) end
        assert.is_true(passed > 0, "every case was skipped")
      end)
    end
  end
end

for _, file in ipairs(conformance.files()) do
  describe(("conformance of %s:"):format(file), function()
    for _, op in ipairs(conformance.load(file)) do describeOp(op) end
  end)
end
