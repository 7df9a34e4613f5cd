-- What the library does in Lua during a recorded call, and every replay must do again. Private to the library.

local effects = {}

local weakValues = { __mode = "v" }

---While a call is being recorded, its assignments so far, each as a table, a key and a value.
---@type any[]?
effects.recorded = nil

---@param assignments any[] in that form
function effects.assignAgain(assignments)
  local list = effects.recorded
  if list then
    table.move(assignments, 1, #assignments, #list + 1, list)
  end
end

---The same for what must come before its launches. Each is an array of a function and its arguments.
---@type any[][]?
effects.preparations = nil

---Has every later replay begin with `fn(a, b, c)`, which may raise. The arguments are held weakly.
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
