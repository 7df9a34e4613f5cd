-- Long-lived matrices: making them on a given device, moving them together and restoring them. Private to the library.

local oa = require "oa"
local native = require "oa.native"

local state = {}

local weakKeys = { __mode = "k" }

---For each matrix, the set of those that move with it.
---@type table<oa.Matrix, table<oa.Matrix, true>>
local followers = setmetatable({}, weakKeys)

---Calls `make(...)` with `device` as the place for new matrices, and returns its result.
---@param device string
---@param make fun(...): oa.Matrix
---@return oa.Matrix
function state.makeOn(device, make, ...)
  local current = oa.device()
  if current == device then
    return make(...)
  end
  oa.setDevice(device)
  local ok, result = pcall(make, ...)
  oa.setDevice(current)
  if not ok then
    error(result, 0)
  end
  return result
end

---Zeros that outlive every scope and stay on the device of `leader`, wherever `state.move` takes it.
---@param leader oa.Matrix
---@param shape integer[]
---@param dtype string
---@return oa.Matrix
function state.zerosBeside(leader, shape, dtype)
  local zeros = state.makeOn(leader:device(), oa.zeros, shape, dtype)
  zeros:keep()
  followers[leader] = followers[leader] or setmetatable({}, weakKeys)
  followers[leader][zeros] = true
  return zeros
end

---@param matrix oa.Matrix
---@param device string
local function moveWithFollowers(matrix, device)
  native.moveTo(matrix, device)
  for follower in pairs(followers[matrix] or {}) do
    native.moveTo(follower, device)
  end
end

---Moves those very matrices, their gradients and their followers. If one cannot move, all go back.
---@param matrices oa.Matrix[]
---@param device string
function state.move(matrices, device)
  local homes = {}
  local ok, problem = pcall(function()
    for index, matrix in ipairs(matrices) do
      homes[index] = matrix:device()
      moveWithFollowers(matrix, device)
    end
  end)
  if not ok then
    for index = #homes, 1, -1 do -- Backwards, as a tied weight is listed again after it has moved.
      moveWithFollowers(matrices[index], homes[index])
    end
    error(problem, 0)
  end
end

---Calls `visit` for each two of these dense matrices that have elements in common, with the position of the first
---common one in each, and their number.
---@param matrices oa.Matrix[] all different
---@param visit fun(a: oa.Matrix, b: oa.Matrix, inA: integer, inB: integer, count: integer)
function state.eachOverlap(matrices, visit)
  local neighbours, starts = {}, {}
  for _, b in ipairs(matrices) do
    local storage, start = native.placeOf(b)
    local earlier = neighbours[storage] or {}
    for _, a in ipairs(earlier) do
      local first = math.max(starts[a], start)
      local count = math.min(starts[a] + a:size(), start + b:size()) - first
      if count > 0 then visit(a, b, first - starts[a], first - start, count) end
    end
    neighbours[storage], earlier[#earlier + 1], starts[b] = earlier, b, start
  end
end

---Copies each source, a matrix or a number, into its target, across devices and dtypes: all of them, or none.
---A source that is itself another target, as when two layers trade places, gives the values that it had before.
---@type fun(targets: oa.Matrix[], sources: (oa.Matrix|number)[])
state.restoreAll = native.restore

---@param target oa.Matrix
---@param source oa.Matrix
function state.restore(target, source) native.restore({ target }, { source }) end

return state
