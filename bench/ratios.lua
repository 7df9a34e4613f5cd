local median = require "bench.median"

---Divides two sides' figures round by round. Gives the median, the lowest and the highest: "1.50 (1.20–1.60)".
---@param numerators number[]
---@param denominators number[]
---@return string
return function(numerators, denominators)
  local ratios = {}
  for round, numerator in ipairs(numerators) do ratios[round] = numerator / denominators[round] end
  table.sort(ratios)
  return ("%.2f (%.2f–%.2f)"):format(median(ratios), ratios[1], ratios[#ratios])
end
