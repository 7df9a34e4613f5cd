-- Prints measurements as the rows of a Markdown table.
local median = require "bench.median"
local ratios = require "bench.ratios"

local report = {}

local FLAT_KIB = 1024 -- memory that grew by less after the warm-up is flat
local HEADINGS = {
  "Workload", "Strongest peer", "Its time", "Eager", "Ratio", "Captured", "Ratio", "Of peak", "Peak RSS", "The peer's",
  "Memory", "Other peers",
}
local WIDTHS = { 14, 22, 8, 8, 18, 8, 18, 7, 8, 10, 6, 11 }

local function printCells(cells)
  local padded = {}
  for column, width in ipairs(WIDTHS) do
    local cell = cells[column] or ""
    padded[column] = cell .. (" "):rep(width - utf8.len(cell))
  end
  print("| " .. table.concat(padded, " | ") .. " |")
  io.stdout:flush()
end

local function duration(side)
  if not side then return "" end
  local value = median(side.seconds)
  for _, unit in ipairs { "s", "ms", "µs" } do
    if value >= 1 then return ("%.3g %s"):format(value, unit) end
    value = value * 1000
  end
  return ("%.3g ns"):format(value)
end

local function megabytes(kib) return ("%.0f MB"):format(kib * 1024 / 1e6) end

local function ratio(peer, ours) return peer and ours and ratios(peer.seconds, ours.seconds) or "" end

local function faster(side, other)
  return side and other and median(other.seconds) < median(side.seconds) and other or side or other
end

---The larger of a figure in our two modes.
local function most(sides, name)
  return math.max(sides.eager and sides.eager.most[name] or 0, sides.captured and sides.captured.most[name] or 0)
end

function report.printHeadings()
  local rules = {}
  for column, width in ipairs(WIDTHS) do rules[column] = ("-"):rep(width) end
  printCells(HEADINGS)
  printCells(rules)
end

---@param name string
---@param sides bench.Sides
---@param peakFlops? number
function report.printRow(name, sides, peakFlops)
  local peer, others = sides.peers[1], {}
  for rank = 2, #sides.peers do others[rank - 1] = sides.peers[rank].name .. ": " .. duration(sides.peers[rank]) end
  local flops = 2 * most(sides, "multiplyAdds") / median(faster(sides.eager, sides.captured).seconds)
  local growth = most(sides, "growthKib")
  printCells {
    name,
    peer and peer.name or "",
    duration(peer),
    duration(sides.eager),
    ratio(peer, sides.eager),
    duration(sides.captured),
    ratio(peer, sides.captured),
    peakFlops and flops > 0 and ("%.0f%%"):format(100 * flops / peakFlops) or "",
    megabytes(most(sides, "peakKib")),
    peer and megabytes(peer.most.peakKib) or "",
    growth < FLAT_KIB and "flat" or "grew by " .. megabytes(growth),
    table.concat(others, "; "),
  }
end

---How many times the time, and the peak of the matrices' memory, have grown.
---@param before bench.Sides
---@param after bench.Sides
function report.printGrowth(before, after)
  local function times(old, new)
    return old and new and ("×%.1f"):format(median(new.seconds) / median(old.seconds)) or ""
  end
  local memory = ("×%.1f"):format(most(after, "matrixBytes") / most(before, "matrixBytes"))
  printCells {
    "growth", "", times(before.peers[1], after.peers[1]), times(before.eager, after.eager), "",
    times(before.captured, after.captured), "", "", "", "", memory,
  }
end

return report
