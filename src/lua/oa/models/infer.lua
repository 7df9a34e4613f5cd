-- Running a model in evaluation mode for a moment. Private to the library.

local oa = require "oa"
local tree = require "oa.nn.tree"

---Returns a function that calls `fn(...)` without gradients and with the model in evaluation mode, and then puts every
---layer's mode back. Between its calls the model is as its owner left it, so that a caller may yield there.
---@param model oa.nn.Module
---@return fun(fn: function, ...: any): any
return function(model)
  local modules = { model }
  tree.walk(model, function(_, value) modules[#modules + 1] = tree.records[value] and value or nil end)
  return function(fn, ...)
    local switched = {}
    for _, module in ipairs(modules) do
      if module.training then
        tree.setTraining(module, false)
        switched[#switched + 1] = module
      end
    end
    local ok, result = pcall(oa.noGrad, fn, ...)
    for _, module in ipairs(switched) do
      tree.setTraining(module, true)
    end
    if not ok then
      error(result, 0)
    end
    return result
  end
end
