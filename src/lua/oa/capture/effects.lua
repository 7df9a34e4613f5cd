-- A replay runs none of the captured function's Lua, and so none of the library's either. Where the library keeps state
-- in Lua, it says here what every replay must do again. Outside a recording these calls do nothing. Private to the
-- library.

local effects = {}

local weakValues = { __mode = "v" }

---While a call is being recorded, its assignments so far, in one flat array: table, key, value, table, and so on.
---@type any[]?
effects.recorded = nil

---Has every later replay end with these assignments. `setLr` uses it for the number that `optimizer.lr` gives.
---@param assignments any[] in that form
function effects.assignAgain(assignments)
  local list = effects.recorded
  if list then
    table.move(assignments, 1, #assignments, #list + 1, list)
  end
end

---While a call is being recorded, the calls that must come before its launches.
---Each is an array of a function and its arguments.
---@type any[][]?
effects.preparations = nil

---Has every later replay begin with `fn(a, b, c)`, which may raise. A KV cache uses it to check that its keys are still
---valid. The arguments are held weakly, and the call is left out once `a` has been collected.
---@param fn function which must be kept alive elsewhere
---@param a any
---@param b? any
---@param c? any
function effects.prepare(fn, a, b, c)
  local list = effects.preparations
  if list then
    list[#list + 1] = setmetatable({ fn, a, b, c }, weakValues)
  end
end

return effects
