-- What the library does in Lua during a recorded call, and every replay must do again. Private to the library.

local effects = {}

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

return effects
