-- oa.profile: where a function's time goes.

local native = require "oa.native"
local options = require "oa.options"

---The launches of one kernel by one op, forward and backward.
---@class oa.ProfileRow
---@field op string
---@field kernel string
---@field calls integer
---@field dispatches integer on a GPU; 0 on the CPU
---@field seconds number
---@field flops number
---@field bytes number read and written

---Rows, the slowest first. It prints as a table.
---@class oa.Profile
---@field [integer] oa.ProfileRow
---@field seconds number of the whole call
---@field dispatches integer of all rows

local ROW = "%-22s %-24s %7s%s %9s %6s %8s %7s"

local metatable = {}

---@param report oa.Profile
---@return string
function metatable.__tostring(report)
  local function onGpu(cell) return report.dispatches > 0 and (" %10s"):format(cell) or "" end
  local function line(op, kernel, calls, dispatches, seconds, flops, bytes)
    local function rate(amount) return amount and ("%.1f"):format(amount / math.max(seconds, 1e-9) / 1e9) or "" end
    local time, share = ("%.3f"):format(seconds * 1e3), ("%.1f%%"):format(100 * seconds / report.seconds)
    return (ROW:format(op, kernel, calls, onGpu(dispatches), time, share, rate(flops), rate(bytes)):gsub(" +$", ""))
  end
  local lines = { ROW:format("op", "kernel", "calls", onGpu "dispatches", "ms", "share", "GFLOP/s", "GB/s") }
  local rest = report.seconds
  for _, row in ipairs(report) do
    lines[#lines + 1] = line(row.op, row.kernel, row.calls, row.dispatches, row.seconds, row.flops, row.bytes)
    rest = rest - row.seconds
  end
  lines[#lines + 1] = line("(outside kernels)", "", "", "", rest)
  lines[#lines + 1] = line("total", "", "", report.dispatches, report.seconds)
  return table.concat(lines, "\n")
end

---@param rows table
---@param seconds number
---@return oa.Profile
---@return any ...
local function report(rows, seconds, ...)
  table.sort(rows, function(a, b) return a.seconds > b.seconds end)
  rows.seconds, rows.dispatches = seconds, 0
  for _, row in ipairs(rows) do
    rows.dispatches = rows.dispatches + row.dispatches
  end
  return setmetatable(rows, metatable), ...
end

---Calls `fn(...)`, and returns the time, calls, GFLOP/s and GB/s of each op's kernels, followed by its results.
---@param fn function|table any callable
---@param ... any
---@return oa.Profile
---@return any ...
local function profile(fn, ...)
  if not native.isCallable(fn) then
    native.raise("profile: expected a function, got " .. options.show(fn))
  end
  return report(native.profile(fn, ...))
end

return { profile = profile }
