-- Runs code on Vulkan in a process of its own, as the switches of OA_VULKAN_TEST are read when a device opens.
local oa = require "oa"
local support = require "spec.support"

local vulkan = {}

---Like `describe`, but pending in a build or on a machine without a Vulkan device.
function vulkan.describe(busted, name, body)
  if #oa.devices() > 1 then busted.describe(name, body) else busted.pending(name .. " (no Vulkan device)") end
end

---The output of the binary under the validation layer, which prints its messages among the rest.
function vulkan.run(switches, arguments)
  local environment = "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation"
    .. " VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
    .. " VK_LAYER_MESSAGE_ID_FILTER=VALIDATION-SETTINGS" -- newer layers advise another spelling of the line above
  return (support.run(("%s OA_VULKAN_TEST=%s %s %s"):format(environment, switches, support.binary, arguments)))
end

---The output of Lua code that starts with `oa` defined and Vulkan as the default device.
function vulkan.runLua(switches, code)
  return vulkan.run(switches, "-e " .. support.quote('local oa = require "oa"; oa.setDevice "vulkan"; ' .. code))
end

return vulkan
