-- Helpers for the specs of matrices.
local oa = require "oa"
local native = require "oa.native"

local support = setmetatable({}, { __index = require "spec.support" })

---A matrix that collects a gradient.
function support.leaf(values, dtype)
  return oa.matrix(values, dtype):requiresGrad(true)
end

---The number of matrices and graph nodes that are still reachable.
function support.reachableObjects()
  for _ = 1, 3 do collectgarbage() end -- a finalizer may let go of more
  return native.liveObjects()
end

---Describes `body(device)` once per device, which is the current one while its tests run.
function support.onEveryDevice(title, body)
  local busted = require "busted"
  for _, device in ipairs(oa.devices()) do
    busted.describe(("%s on %s"):format(title, device.name), function()
      busted.before_each(function() oa.setDevice(device.name) end)
      busted.after_each(function() oa.setDevice("cpu") end)
      body(device.name)
    end)
  end
end

return support
